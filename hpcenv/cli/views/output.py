"""Format lines and tables, and print them on standard output."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console
from rich.text import Text

from hpcenv.cli.options import wants_json

if TYPE_CHECKING:
    from pydantic import BaseModel

Lines = Iterator[str | Text]
Result = TypeVar("Result", bound="BaseModel")


def show(result: Result, view: Callable[[Result], Lines] | None = None) -> None:
    """Print a result as JSON if --json was given, or else through its view."""
    if wants_json():
        print(json.dumps(result.model_dump(mode="json"), indent=2 if sys.stdout.isatty() else None))
    elif view:
        has_styles = sys.stdout.isatty() or os.environ.get("FORCE_COLOR")
        # Lines are never cut or wrapped, so that paths can be copied and searched for.
        console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
        for line in view(result):
            if has_styles and isinstance(line, Text):
                console.print(line)
            else:
                print(line)


def show_script(name: str, text: str) -> None:
    if wants_json():
        print(json.dumps({"name": name, "script": text}, indent=2))
    else:
        sys.stdout.buffer.write(os.fsencode(text))
        sys.stdout.flush()


def table(rows: Iterable[Sequence[object]], heading: Sequence[str] = ()) -> Lines:
    """Align rows in columns. A cell that is None is shown as a dash."""
    cells = [list(heading)] if heading else []
    for row in rows:
        cells.append(["-" if cell is None else str(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        yield Text(line, style="bold") if heading and index == 0 else line


def optional(template: str, value: object) -> str:
    """The template with the value in its braces, or nothing if there is no value."""
    return template.format(value) if value else ""


def day(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d}"


def minute(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
