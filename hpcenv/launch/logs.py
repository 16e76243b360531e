"""Read a job's logs as they grow."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpcenv.spec.job import JobFolder

Stream = Literal["stdout", "stderr"]
Writer = Callable[[Stream, bytes], None]


@dataclass
class Tail:
    task: str | None
    stream: Stream
    path: Path
    offset: int = 0

    def skip_to_last(self, lines: int) -> None:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            # The last byte may be the line break that ends the last line.
            size = file.seek(0, os.SEEK_END)
            self.offset, end = 0 if lines else size, size - 1
            while lines and end > 0:
                start = file.seek(max(0, end - (1 << 16)))
                *before, _ = pieces = file.read(end - start).rsplit(b"\n", lines)
                if len(before) == lines:
                    self.offset = start + len(pieces[0]) + 1
                lines, end = lines - len(before), start

    def pass_on(self, write: Writer, *, label: bool, last: bool) -> None:
        """With a label before each line, an unfinished one is held back until the `last` call."""
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self.offset)
            while data := file.read(1 << 20):
                if label and not data.endswith(b"\n") and (b"\n" in data or not (last or len(data) == 1 << 20)):
                    data = data[: data.rfind(b"\n") + 1]
                if not data:
                    return
                self.offset = file.seek(self.offset + len(data))
                start, lines = f"{self.task or 'job'}| ".encode(), data.removesuffix(b"\n").split(b"\n")
                write(self.stream, b"".join(start + _shown(line) + b"\n" for line in lines) if label else data)


def _shown(line: bytes) -> bytes:
    """What a progress bar's line would look like in the end."""
    return line.rstrip(b"\r").rpartition(b"\r")[2]


def make_tails(folder: JobFolder, tasks: Sequence[str | None], streams: Sequence[Stream]) -> list[Tail]:
    return [Tail(task, stream, getattr(folder.of_task(task), stream)) for task in tasks for stream in streams]


def pass_on(every: Sequence[Tail], write: Writer, *, last: bool = False) -> None:
    label = len({tail.task for tail in every}) > 1
    # One listing is cheaper than trying each file of a large array, and makes NFS show the new ones.
    present = set(os.listdir(every[0].path.parent)) if every else set()
    for tail in every:
        if tail.path.name in present:
            tail.pass_on(write, label=label, last=last)
