"""Find the code that a job will run: its commit and its files."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv import process
from hpcenv.errors import InputError, ProcessError

MAX_FILES = 5000
MAX_BYTES = 50 << 20
PROGRAMS = (".py", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx")
SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".jsonnet")
# These may be settings, templates, data or results. They count if they are small and not in a folder of data.
_MAYBE_SETTINGS = (".json", ".json5", ".txt", ".args", ".conf", ".xml", ".j2", ".jinja", ".jinja2")
_SMALL_BYTES, _MAX_SMALL_FILES = 100_000, 500
_QUOTED = re.compile(r"[\n\r\\]")
_DATA = re.compile(r"data|datasets?")
# Outside git, nothing else says that these hold no code. Loggers write YAML files in them.
_NOT_CODE = re.compile(r"\..*|__pycache__|node_modules|.*\.egg-info")
_OUTPUTS = re.compile(r"outputs?|multirun|runs|results|logs|lightning_logs|checkpoints|wandb|mlruns")


class TooMuchCodeError(InputError):
    def __init__(self, folder: Path, limit: str) -> None:
        fix = "submit from the project's own folder, and list its data and outputs in .gitignore"
        super().__init__(f"{folder} has more than {limit}, which is the limit for a snapshot", fix=fix)
        self.folder = folder


@dataclass(frozen=True)
class Commit:
    id: str
    has_edits: bool
    """Tracked files differ from it."""


def _git(folder: Path, *arguments: str, timeout: float) -> str | None:
    # In a git hook, these would name another repository.
    variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    variables["GIT_OPTIONAL_LOCKS"] = "0"
    try:
        return process.run(["git", *arguments], cwd=folder, env=variables, timeout=timeout).stdout
    except ProcessError:
        return None


def repository_of(folder: Path) -> Path | None:
    return next((path for path in (folder, *folder.parents) if os.path.exists(path / ".git")), None)


def commit_of(folder: Path) -> Commit | None:
    if not (repository_of(folder) and shutil.which("git")):
        return None
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no", timeout=5)
    if status is None:
        # A large repository on a slow disk must not hold up the job.
        head = _git(folder, "rev-parse", "HEAD", timeout=5)
        return Commit(head.strip(), has_edits=False) if head else None
    match = re.search(r"(?m)^# branch.oid ([0-9a-f]+)$", status)
    return Commit(match[1], has_edits=bool(re.search(r"(?m)^[^#]", status))) if match else None


def code_files(roots: Sequence[Path], command: Sequence[str], *, seconds: float) -> list[Path]:
    """The programs and settings in some folders, and those that a command names. Each listing has `seconds`."""
    paths = dict.fromkeys(_named_in(command))
    size = 0
    for root in roots:
        for path in _code_in(root, seconds):
            if path not in paths and path.is_file():
                paths[path] = None
                size += path.stat().st_size
            if len(paths) > MAX_FILES:
                raise TooMuchCodeError(root, f"{MAX_FILES:,} files of code and settings")
            if size > MAX_BYTES:
                largest = max(paths, key=os.path.getsize)
                raise TooMuchCodeError(root, f"{MAX_BYTES >> 20} MB of code and settings (the largest is {largest})")
    return list(paths)


def _named_in(command: Sequence[str]) -> Iterator[Path]:
    """JSON and text are often data or results, so a large file counts only after an option such as --config."""
    for previous, word in zip(["", *command], command, strict=False):
        option, _, value = word.removeprefix("@").rpartition("=")
        is_settings = value.endswith(".json") and re.search("conf|cfg|deepspeed|param", option or previous)
        is_code = value.endswith(PROGRAMS + SETTINGS) or is_settings or _may_be_settings(Path.cwd(), value)
        if is_code and os.path.isfile(value) and os.path.getsize(value) < MAX_BYTES:
            yield Path(value).parent.resolve() / Path(value).name


def _may_be_settings(root: Path, name: str) -> bool:
    if not name.endswith(_MAYBE_SETTINGS):
        return False
    folders = os.path.relpath(root / name, root).split("/")[:-1]
    if any(_DATA.fullmatch(part) or _OUTPUTS.fullmatch(part) or _NOT_CODE.fullmatch(part) for part in folders):
        return False
    return os.path.isfile(root / name) and os.path.getsize(root / name) <= _SMALL_BYTES


def _code_in(root: Path, seconds: float) -> Iterator[Path]:
    listed = None
    if repository_of(root) and shutil.which("git"):
        listed = _git(root, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", timeout=seconds)
    if not listed:
        yield from _walk(root, seconds)
        return
    entries = [(entry[0] != "?", Path(entry[2:])) for entry in listed.split("\0") if entry]
    untracked_folders = {parent for is_tracked, name in entries if not is_tracked for parent in name.parents[-3:-1]}
    environments = {folder for folder in untracked_folders if _is_environment(root / folder)}
    for is_tracked, name in entries:
        if not is_tracked and environments and not environments.isdisjoint(name.parents):
            continue
        if _is_code(name, is_tracked=is_tracked):
            yield root / name
        elif not name.suffix and (root / name / ".git").exists():
            yield from _code_in(root / name, seconds)
    small = (name for is_tracked, name in entries if is_tracked and name.suffix in _MAYBE_SETTINGS)
    # Past this number they are a dataset. Settings are usually nearer the top.
    for name in sorted(small, key=lambda name: len(name.parts))[:_MAX_SMALL_FILES]:
        if _may_be_settings(root, str(name)):
            yield root / name


def _is_code(name: Path, *, is_tracked: bool) -> bool:
    folders = name.parts[:-1]
    if not is_tracked and any(_NOT_CODE.fullmatch(folder) or _OUTPUTS.fullmatch(folder) for folder in folders):
        return False
    if name.suffix == ".json":
        return any(re.search("conf|cfg", part) for part in folders)
    return name.suffix in PROGRAMS + SETTINGS


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _walk(root: Path, seconds: float) -> Iterator[Path]:
    deadline = time.monotonic() + seconds
    for parent, folders, names in os.walk(root):
        if time.monotonic() > deadline:
            raise TooMuchCodeError(root, f"the files that can be listed in {seconds:g} s")
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        kept = [name for name in folders if not (_NOT_CODE.fullmatch(name) or _OUTPUTS.fullmatch(name))]
        folders[:] = [] if is_environment else sorted(kept)
        for name in [] if is_environment else sorted(names):
            if name.endswith((*PROGRAMS, *SETTINGS, ".json")):
                path = Path(parent, name)
                if _is_code(path.relative_to(root), is_tracked=False):
                    yield path


def sums_for_bash(paths: Sequence[Path]) -> bytes:
    """Lines as sha256sum writes them. A file that cannot be read, or that it would quote, is left out."""
    lines = []
    for path in paths:
        if not _QUOTED.search(str(path)):
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as stream:
                lines.append(f"{hashlib.sha256(stream.read()).hexdigest()}  {path}\n")
    return os.fsencode("".join(lines))


def listings_for_bash(paths: Sequence[Path]) -> bytes:
    """For each folder and kind of settings file, three lines: the folder, the suffix, and /NAME/NAME/."""
    lines = []
    for folder, suffix in dict.fromkeys((path.parent, path.suffix) for path in paths):
        if suffix in (*SETTINGS, ".json"):
            names = "/".join(name for name in os.listdir(folder) if name.endswith(suffix))
            if "\n" not in f"{folder}{names}":
                lines += [str(folder), suffix, f"/{names}/"]
    return os.fsencode("".join(f"{line}\n" for line in lines))
