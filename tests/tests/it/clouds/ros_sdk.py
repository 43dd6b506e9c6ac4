"""Sends requests as ROS might, with Alibaba's own SDK. Each argument after the key is a JSON job."""

import json
import sys

from mns.account import Account
from mns.queue import Message
from mns.topic import Base64TopicMessage, TopicMessage

account = Account(*sys.argv[1:4])
for job in map(json.loads, sys.argv[4:]):
    kind, name = job["to"].split("/")
    body = json.dumps(job["request"], ensure_ascii=False)
    if kind == "topics":
        account.get_topic(name).publish_message((Base64TopicMessage if job["base64"] else TopicMessage)(body))
    else:
        queue = account.get_queue(name)
        queue.set_encoding(job["base64"])
        queue.send_message(Message(body))
