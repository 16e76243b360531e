"""Freeze a job's code. `node/frozen_code.py` makes Python read it."""

import io
import json
import os
import re
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from hpcenv import folders
from hpcenv.errors import InputError
from hpcenv.spec.job import JobFolder

_SHELLS = ("bash", "sh")
PYTHON_COMMAND = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|[\w.-]+\.py")
# For an environment with no start-up file of hpcenv's. It hides the environment's own, so it runs that too.
_SITECUSTOMIZE = """import importlib, os, sys
import frozen_code
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
ours = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ImportError:
    sys.modules[__name__] = ours
"""


def write_snapshot(paths: Sequence[Path], command: Sequence[str], folder: JobFolder) -> None:
    """One archive, since a copy of each file would use up the inode quota."""
    folder.snapshot.mkdir()
    # It exists from the start, so that a resubmitted job shares it through a hard link.
    (folder.snapshot / "written").touch()
    places = {}
    with tarfile.open(folder.snapshot / "code.tar", "w") as tar:
        for path in paths:
            data = _read(path)
            member = tarfile.TarInfo(str(path).removeprefix("/"))
            member.size, member.mtime, member.mode = len(data), int(path.stat().st_mtime), path.stat().st_mode & 0o777
            tar.addfile(member, io.BytesIO(data))
            padded = -(-len(data) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
            places[str(path)] = (tar.offset - padded, len(data))
    (folder.snapshot / "index.json").write_text(json.dumps(places))
    shutil.copyfile(folders.NODE_PROGRAMS / "frozen_code.py", folder.snapshot / "frozen_code.py")
    (folder.snapshot / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    if (index := shell_script_in(command)) is not None:
        # The copy is sourced with the original's path as $0, so that it still finds the files beside that.
        text = re.sub(rb"\$\{BASH_SOURCE(\[0\])?\}|\$BASH_SOURCE\b", b"${0}", _read(Path(command[index])))
        (folder.snapshot / "script.sh").write_bytes(text)


def follow_jobs(folder: JobFolder, earlier: Sequence[Path]) -> None:
    """Let a job read what the jobs in these folders write, and the jobs before them, although it is frozen."""
    lists = b""
    for snapshot in (JobFolder(path=path).snapshot for path in earlier):
        lists += os.fsencode(snapshot / "written") + b"\0"
        if (snapshot / "follows").exists():
            lists += (snapshot / "follows").read_bytes()
    with open(folder.snapshot / "follows", "ab") as stream:
        stream.write(lists)


def frozen_paths(folder: JobFolder) -> list[Path]:
    return [Path(name) for name in json.loads((folder.snapshot / "index.json").read_text())]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        fix = "make it readable, or list it in .gitignore"
        raise InputError(f"cannot put {path} in the snapshot: {error.strerror}", fix=fix) from None


def shell_script_in(command: Sequence[str]) -> int | None:
    """Where a command has the shell script that it runs, as in `bash -e run.sh` or `./run.sh`."""
    if os.path.basename(command[0]) in _SHELLS:
        index = next((index for index, word in enumerate(command) if index and not word.startswith("-")), 0)
        has_plain_options = not any(set(word) & set("cos") for word in command[1:index])
        return index if index and has_plain_options and os.path.isfile(command[index]) else None
    if "/" in command[0] and os.path.isfile(command[0]):
        with open(command[0], "rb") as stream:
            return 0 if re.match(rb"#! ?\S*/(env )?(ba)?sh\b", stream.readline(200)) else None
    return None


def frozen_command(command: Sequence[str], *, has_start_up_file: bool) -> tuple[str, ...]:
    """The command as it runs with a snapshot, whose folder it finds in $HPCENV_SNAPSHOT."""
    words = list(command)
    if (index := shell_script_in(command)) is not None:
        shell = words[:index] or _interpreter(Path(words[0]))
        words = [*shell, "-c", '. "$HPCENV_SNAPSHOT/script.sh"', *words[index:]]
    elif PYTHON_COMMAND.fullmatch(os.path.basename(words[0])) and "=" not in words[0]:
        # No shell can have written a file before Python starts.
        words = ["env", "-u", "HPCENV_START_FILE", *words]
    if not has_start_up_file:
        words = ["sh", "-c", 'export PYTHONPATH="$HPCENV_SNAPSHOT${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"', "sh", *words]
    return tuple(words)


def _interpreter(script: Path) -> list[str]:
    return os.fsdecode(_read(script).partition(b"\n")[0][2:]).split()


def link_snapshot(source: JobFolder, target: JobFolder) -> None:
    """Give a new job the snapshot of an earlier one, whose folder may then be deleted."""

    def link_or_copy(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    shutil.copytree(source.snapshot, target.snapshot, copy_function=link_or_copy)
