"""How long operations tell their caller what is happening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Confirm = Callable[[str], None]


class Task:
    """One step that is running."""

    def update(self, *, done: float | None = None, total: float | None = None, detail: str | None = None) -> None:
        """Report how much of the step is done."""


class Progress:
    """Receives notes and progress. This one discards them: subclass it to show them."""

    def note(self, message: str) -> None:
        """Report a choice made for the user, or a change of state."""

    def warn(self, message: str) -> None:
        """Report something that is probably not what the user wants."""

    @contextmanager
    def task(self, description: str, *, in_bytes: bool = False) -> Iterator[Task]:
        """Report a step that lasts as long as the `with` block."""
        yield Task()
