"""Alibaba's own SDK takes one message from the queue, prints it, and sends it back in each of its ways."""

import json
import sys

from mns.account import Account
from mns.message_property import MessagePropertyValue, MessageSystemPropertyValue
from mns.queue import Message
from mns.topic import Base64TopicMessage, TopicMessage

account = Account(*sys.argv[1:])
queue, topic = account.get_queue("steady"), account.get_topic("events")

queue.set_encoding(False)
ours = queue.receive_message(30)
queue.delete_message(ours.receipt_handle)
properties = {name: value.get_string_value_by_type() for name, value in ours.user_properties.items()}
print(json.dumps({"body": ours.message_body, "properties": properties}))


def again(kind):
    message = kind(ours.message_body)
    message.add_user_property("stackhand-deadline", MessagePropertyValue("NUMBER", properties["stackhand-deadline"]))
    message.add_user_property("unknown", MessagePropertyValue("BINARY", b"\xff"))
    message.add_system_property("traceparent", MessageSystemPropertyValue("STRING", properties["traceparent"]))
    return message


queue.send_message(again(Message))
queue.set_encoding(True)
queue.batch_send_message([again(Message)])
topic.publish_message(again(TopicMessage))
topic.publish_message(again(Base64TopicMessage))
