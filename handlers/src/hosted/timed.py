"""Stands in front of a template's function, so that each time limit counts only that function's time."""

import asyncio
import importlib
import json
import os
import threading
from collections.abc import Callable
from types import CoroutineType
from typing import Any

STAGES: dict[str, dict[str, Any]] = json.loads(os.environ.pop("STACKHAND_STAGES"))


def load(entry: str) -> Callable[..., Any]:
    file, _, name = entry.rpartition(".")
    function: Callable[..., Any] = getattr(importlib.import_module(file.replace("/", ".")), name)
    return function


FUNCTIONS = {name: load(stage["entry"]) for name, stage in STAGES.items()}


def expire(message: str) -> None:
    os.write(2, f"\n{message}\n".encode())
    os._exit(1)


def run(name: str, *arguments: object) -> None:
    if name not in STAGES:
        return
    timer = threading.Timer(STAGES[name]["seconds"], expire, [STAGES[name]["late"]])
    timer.start()
    try:
        result = FUNCTIONS[name](*arguments)
        if isinstance(result, CoroutineType):
            asyncio.run(result)
    finally:
        timer.cancel()


def initializer(context: object) -> None:
    run("initializer", context)


def handler(event: bytes, context: object) -> None:
    try:
        run("handler", event, context)
    finally:
        run("preFreeze", context)


def pre_stop(context: object) -> None:
    run("preStop", context)
