"""Report each outside command that hpcenv starts: to --verbose, and to the logger `hpcenv.commands` at DEBUG."""

import contextlib
import functools
import logging
import os
import shlex
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hpcenv.redact import HIDDEN, Redactor

logger = logging.getLogger("hpcenv.commands")
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_watchers: list[Callable[[str], None]] = []
# An audit hook also sees the commands that libraries start, such as submitit's sbatch.
_add_hook_once = functools.cache(sys.addaudithook)


@contextlib.contextmanager
def watch(watcher: Callable[[str], None]) -> Iterator[None]:
    """Call `watcher` with each command that starts in this block. Of nested blocks, only the innermost gets it."""
    _watchers.append(watcher)
    start()
    try:
        yield
    finally:
        _watchers.pop()


def start() -> None:
    """Start to report commands, but only if they are wanted: an audit hook slows Python and cannot be removed."""
    if _is_wanted():
        _add_hook_once(_on_audit_event)


def report(line: str) -> None:
    logger.debug("%s", line)
    if _watchers:
        _watchers[-1](line)


def _is_wanted() -> bool:
    return bool(_watchers) or logger.isEnabledFor(logging.DEBUG)


def _on_audit_event(event: str, details: tuple[Any, ...]) -> None:
    if event not in ("subprocess.Popen", "os.exec", "os.posix_spawn") or not _is_wanted():
        return
    program, arguments = details[:2]
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1))]
    ours = [code.co_name for code in callers if code.co_filename.startswith(_PACKAGE_FOLDER)]
    # The watchdog that process.py starts beside a command does no work of its own.
    is_from_hpcenv = bool(ours) and ours[0] != "_tether"
    # Popen may call posix_spawn, and execvp tries each folder of PATH.
    is_repeat = event == "os.posix_spawn" and callers[0].co_filename == subprocess.__file__
    is_missing = event == "os.exec" and not os.access(program, os.X_OK)
    if is_from_hpcenv and not is_repeat and not is_missing:
        line = quote([os.fsdecode(argument) for argument in arguments])
        folder = details[2] if event == "subprocess.Popen" else None
        report(f"(cd {shlex.quote(os.fsdecode(folder))} && {line})" if folder else line)


def quote(command: Sequence[str]) -> str:
    """A command as it would be typed in a shell, with its credentials hidden."""
    return shlex.join(without_secrets(command))


def without_secrets(command: Sequence[str]) -> list[str]:
    hide = Redactor.of_this_user().hide_secrets
    words: list[str] = []
    for word in command:
        # Some words are known to be secret only from the words before them, as in `--password WORD`.
        before = " ".join(words[-4:])
        name, equals, _ = word.partition("=")
        if not word.startswith("-") and hide(f"{before} WORD") == f"{before} {HIDDEN}":
            words.append(HIDDEN)
        elif equals and hide(f"{name}=WORD") == f"{name}={HIDDEN}":
            words.append(f"{name}={HIDDEN}")
        else:
            words.append(hide(word))
    return words
