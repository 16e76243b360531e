"""An export: a tar file of a description, the files to install, and SHA256SUMS, which covers them all."""

import contextlib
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
    """The file appears whole or not at all."""
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with progress.task(f"writing {target}") as task, tarfile.open(draft, "w") as tar:
            sums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
            sums |= {name: digest(path) for name, path in files.items()}
            listing = "".join(f"{sha256}  {name}\n" for name, sha256 in sums.items())
            for name, text in {SUMS: listing, **texts}.items():
                tar.addfile(_member(name, len(text.encode())), io.BytesIO(text.encode()))
            for done, (name, path) in enumerate(files.items()):
                task.update(done=done, total=len(files))
                with path.open("rb") as stream:
                    tar.addfile(_member(name, path.stat().st_size), stream)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member


class Reader:
    """Members are copied to paths that the caller chooses, so no name in the archive can aim a write."""

    def __init__(self, path: Path, tar: tarfile.TarFile) -> None:
        self._path = path
        self._tar = tar
        lines = self._open(SUMS).read(_MAX_TEXT).decode(errors="replace").splitlines()
        self.sums = {line[66:]: line[:64] for line in lines}

    def damaged(self, what: str) -> InputError:
        return _damaged(self._path, what)

    def _open(self, name: str) -> IO[bytes]:
        try:
            member = self._tar.getmember(name)
        except KeyError:
            raise self.damaged(f"it lacks {name}") from None
        if not member.isfile() or (stream := self._tar.extractfile(member)) is None:
            raise self.damaged(f"{name} is not a plain file")
        return stream

    def size(self) -> int:
        return sum(member.size for member in self._tar)

    def text(self, name: str) -> str:
        data = self._open(name).read(_MAX_TEXT)
        self._check(name, hashlib.sha256(data).hexdigest())
        return data.decode(errors="replace")

    def copy(self, name: str, target: Path) -> str:
        """Returns its SHA-256 sum."""
        source, hashed = self._open(name), hashlib.sha256()
        with target.open("wb") as stream:
            while piece := source.read(1 << 20):
                hashed.update(piece)
                stream.write(piece)
        self._check(name, hashed.hexdigest())
        return hashed.hexdigest()

    def _check(self, name: str, sha256: str) -> None:
        if self.sums.get(name) != sha256:
            raise self.damaged(f"{name} does not match its checksum")


def _damaged(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} is damaged, or is not from `hpcenv export`: {what}",
        fix="copy it again, and compare `sha256sum` of both",
    )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    if not path.is_file():
        raise InputError(f"there is no file {path}", fix="give the file that `hpcenv export` wrote")
    try:
        with tarfile.open(path) as tar:
            yield Reader(path, tar)
    except (tarfile.TarError, EOFError) as error:
        raise _damaged(path, "it is cut short" if "end of" in str(error) else "it is no whole tar file") from None
