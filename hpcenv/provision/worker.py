"""The inside of a worker process.

Libraries that start threads, exit, or ignore Ctrl-C run in one, so that hpcenv can cap and stop them.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn


def send(kind: str, message: dict[str, Any]) -> None:
    sys.stdout.write(f"\n{kind} {json.dumps(message)}\n")
    sys.stdout.flush()


def serve(work: Callable[[dict[str, Any]], Any]) -> NoReturn:
    """Answer the one request on standard input."""
    try:
        send("answer", {"result": work(json.load(sys.stdin))})
    except Exception as error:
        send("answer", {"kind": type(error).__name__, "error": str(error)})
    # Native threads that call back into Python can crash an orderly shutdown.
    os._exit(0)
