"""The one way in which hpcenv runs another program: quietly, with a bound, leaving no children behind."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcenv.errors import ProcessError


def run(
    command: Sequence[str | Path],
    *,
    timeout: float,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its output.

    Raises ProcessError if it cannot start or outlasts `timeout` seconds, and with `check` if it exits non-zero.
    """
    words = [str(word) for word in command]
    program = Path(words[0]).name

    def failure(what: str, fix: str, status: int | None = None, out: str = "", err: str = "") -> ProcessError:
        return ProcessError(f"{program} {what}", fix=fix, command=words, status=status, stdout=out, stderr=err)

    try:
        child = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=env,
            cwd=cwd,
            process_group=0,
        )
    except OSError as error:
        raise failure(f"cannot be run: {error.strerror}", f"install {program}, or put it on PATH") from None
    try:
        stdout, stderr = child.communicate(stdin, timeout=timeout)
    except subprocess.TimeoutExpired:
        _stop(child)
        raise failure(f"did not finish in {timeout:g} s", "try again; if it recurs, tell your site") from None
    except BaseException:
        _stop(child)
        raise
    if check and child.returncode != 0:
        what = f"{describe_status(child.returncode)}:\n{tail(stderr or stdout)}"
        raise failure(what, f"see {program}'s message above", child.returncode, stdout, stderr)
    return subprocess.CompletedProcess(words, child.returncode, stdout, stderr)


def _stop(child: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    # A process stuck in a sick driver or file system outlives even SIGKILL.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.communicate(timeout=5)


def describe_status(status: int) -> str:
    """A return code in words; negative ones are signals, as in `subprocess`."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def tail(output: str, lines: int = 12) -> str:
    """The last lines of a program's output, for quoting in a message."""
    return "\n".join([line.rstrip() for line in output.splitlines() if line.strip()][-lines:])
