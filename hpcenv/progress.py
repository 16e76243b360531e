"""How long operations tell their caller what is happening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Confirm = Callable[[str], None]


class Task:
    """One step that is under way."""

    def update(self, *, done: float | None = None, total: float | None = None, detail: str | None = None) -> None:
        """Say how far the step has come."""


class Progress:
    """Receives notes and progress. This one discards them: subclass it to show them."""

    def note(self, message: str) -> None:
        """A choice made for the user, or a change of state."""

    def warn(self, message: str) -> None:
        """Something that is probably not what the user wants."""

    @contextmanager
    def task(self, description: str, *, in_bytes: bool = False) -> Iterator[Task]:
        """A step that lasts as long as the `with` block."""
        yield Task()
