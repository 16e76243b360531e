"""Source trees to build from: a git commit, or a copy of a folder. Nothing is built in the user's own folder."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from hpcenv import process
from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials

_GENERATED = re.compile(r"\.git|__pycache__|.*\.egg-info|\.tox|\.\w+_cache")
# A larger file is probably data, which would take long to read each time.
_MAX_HASHED_BYTES = 16 << 20


def network_variables(ca_path: str | None, context: InstallContext) -> dict[str, str | None]:
    """The variables that give git and uv pip's settings, and stop git from asking for a password."""
    variables = context.network.pip.variables() | {"GIT_TERMINAL_PROMPT": "0"}
    # git ignores SSL_CERT_FILE. If it has a setting of its own for certificates, that is kept.
    if ca_path and shutil.which("git") and "GIT_SSL_CAINFO" not in os.environ:
        own_setting = context.run(["git", "config", "--get-regexp", r"^http\..*sslca"], cwd=Path("/")).stdout
        variables["GIT_SSL_CAINFO"] = None if own_setting else ca_path
    return variables


def _init(url: str, folder: Path, context: InstallContext) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Make a repository whose origin is `url`, and return a function that runs git in it."""

    def git(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        with context.scratch() as scratch:
            connection = context.network.general(scratch)
            variables = connection.variables() | network_variables(connection.ca_path, context)
            variables["GIT_SSH_COMMAND"] = os.environ.get("GIT_SSH_COMMAND") or "ssh -o BatchMode=yes"
            result = context.run(["git", *arguments], cwd=folder, variables=variables)
        if result.returncode != 0 and check:
            message = without_credentials(f"cannot get {url}:\n{process.tail(result.stderr, lines=5)}")
            raise InputError(message, fix="check the URL and the commit, and that `git clone` works for that URL here")
        return result

    git("init", "--quiet")
    # Not an argument: the URL may hold a password, and other users can read command lines.
    quoted = os.path.expandvars(url).replace("\\", "\\\\").replace('"', '\\"')
    with (folder / ".git/config").open("a") as stream:
        stream.write(f'[remote "origin"]\nurl = "{quoted}"\nfetch = +refs/heads/*:refs/remotes/origin/*\n')
    return git


def resolve(url: str, revision: str | None, context: InstallContext) -> str:
    """The commit that a branch, tag or short hash stands for now."""
    name = revision or "HEAD"
    if re.fullmatch(r"[0-9a-f]{40}", name):
        return name
    with context.scratch() as folder:
        git = _init(url, folder, context)
        lines = git("ls-remote", "origin", name, f"{name}^{{}}").stdout.splitlines()
        commits = {ref: commit for commit, ref in map(str.split, lines)}
        for ref in (f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}", name):
            if ref in commits:
                return commits[ref]
        git("fetch", "--quiet", "--tags", "--filter=tree:0", "origin")
        result = git("rev-parse", "--verify", f"{name}^{{commit}}", check=False)
    if result.returncode != 0:
        raise InputError(f"{without_credentials(url)} has no commit, tag or branch {name!r}", fix="correct `commit`")
    return result.stdout.strip()


def clone(url: str, commit: str, folder: Path, context: InstallContext, *, history: bool) -> None:
    """Check out a commit in a new folder. With `history`, build tools can take the version from the nearest tag."""
    folder.mkdir()
    git = _init(url, folder, context)
    # Some servers send only branches, not single commits.
    if git("fetch", "--quiet", "--tags" if history else "--depth=1", "origin", commit, check=False).returncode != 0:
        git("fetch", "--quiet", "--tags", "origin")
    git("checkout", "--quiet", commit)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    git("remote", "remove", "origin")


def _source_files(folder: Path) -> Iterator[Path]:
    """The files that git would track in a folder. Outside git, all but the output of earlier builds."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout if shutil.which("git") else b""
    tracked = sorted({*os.fsdecode(names).split("\0")} - {""})
    for name in tracked or _walk(folder):
        path = folder / name
        if any(map(_GENERATED.fullmatch, Path(name).parts)) or (not tracked and name.startswith(("build/", "dist/"))):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _source_files(path)


def _walk(folder: Path) -> Iterator[str]:
    """The relative paths of all files and links, except those in a venv or conda environment."""
    for parent, subfolders, names in os.walk(folder):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        links = [name for name in subfolders if os.path.islink(f"{parent}/{name}")]
        subfolders[:] = sorted(name for name in subfolders if not _GENERATED.fullmatch(name))
        yield from (os.path.relpath(f"{parent}/{name}", folder) for name in sorted(names + links))


def fingerprint(source: Path) -> str:
    """A hash of a file, or of the sources in a folder."""
    if not source.is_dir():
        return digest(source)
    sha256 = hashlib.sha256()
    for path in _source_files(source):
        status = path.lstat()
        if path.is_symlink():
            contents = os.readlink(path)
        else:
            contents = digest(path) if status.st_size < _MAX_HASHED_BYTES else f"{status.st_size} {status.st_mtime_ns}"
        sha256.update(os.fsencode(f"{path.relative_to(source)}\0{status.st_mode & 0o100}\0{contents}\0"))
    return sha256.hexdigest()


def copy(source: Path, folder: Path) -> None:
    folder.mkdir()
    for path in _source_files(source):
        target = folder / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
    if (source / ".git").is_dir() and shutil.which("git"):
        # For tools that take the version from git. The clone shares the history, but cannot change the original.
        shared = folder / ".git-shared"
        command = ["git", "clone", "--quiet", "--shared", "--no-checkout", str(source), str(shared)]
        if process.run(command, timeout=600, check=False).returncode == 0:
            (shared / ".git").rename(folder / ".git")
            shared.rmdir()
            process.run(["git", "reset", "--quiet"], cwd=folder, timeout=600, check=False)
