"""What can happen in a log: an exception, or an error from a compiler, Slurm, the shell or another program."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

_LIBRARY = re.compile(
    r"\b(site|dist)-packages\b|^torch/|/lib(64)?/python[\d.]+/|^<(?!string|stdin)|/bin/[\w-]+$|\.pyx$|^\w+\.c"
)
_THREAD_STARTS = ("_bootstrap", "_bootstrap_inner")


class Kind(StrEnum):
    EXCEPTION = "exception"
    COMPILER = "compiler"
    REFUSAL = "refusal"
    """sbatch, salloc or srun did not get a job."""
    SLURM = "slurm"
    SHELL = "shell"
    PROGRAM = "program"
    """Any other program's fatal message."""
    EXIT = "exit"
    """A launcher says that a task failed, but not why."""


@dataclass(frozen=True)
class Frame:
    file: str
    line: str
    function: str

    @property
    def is_users(self) -> bool:
        return not _LIBRARY.search(self.file)

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" + (f", in {self.function}" if self.function[:1] not in "<" else "")


@dataclass
class Message:
    """One error. An exception that was raised from another has a message for each."""

    line_number: int
    line: str
    """As the log has it."""
    text: str
    """Without the labels that launchers put before each line."""
    more: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """The first line, and the next one if the first says only the type of the error."""
        if self.more and re.fullmatch(r"[\w.]+:?|.*:", self.text):
            return f"{self.text} {self.more[0]}"
        return self.text


@dataclass
class Event:
    kind: Kind
    messages: list[Message]
    """The earliest first."""
    task: str = ""
    """The label of the task or node that wrote it."""
    rank: str | None = None
    line_numbers: set[int] = field(default_factory=set)
    is_ignored: bool = False
    """Python itself says that it went on, as after an exception in a destructor."""
    is_from_plugin: bool = False
    """It stopped one of JAX's plugins. JAX logs that and goes on, usually with the CPU."""
    follows_progress: bool = False
    is_followed_by_progress: bool = False
    is_followed_by_finish: bool = False
    time: str | None = None
    """When the launcher noticed it, as MMDD HH:MM:SS.FFF."""

    @property
    def first(self) -> Message:
        return self.messages[0]

    @property
    def users_frame(self) -> Frame | None:
        """The last frame in the user's own code, in the earliest exception that has one."""
        for message in self.messages:
            if frames := [frame for frame in message.frames if frame.is_users]:
                return frames[-1]
        return None

    @property
    def reached_the_top(self) -> bool:
        """Whether it went up to the start of a program or thread. One that was caught and logged seldom does."""
        for message in self.messages:
            for frame in message.frames[:1]:
                if frame.function in ("<module>", *_THREAD_STARTS) or "runpy" in frame.file:
                    return True
        return False

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal for the copies of an event that several ranks write."""
        texts = [re.sub(r"\d+", "0", message.summary[:300]) for message in self.messages]
        return self.kind, self.is_ignored, self.reached_the_top, *texts
