"""Alibaba's own SDK, which parses strictly, uses each operation of the double and meets each of its rules."""

import json
import sys
import time
from xml.etree import ElementTree

from alibabacloud_credentials.provider import oidc
from mns.account import Account
from mns.mns_exception import MNSServerException
from mns.queue import Message, QueueMeta
from mns.subscription import SubscriptionMeta
from mns.topic import TopicMessage, TopicMeta

url, key_id, secret, token_file = sys.argv[1:]
account = Account(url, key_id, secret)


def refused(code, call, *arguments):
    try:
        call(*arguments)
    except MNSServerException as error:
        assert error.type == code, error
        return error
    raise AssertionError(f"expected {code}")


def new_queue(name):
    queue = account.get_queue(name)
    queue.create(QueueMeta(vis_timeout=600))
    return queue


def counts(queue):
    attributes = queue.get_attributes()
    return attributes.active_messages, attributes.inactive_messages


queue = new_queue("single")
refused("MessageNotExist", queue.receive_message)
refused("QueueNotExist", account.get_queue("missing").receive_message)
sent = queue.send_message(Message("é界"))
first = queue.receive_message(5)
assert (first.message_id, first.message_body.decode(), first.dequeue_count) == (sent.message_id, "é界", 1)
assert counts(queue) == (0, 1)
refused("MessageNotExist", queue.receive_message, 1)

renewed = queue.change_message_visibility(first.receipt_handle, 1)
refused("ReceiptHandleError", queue.delete_message, first.receipt_handle)
time.sleep(1.1)
refused("MessageNotExist", queue.change_message_visibility, renewed.receipt_handle, 5)
second = queue.receive_message(5)
assert second.dequeue_count == 2
refused("InvalidArgument", queue.change_message_visibility, second.receipt_handle, 0)
queue.delete_message(queue.change_message_visibility(second.receipt_handle, 600).receipt_handle)
assert counts(queue) == (0, 0)

queue = new_queue("batched")
refused("InvalidArgument", queue.send_message, Message("x" * 49153))
refused("InvalidArgument", queue.batch_send_message, [Message("x")] * 17)
refused("InvalidArgument", queue.batch_send_message, [Message("x" * 30000)] * 2)
refused("InvalidArgument", queue.batch_receive_message, 17)
refused("InvalidArgument", queue.receive_message, 31)
assert len(queue.batch_send_message([Message(str(n)) for n in range(16)])) == 16
handles = [message.receipt_handle for message in queue.batch_receive_message(16, 5)]
queue.batch_delete_message(handles[:8])
partial = refused("ReceiptHandleError", queue.batch_delete_message, handles[7:])
assert [error["ReceiptHandle"] for error in partial.sub_errors] == [handles[7]]
assert counts(queue) == (0, 0)

topic = account.get_topic("events")
refused("TopicNotExist", topic.publish_message, TopicMessage("x"))
topic.create(TopicMeta())
readers = {
    "XML": lambda body: ElementTree.fromstring(body).findtext("{*}Message"),
    "JSON": lambda body: json.loads(body)["Message"],
    "SIMPLIFIED": lambda body: body,
}
queues = {name: new_queue(name) for name in readers}
for name in readers:
    endpoint = f"acs:mns:cn-hangzhou:1234567890:queues/{name}"
    topic.get_subscription(name).subscribe(SubscriptionMeta(endpoint, notify_content_format=name))
topic.publish_message(TopicMessage('<é> & "界"'))
for name, read in readers.items():
    queues[name].set_encoding(False)
    assert read(queues[name].receive_message(5).message_body) == '<é> & "界"'


def attributes_as(*credential):
    return Account(url, *credential).get_queue("single").get_attributes()


refused("SignatureDoesNotMatch", attributes_as, key_id, "wrong")
refused("InvalidAccessKeyId", attributes_as, "wrong", secret)

# The SDK's RRSA provider insists on HTTPS, which the double does not speak.
send = oidc.TeaCore.do_action


def send_in_the_clear(request, options):
    request.protocol = "http"
    return send(request, options)


oidc.TeaCore.do_action = send_in_the_clear
key = oidc.OIDCRoleArnCredentialsProvider(
    role_arn="acs:ram::1234567890:role/stackhand",
    oidc_provider_arn="acs:ram::1234567890:oidc-provider/ack",
    oidc_token_file_path=token_file,
    sts_endpoint=url.removeprefix("http://"),
).get_credentials()
temporary = key.get_access_key_id(), key.get_access_key_secret()
assert attributes_as(*temporary, key.get_security_token()).visibility_timeout == 600
refused("InvalidSecurityToken", attributes_as, *temporary)
print("done")
