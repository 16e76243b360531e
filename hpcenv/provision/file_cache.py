"""Whole files, kept by their hash: downloads, imported packages and the wheels that hpcenv has built."""

import contextlib
import hashlib
import json
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from hpcenv.files import digest
from hpcenv.spec.packages import File


def key_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class FileCache:
    """SHA256/FILE, and for a file that was made here a link to that folder, named for its inputs."""

    root: Path

    def path(self, wanted: File) -> Path:
        return self.root / wanted.sha256 / wanted.file

    def find(self, wanted: File) -> Path | None:
        return path if (path := self.path(wanted)).is_file() else None

    def put(self, source: Path, *, key: str | None = None, sha256: str | None = None) -> File:
        """Move a file here."""
        file = File(file=source.name, sha256=sha256 or digest(source))
        target = self.path(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(4)}")
        shutil.move(source, draft)
        draft.chmod(draft.stat().st_mode & ~0o222)
        draft.replace(target)
        if key:
            draft.symlink_to(file.sha256)
            draft.replace(self.root / key)
        return file

    def recall(self, key: str) -> File | None:
        """What was made from these inputs before, if it is still whole."""
        with contextlib.suppress(OSError):
            for path in (self.root / key).glob("[!.]*"):
                if digest(path) == (sha256 := path.resolve().parent.name):
                    return File(file=path.name, sha256=sha256)
        return None
