"""Files stored by their hash: downloads, imported packages and the wheels that hpcenv has built."""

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
    """Each file is at SHA256/NAME. One that was built here also has a link to that folder, named for its inputs."""

    root: Path

    def path(self, file: File) -> Path:
        return self.root / file.sha256 / file.file

    def put(self, source: Path, *, key: str | None = None, sha256: str | None = None) -> File:
        """Move a file into the cache, and make it read-only."""
        file = File(file=source.name, sha256=sha256 or digest(source))
        target = self.path(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{secrets.token_hex(4)}")
        shutil.move(source, temporary)
        temporary.chmod(temporary.stat().st_mode & ~0o222)
        temporary.replace(target)
        if key:
            temporary.symlink_to(file.sha256)
            temporary.replace(self.root / key)
        return file

    def find_by_key(self, key: str) -> File | None:
        """The file that was stored with this key, if it is still intact."""
        with contextlib.suppress(OSError):
            for path in (self.root / key).glob("[!.]*"):
                sha256 = path.resolve().parent.name
                if digest(path) == sha256:
                    return File(file=path.name, sha256=sha256)
        return None
