"""An export: a tar file of a description, the files to install, and SHA256SUMS, which covers them all."""

import contextlib
import functools
import hashlib
import io
import secrets
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.progress import Progress

SUMS = "SHA256SUMS"
_MAX_TEXT = 64 << 20


def write(target: Path, texts: Mapping[str, str], files: Mapping[str, Path], progress: Progress) -> None:
    """Write an export. It gets its name only when it is complete."""
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with progress.task(f"writing {target}") as task, tarfile.open(temporary, "w") as tar:
            sums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
            sums |= {name: digest(path) for name, path in files.items()}
            listing = "".join(f"{sha256}  {name}\n" for name, sha256 in sums.items())
            for name, text in {SUMS: listing, **texts}.items():
                tar.addfile(_member(name, len(text.encode())), io.BytesIO(text.encode()))
            for done, (name, path) in enumerate(files.items()):
                task.update(done=done, total=len(files))
                with path.open("rb") as stream:
                    tar.addfile(_member(name, path.stat().st_size), stream)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member


class Reader:
    """Reads an export. The caller chooses where each member is copied, so a name in the archive is never a path."""

    def __init__(self, path: Path, tar: tarfile.TarFile) -> None:
        self.damaged = functools.partial(_damaged, path)
        self._tar = tar
        lines = self._open(SUMS).read(_MAX_TEXT).decode(errors="replace").splitlines()
        self.sums = {line[66:]: line[:64] for line in lines}

    def _open(self, name: str) -> IO[bytes]:
        try:
            member = self._tar.getmember(name)
        except KeyError:
            raise self.damaged(f"it lacks {name}") from None
        stream = self._tar.extractfile(member) if member.isfile() else None
        if stream is None:
            raise self.damaged(f"{name} is not a plain file")
        return stream

    def size(self) -> int:
        return sum(member.size for member in self._tar)

    def text(self, name: str) -> str:
        data = self._open(name).read(_MAX_TEXT)
        self._check(name, hashlib.sha256(data).hexdigest())
        return data.decode(errors="replace")

    def copy(self, name: str, target: Path) -> str:
        """Copy a member to `target`, check it, and return its SHA-256 sum."""
        source, hashed = self._open(name), hashlib.sha256()
        with target.open("wb") as stream:
            while chunk := source.read(1 << 20):
                hashed.update(chunk)
                stream.write(chunk)
        self._check(name, hashed.hexdigest())
        return hashed.hexdigest()

    def _check(self, name: str, sha256: str) -> None:
        if self.sums.get(name) != sha256:
            raise self.damaged(f"{name} does not match its checksum")


def _damaged(path: Path, problem: str) -> InputError:
    fix = "copy it again, and check that `sha256sum` is the same for both copies"
    return InputError(f"{path} is damaged, or is not from `hpcenv export`: {problem}", fix=fix)


@contextlib.contextmanager
def open_export(path: Path) -> Iterator[Reader]:
    if not path.is_file():
        raise InputError(f"there is no file {path}", fix="give the file that `hpcenv export` wrote")
    try:
        with tarfile.open(path) as tar:
            yield Reader(path, tar)
    except (tarfile.TarError, EOFError) as error:
        raise _damaged(path, "it is cut short" if "end of" in str(error) else "it is no whole tar file") from None
