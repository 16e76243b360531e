"""Read a job's logs as they grow."""

import abc
import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from hpcenv.errors import InputError, suggest
from hpcenv.files import read_end
from hpcenv.launch.status import StoredJob
from hpcenv.spec.results import Log

Stream = Literal["stdout", "stderr"]
Writer = Callable[[Stream, bytes], None]
_MEGABYTE = 1 << 20


@dataclass
class Tail:
    """One log file, and how far it has been read."""

    task: str | None
    stream: Stream
    path: Path
    offset: int = 0

    def skip_to_last(self, lines: int) -> None:
        with self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            self.offset = 0 if lines else size
            # The last byte may be the line break that ends the last line.
            end = size - 1
            while lines and end > 0:
                start = file.seek(max(0, end - (1 << 16)))
                before, *last_lines = file.read(end - start).rsplit(b"\n", lines)
                if len(last_lines) == lines:
                    self.offset = start + len(before) + 1
                lines -= len(last_lines)
                end = start

    def copy_to(self, write: Writer, *, label: bool, final: bool) -> None:
        """Write what is new. With a `label` before each line, an unfinished line waits for the `final` call."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while data := file.read(_MEGABYTE):
                if label and b"\n" in data:
                    data = data[: data.rfind(b"\n") + 1]
                elif label and not final and len(data) < _MEGABYTE:
                    return
                self.offset = file.seek(self.offset + len(data))
                write(self.stream, self._with_labels(data) if label else data)

    def _with_labels(self, data: bytes) -> bytes:
        label = f"{self.task or 'job'}| ".encode()
        # A progress bar redraws its line after each \r, so only the last part is shown.
        lines = [line.rstrip(b"\r").rpartition(b"\r")[2] for line in data.removesuffix(b"\n").split(b"\n")]
        return b"".join(label + line + b"\n" for line in lines)


def own_start(link: Path) -> int:
    """Where a job's output starts, in a file that its script appends to."""
    with contextlib.suppress(OSError, ValueError):
        start = int(link.with_suffix(".start").read_text())
        return start if start <= link.stat().st_size else 0
    return 0


def keep_logs(stored_job: StoredJob) -> None:
    """Put a copy of each finished log in place of the job's link to it, before another run overwrites the file."""
    folder, record = stored_job
    copies: dict[Path, Path] = {}
    for link in sorted(folder.path.glob("*.log"), reverse=True):
        task = folder.of_task(link.name.partition(".")[0] if record.array else None)
        if not (link.is_symlink() and link.exists() and (record.state or task.exit_status.exists())):
            continue
        log, part = link.readlink(), link.with_suffix(".part")
        if log in copies:
            part.symlink_to(copies[log])
        else:
            shutil.copy2(log, part)
            copies[log] = link
        part.replace(link)


class LogFiles(abc.ABC):
    labels: bool
    """Whether each line starts with the name of its task."""

    @abc.abstractmethod
    def existing(self) -> list[Tail]: ...

    def skip_to_last(self, lines: int | None) -> None:
        if lines is None:
            return
        for tail in self.existing():
            tail.skip_to_last(lines)

    def copy_to(self, write: Writer, *, final: bool = False) -> None:
        for tail in self.existing():
            tail.copy_to(write, label=self.labels, final=final)

    def last_lines(self, count: int) -> str:
        chunks: list[bytes] = []
        self.skip_to_last(count)
        self.copy_to(lambda _, data: chunks.append(data), final=True)
        return b"".join(chunks).decode(errors="replace").strip()

    def unread(self) -> tuple[Log, ...]:
        """Return what has not been copied or skipped, up to the last megabyte of each log."""
        logs = []
        for tail in self.existing():
            size = min(tail.path.stat().st_size - tail.offset, _MEGABYTE)
            file = tail.path.readlink() if tail.path.is_symlink() else tail.path
            logs.append(Log(task=tail.task, stream=tail.stream, file=file, text=read_end(tail.path, size)))
        return tuple(logs)


class JobLogs(LogFiles):
    """The logs of a job, or of one of its tasks or roles."""

    def __init__(self, stored_job: StoredJob, task: str | None = None, stream: Stream | None = None) -> None:
        folder, record = stored_job
        names = record.task_names
        tasks: list[str | None] = [name for name in names if task in (None, name, name.rpartition("-")[0])]
        if task is not None and not tasks:
            fix = f"use one of: {', '.join(names[:20])}" if names else "leave out the task"
            raise InputError(f"job {record.job_id} has no task {task}", fix=suggest(task, names, otherwise=fix))
        if task is None and not record.array:
            tasks.append(None)
        self._folder = folder.path
        self.labels = len(tasks) > 1
        pairs = itertools.product(tasks, [stream] if stream else get_args(Stream))
        self._tails = [Tail(name, kind, getattr(folder.of_task(name), kind)) for name, kind in pairs]

    def existing(self) -> list[Tail]:
        # One listing costs less than trying each file of a large array, and makes NFS show the new files.
        names = set(os.listdir(self._folder))
        by_file: dict[Path, Tail] = {}
        for tail in self._tails:
            # For a user's own script these are links, which may lead to one file, or to one that has been deleted.
            if tail.path.name in names and tail.path.exists():
                if tail.path.with_suffix(".start").name in names:
                    tail.offset = max(tail.offset, own_start(tail.path))
                first = by_file.setdefault(tail.path.readlink() if tail.path.is_symlink() else tail.path, tail)
                if first.task != tail.task:
                    # Several tasks write this file.
                    first.task = None
        return list(by_file.values())
