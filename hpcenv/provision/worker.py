"""A worker process. Libraries that start threads, exit or ignore Ctrl-C run in one, to be limited and stopped."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

Message = dict[str, Any]


def send(kind: str, message: Message) -> None:
    print(f"\n{kind} {json.dumps(message)}\n", end="", flush=True)


def serve(work: Callable[[Message], Any]) -> NoReturn:
    """Answer the one request on standard input."""
    try:
        send("answer", {"result": work(json.load(sys.stdin))})
    except Exception as error:
        send("answer", {"kind": type(error).__name__, "error": str(error)})
    # Native threads that call back into Python can crash a normal shutdown.
    os._exit(0)
