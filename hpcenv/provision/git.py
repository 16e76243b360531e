"""Source trees to build from: a git commit, or a copy of a folder. The user's own files are never built in."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from hpcenv import process
from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials

_LITTER = re.compile(r"\.git|__pycache__|.*\.egg-info|\.tox|\.\w+_cache")
_TOP_LITTER = ("build", "dist")
# Data, most likely, which would take long to read each time.
_LARGE = 16 << 20


def _git(*arguments: str | Path, url: str, folder: Path, context: InstallContext, check: bool = True) -> str | None:
    route = context.network.pip
    # Not an argument: the URL may hold a password, and other users can read command lines.
    variables = route.variables() | {"GIT_TERMINAL_PROMPT": "0", "GIT_SSH_COMMAND": _ssh()}
    if (folder / ".git").is_dir() and "[remote" not in (config := folder / ".git/config").read_text():
        quoted = os.path.expandvars(url).replace("\\", "\\\\").replace('"', '\\"')
        with config.open("a") as stream:
            stream.write(f'[remote "origin"]\nurl = "{quoted}"\nfetch = +refs/heads/*:refs/remotes/origin/*\n')
    done = context.run(["git", *arguments], cwd=folder, variables=variables)
    if done.returncode != 0 and check:
        raise InputError(
            without_credentials(f"cannot get {url}:\n{process.tail(done.stderr, lines=5)}"),
            fix="check the repository's URL and the commit, and that `git clone` works for it here",
        )
    return done.stdout.strip() if done.returncode == 0 else None


def _ssh() -> str:
    return os.environ.get("GIT_SSH_COMMAND") or "ssh -o BatchMode=yes"


def resolve(url: str, revision: str | None, context: InstallContext) -> str:
    """The commit that a branch, tag or short hash stands for now."""
    if re.fullmatch(r"[0-9a-f]{40}", revision or ""):
        return str(revision)
    name = revision or "HEAD"
    with context.scratch() as folder:
        _git("init", "--quiet", url=url, folder=folder, context=context)
        listed = _git("ls-remote", "origin", name, f"{name}^{{}}", url=url, folder=folder, context=context) or ""
        commits = {ref: commit for commit, ref in map(str.split, listed.splitlines())}
        for ref in (f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}", name):
            if ref in commits:
                return commits[ref]
        _git("fetch", "--quiet", "--tags", "--filter=tree:0", "origin", url=url, folder=folder, context=context)
        found = _git(
            "rev-parse", "--verify", f"{name}^{{commit}}", url=url, folder=folder, context=context, check=False
        )
    if found is None:
        raise InputError(f"{without_credentials(url)} has no commit, tag or branch {name!r}", fix="correct `commit`")
    return found


def clone(url: str, commit: str, folder: Path, context: InstallContext, *, history: bool) -> None:
    """With `history`, tools that take a version from the nearest tag can find it."""
    folder.mkdir()

    def git(*arguments: str, check: bool = True) -> str | None:
        return _git(*arguments, url=url, folder=folder, context=context, check=check)

    git("init", "--quiet")
    # Some servers hand out only whole branches.
    if git("fetch", "--quiet", "--tags" if history else "--depth=1", "origin", commit, check=False) is None:
        git("fetch", "--quiet", "--tags", "origin")
    git("checkout", "--quiet", commit)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    git("remote", "remove", "origin")


def _files(folder: Path) -> Iterator[Path]:
    """What git would track there or, outside git, all but the litter of earlier builds."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = (
        subprocess.run(listing, cwd=folder, capture_output=True, check=False).stdout if shutil.which("git") else b""
    )
    names = sorted({*os.fsdecode(listed).split("\0")} - {""})
    for name in names or _walk(folder):
        path, parts = folder / name, Path(name).parts
        if any(map(_LITTER.fullmatch, parts)) or (not names and parts[0] in _TOP_LITTER and len(parts) > 1):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _files(path)


def _walk(folder: Path) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        links = [name for name in subfolders if os.path.islink(f"{parent}/{name}")]
        subfolders[:] = [] if is_environment else sorted(name for name in subfolders if not _LITTER.fullmatch(name))
        if not is_environment:
            yield from (os.path.relpath(f"{parent}/{name}", folder) for name in sorted([*names, *links]))


def fingerprint(source: Path) -> str:
    """A hash of a file, or of the sources in a folder."""
    if not source.is_dir():
        return digest(source)
    whole = hashlib.sha256()
    for path in _files(source):
        status = path.lstat()
        if path.is_symlink():
            contents = os.readlink(path)
        else:
            contents = digest(path) if status.st_size < _LARGE else f"{status.st_size} {status.st_mtime_ns}"
        whole.update(os.fsencode(f"{path.relative_to(source)}\0{status.st_mode & 0o100}\0{contents}\0"))
    return whole.hexdigest()


def copy(source: Path, folder: Path) -> None:
    folder.mkdir()
    for path in _files(source):
        target = folder / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
    if (source / ".git").is_dir() and shutil.which("git"):
        # For tools that take the version from git. It borrows the history, and nothing done in it reaches the original.
        borrowed = folder / ".git-borrowed"
        if (
            process.run(
                ["git", "clone", "--quiet", "--shared", "--no-checkout", source, borrowed], timeout=600, check=False
            ).returncode
            == 0
        ):
            (borrowed / ".git").rename(folder / ".git")
            borrowed.rmdir()
            process.run(["git", "reset", "--quiet"], cwd=folder, timeout=600, check=False)
