"""Hosts one Python handler for a Stackhand worker, with the standard library alone.

Descriptor 3 carries one JSON object a line. The worker sends the settings, and then calls; each call is answered
with its `id` and a `result` or an `error`. An `error` with no `id` says that the handler did not load.
"""

from __future__ import annotations

import contextvars
import importlib
import importlib.machinery
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import CoroutineType, ModuleType, SimpleNamespace
from typing import Any, TextIO

CHANNEL = 3
MAX_TEXT = 8000

current_call: contextvars.ContextVar[int | None] = contextvars.ContextVar("call", default=None)
writer = open(CHANNEL, "wb", closefd=False)
writing = threading.Lock()


class Exact(float):
    """A number with more digits than a float holds. It prints, and returns to the worker, with all of them."""

    seen = False
    text: str

    def __repr__(self) -> str:
        return self.text


def parse_float(text: str) -> float:
    if len(text) <= 15 and "e" not in text.lower():
        return float(text)
    number = Exact(text)
    number.text = text
    Exact.seen = True
    return number


decode = json.JSONDecoder(parse_float=parse_float).decode
encode_fast = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def encode_exact(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{encode_fast(str(key))}:{encode_exact(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(encode_exact, value)) + "]"
    if isinstance(value, Exact) or (type(value).__name__ == "Decimal" and value.is_finite()):
        return str(value)
    return encode_fast(value)


def encode(value: Any) -> str:
    try:
        return encode_exact(value) if Exact.seen else encode_fast(value)
    except TypeError:
        return encode_exact(value)


def send(line: str) -> None:
    with writing:
        writer.write(line.encode() + b"\n")
        writer.flush()


def send_text(call_id: int | None, kind: str, text: str) -> None:
    send(encode_fast({"id": call_id, kind: text[:MAX_TEXT].encode(errors="replace").decode()}))


def send_error(call_id: int | None, prefix: str, error: BaseException) -> None:
    traceback.print_exc()
    name = type(error).__name__
    send_text(call_id, "error", f"{prefix}{name}: {error}" if str(error) else prefix + name)


class CallOutput:
    """Stands in for stdout and stderr when calls share the process, to say whose each line is."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        call_id = current_call.get()
        if call_id is None:
            return self.stream.write(text)
        for start in range(0, len(text), MAX_TEXT):
            send_text(call_id, "log", text[start : start + MAX_TEXT])
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Bundled:
    """Imports the modules that inline code expects. It is asked last, so an installed one wins."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name in self.sources else None

    def create_module(self, _: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), module.__dict__)


def skip_tls_to(reply_address: str) -> None:
    """crhelper speaks TLS whatever the URL says. Only the worker's own loopback port goes without."""
    import http.client

    connect = http.client.HTTPSConnection.connect

    def connect_maybe_plain(self: http.client.HTTPSConnection) -> None:
        is_worker = f"{self.host}:{self.port}" == reply_address
        (http.client.HTTPConnection.connect if is_worker else connect)(self)

    http.client.HTTPSConnection.connect = connect_maybe_plain  # type: ignore[method-assign,assignment]


def load(entry: str) -> Callable[..., Any]:
    path, _, name = entry.rpartition(".")
    function: Callable[..., Any] = getattr(importlib.import_module(path.replace("/", ".")), name)
    return function


class Host:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.style: str = settings["style"]
        self.function: dict[str, Any] = settings["function"]
        if self.style != "plain":
            import logging

            level = logging.INFO if self.style == "fc" else logging.WARNING
            logging.basicConfig(format="[%(levelname)s] %(message)s", level=level)
            sys.meta_path.append(Bundled(settings["modules"]))
        if settings["replyAddress"]:
            skip_tls_to(settings["replyAddress"])
        self.entries = {name: load(entry) for name, entry in settings["entries"].items() if entry}
        if "crhelper" in sys.modules:
            # It would sleep for two minutes before each Delete's reply, for CloudWatch to take the logs.
            crhelper: Any = sys.modules["crhelper"]
            crhelper.CfnResource._wait_for_cwlogs = lambda *_, **__: None
        self.run_hook("initializer")

    def run_hook(self, name: str) -> None:
        if name in self.entries:
            self.entries[name](self.fc_context(name))

    def lambda_context(self, call: dict[str, Any]) -> SimpleNamespace:
        return SimpleNamespace(
            aws_request_id=call["requestId"],
            function_name=self.function["name"],
            function_version="$LATEST",
            invoked_function_arn=self.function["arn"],
            memory_limit_in_mb=str(self.function["memory"]),
            log_group_name=self.function["logGroup"],
            log_stream_name=call["logStream"],
            identity=SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None),
            client_context=None,
            tenant_id=None,
            get_remaining_time_in_millis=lambda: max(0, call["deadline"] - int(time.time() * 1000)),
            log=print,
        )

    def fc_context(self, request_id: str) -> SimpleNamespace:
        import logging

        function = self.function
        version = {"qualifier": "LATEST", "version_id": ""}
        logs = {"log_project": "", "log_store": ""}
        return SimpleNamespace(
            request_id=request_id,
            credentials=SimpleNamespace(
                access_key_id=os.environ.get("ALIBABA_CLOUD_ACCESS_KEY_ID", ""),
                access_key_secret=os.environ.get("ALIBABA_CLOUD_ACCESS_KEY_SECRET", ""),
                security_token=os.environ.get("ALIBABA_CLOUD_SECURITY_TOKEN", ""),
            ),
            function=SimpleNamespace(
                **{key: function[key] for key in ("name", "handler", "memory", "timeout")}, **version
            ),
            service=SimpleNamespace(name=function["service"], **logs, **version),
            region=function["region"],
            account_id=function["account"],
            logger=logging.getLogger(),
            **logs,
        )

    def invoke(self, call: dict[str, Any]) -> Any:
        function, event = self.entries[call["entry"]], call["event"]
        if self.style == "plain":
            result = function(event)
        elif self.style == "fc":
            result = function(event.encode(), self.fc_context(call["requestId"]))
        else:
            result = function(event, self.lambda_context(call))
        if isinstance(result, CoroutineType):
            import asyncio

            result = asyncio.run(result)
        # These two answer at their ResponseURL, and may return anything.
        return None if self.style in ("lambda", "fc") else result

    def answer(self, call: dict[str, Any]) -> None:
        call_id = call["id"]
        current_call.set(call_id)
        stage = ""
        try:
            result = self.invoke(call)
            stage = "The handler's result is not JSON: "
            text = encode(result)
        except BaseException as error:  # sys.exit() in a handler ends only its call.
            send_error(call_id, stage, error)
            return
        if len(text) > self.settings["maxOutput"]:
            send_text(call_id, "error", self.settings["tooLarge"])
        else:
            send(f'{{"id":{call_id},"result":{text}}}')


def main() -> None:
    os.set_inheritable(CHANNEL, False)
    sys.path[0:0] = [os.getcwd()]
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    lines = open(CHANNEL, encoding="utf-8", newline="\n", closefd=False)
    settings = json.loads(lines.readline())
    is_shared = settings["concurrency"] > 1
    if is_shared:
        sys.stdout, sys.stderr = CallOutput(sys.stdout), CallOutput(sys.stderr)
    try:
        host = Host(settings)
    except BaseException as error:
        send_error(None, "The handler did not load: ", error)
        return
    if is_shared:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(settings["concurrency"]) as threads:
            for line in lines:
                threads.submit(host.answer, decode(line))
    else:
        for line in lines:
            host.answer(decode(line))
    host.run_hook("preStop")


main()
