"""The queues and topics of the MNS double, with no HTTP in them.

Where Alibaba's documentation leaves a rule open, the reading that is hardest on a client is taken.
"""

import base64
import hashlib
import json
import os
import re
import threading
import time
import uuid
from dataclasses import dataclass, field, replace
from xml.sax.saxutils import escape

MAX_BYTES = 65536
MAX_BATCH = 16
FORMATS = ("XML", "JSON", "SIMPLIFIED")


class Refusal(Exception):
    """An error as the service reports it."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


def invalid(message: str) -> Refusal:
    return Refusal(400, "InvalidArgument", message)


def bounded(name: str, text: str, low: int, high: int) -> int:
    if not (text.isascii() and text.isdigit() and low <= int(text) <= high):
        raise invalid(f"The value of {name} should between {low} and {high}.")
    return int(text)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def elements(**children: object) -> str:
    return "".join(f"<{name}>{escape(str(value), {chr(13): '&#13;'})}</{name}>" for name, value in children.items())


def document(root: str, content: str) -> str:
    namespace = "http://mns.aliyuncs.com/doc/v1/"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root} xmlns="{namespace}">{content}</{root}>'


@dataclass(frozen=True)
class Property:
    group: str
    name: str
    value: str
    type: str


@dataclass
class Message:
    body: str
    properties: tuple[Property, ...] = ()
    delay: int = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex.upper())
    enqueued: int = field(default_factory=now_ms)
    first_dequeued: int = 0
    dequeues: int = 0
    visible_at: int = 0
    handle: str = ""

    @property
    def md5(self) -> str:
        return hashlib.md5(self.body.encode()).hexdigest().upper()

    @property
    def size(self) -> int:
        beside = "".join(each.name + each.value + each.type for each in self.properties)
        return len((self.body + beside).encode())

    def check(self, limit: int) -> None:
        if not self.body or self.size > limit:
            raise invalid(f"The length of message should between 1 and {limit} bytes.")
        names = [(each.group, each.name) for each in self.properties]
        if len(names) > 50 or len(set(names)) < len(names):
            raise invalid("A message has at most 50 properties, each with a name of its own.")
        for each in self.properties:
            if not re.fullmatch(r"(?!\.)[\w.-]{1,256}(?<!\.)", each.name, re.ASCII):
                raise invalid("The name of a property is not valid.")
            if not 0 < len(each.value) <= 4096 or each.type not in ("STRING", "NUMBER", "BOOLEAN", "BINARY"):
                raise invalid(f"The value or type of property {each.name} is not valid.")


class Queue:
    def __init__(self, visibility: int, max_bytes: int) -> None:
        self.visibility = visibility
        self.max_bytes = max_bytes
        self._messages: dict[str, Message] = {}
        self._by_handle: dict[str, Message] = {}
        self._changed = threading.Condition()

    def send(self, message: Message) -> None:
        with self._changed:
            message.visible_at = message.enqueued + message.delay * 1000
            self._messages[message.id] = message
            self._changed.notify_all()

    def receive(self, most: int, wait_seconds: int) -> list[Message]:
        """Like the service, this hands messages to a long poll whose caller has hung up."""
        give_up = now_ms() + wait_seconds * 1000
        with self._changed:
            while True:
                now = now_ms()
                due = [each for each in self._messages.values() if each.visible_at <= now][:most]
                if due:
                    break
                if now >= give_up:
                    raise Refusal(404, "MessageNotExist", "Message not exist.")
                wake = min([give_up, *(each.visible_at for each in self._messages.values())])
                self._changed.wait((wake - now) / 1000)
            for message in due:
                message.dequeues += 1
                message.first_dequeued = message.first_dequeued or now
                self._hide(message, self.visibility)
            return [replace(message) for message in due]

    def change_visibility(self, handle: str, seconds: int) -> Message:
        with self._changed:
            message = self._held_by(handle)
            self._hide(message, seconds)
            self._changed.notify_all()
            return replace(message)

    def delete(self, handle: str) -> None:
        with self._changed:
            del self._messages[self._held_by(handle).id]
            del self._by_handle[handle]

    def counts(self) -> dict[str, int]:
        with self._changed:
            now = now_ms()
            hidden = [each for each in self._messages.values() if each.visible_at > now]
            inactive = sum(1 for each in hidden if each.dequeues)
            return {
                "ActiveMessages": len(self._messages) - len(hidden),
                "InactiveMessages": inactive,
                "DelayMessages": len(hidden) - inactive,
            }

    def _hide(self, message: Message, seconds: int) -> None:
        """The old handle dies at once. The new one holds each character that trips up a query string."""
        self._by_handle.pop(message.handle, None)
        message.handle = f"1-+/{base64.b64encode(os.urandom(16)).decode()}"
        message.visible_at = now_ms() + seconds * 1000
        self._by_handle[message.handle] = message

    def _held_by(self, handle: str) -> Message:
        message = self._by_handle.get(handle)
        if message is None:
            raise Refusal(400, "ReceiptHandleError", "The receipt handle you provided is not valid.")
        if message.visible_at <= now_ms():
            raise Refusal(404, "MessageNotExist", "The receipt handle you provided has expired.")
        return message


@dataclass(frozen=True)
class Subscription:
    name: str
    queue: str
    format: str


class Broker:
    def __init__(self, account: str) -> None:
        self.account = account
        self.queues: dict[str, Queue] = {}
        self.topics: dict[str, dict[str, Subscription]] = {}

    def create_queue(self, name: str, visibility: int = 30, max_bytes: int = MAX_BYTES) -> None:
        self.queues.setdefault(_checked(name), Queue(visibility, max_bytes))

    def create_topic(self, name: str) -> None:
        self.topics.setdefault(_checked(name), {})

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            raise Refusal(404, "QueueNotExist", "The queue name you provided is not exist.")
        return self.queues[name]

    def subscribe(self, topic: str, subscription: Subscription) -> None:
        if subscription.format not in FORMATS:
            raise invalid(f"NotifyContentFormat should be one of {', '.join(FORMATS)}.")
        self._topic(topic)[_checked(subscription.name)] = subscription

    def publish(self, topic: str, message: Message) -> None:
        subscriptions = list(self._topic(topic).values())
        message.check(MAX_BYTES)
        for subscription in subscriptions:
            if queue := self.queues.get(subscription.queue):
                queue.send(Message(self._notification(topic, subscription, message), message.properties))

    def _topic(self, name: str) -> dict[str, Subscription]:
        if name not in self.topics:
            raise Refusal(404, "TopicNotExist", "The topic you provided does not exist.")
        return self.topics[name]

    def _notification(self, topic: str, subscription: Subscription, message: Message) -> str:
        fields = {
            "TopicOwner": self.account,
            "TopicName": topic,
            "Subscriber": self.account,
            "SubscriptionName": subscription.name,
            "MessageId": message.id,
            "Message": message.body,
            "MessageMD5": message.md5,
            "PublishTime": str(message.enqueued),
        }
        if subscription.format == "XML":
            return document("Notification", elements(**fields))
        return json.dumps(fields) if subscription.format == "JSON" else message.body


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,119}", name):
        raise invalid("A name has up to 120 letters, digits and hyphens, and starts with no hyphen.")
    return name
