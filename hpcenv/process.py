"""The one way in which hpcenv runs another program: quietly, with a bound, leaving no children behind."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from hpcenv.errors import ProcessError

# Colours and the like. Apptainer writes them even to a file.
TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-9A-B])")


def run(
    command: Sequence[str | Path],
    *,
    timeout: float,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    watch: Callable[[str], None] | None = None,
    tethered: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its output.

    Raises ProcessError if it cannot start or outlasts `timeout` seconds, and with `check` if it exits non-zero.
    `watch` is called a few times a second with all that the program has printed so far.
    One that is `tethered` ends even if this process is killed outright.
    """
    words = [str(word) for word in command]
    program = Path(words[0]).name

    def failure(what: str, fix: str, status: int | None = None, out: str = "", err: str = "") -> ProcessError:
        return ProcessError(f"{program} {what}", fix=fix, command=words, status=status, stdout=out, stderr=err)

    try:
        with tempfile.TemporaryFile() as source:
            source.write(os.fsencode(stdin))
            source.seek(0)
            child = subprocess.Popen(
                words,
                stdin=source,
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
        with _tether(child.pid) if tethered else contextlib.nullcontext():
            stdout, stderr = _collect(child, time.monotonic() + timeout, watch)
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


@contextlib.contextmanager
def _tether(group: int) -> Iterator[None]:
    """A shell that kills the group once its input closes, which that does however this process ends."""
    command = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0) as shell:
        try:
            yield
        finally:
            shell.kill()


def _collect(child: subprocess.Popen[str], deadline: float, watch: Callable[[str], None] | None) -> tuple[str, str]:
    while True:
        left = deadline - time.monotonic()
        try:
            return child.communicate(timeout=min(left, 0.2) if watch else left)
        except subprocess.TimeoutExpired as pause:
            if watch is None or left <= 0:
                raise
            watch(((pause.stderr or b"") + (pause.stdout or b"")).decode(errors="replace"))


def _stop(child: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    # A process stuck in a sick driver or file system outlives even SIGKILL.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.communicate(timeout=5)


def interrupt_on_termination() -> None:
    """Treat SIGTERM and a closed terminal like Ctrl-C, so that jobs are cancelled and drafts deleted."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up is ignored and should stay so.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def describe_status(status: int) -> str:
    """A return code in words; negative ones are signals, as in `subprocess`."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def tail(output: str, lines: int = 12) -> str:
    """The last lines of a program's output, for quoting in a message."""
    plain = TERMINAL_CODES.sub("", output)
    return "\n".join([line.rstrip() for line in plain.splitlines() if line.strip()][-lines:])
