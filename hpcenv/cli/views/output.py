"""Results, on standard output, for people or as JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console

from hpcenv.cli.views.text import Lines

if TYPE_CHECKING:
    from pydantic import BaseModel


M = TypeVar("M", bound="BaseModel")


def show(result: M, view: Callable[[M], Lines], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=2 if sys.stdout.isatty() else None))
        return
    if not sys.stdout.isatty() and not os.environ.get("FORCE_COLOR"):
        sys.stdout.write("".join(f"{line}\n" for line in view(result)))
        return
    # Lines are never cut or folded, so that paths can be copied and searched for.
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    for line in view(result):
        if isinstance(line, str):
            print(line)
        else:
            console.print(line)


def script(name: str, text: str, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"name": name, "script": text}, indent=2))
    else:
        sys.stdout.buffer.write(os.fsencode(text))
        sys.stdout.flush()
