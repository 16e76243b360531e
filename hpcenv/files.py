"""Delete, hash and read files on a shared file system."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def delete_tree(folder: Path) -> None:
    """Delete a folder if it exists, even one that holds read-only folders, as unpacked images do."""
    shutil.rmtree(folder, ignore_errors=True)
    # Another process may be deleting it too.
    with contextlib.suppress(FileNotFoundError):
        if not folder.is_symlink():
            folder.chmod(0o700)
            for parent, subfolders, _ in os.walk(folder):
                for path in (Path(parent, name) for name in subfolders):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder)


def read_end(path: Path, size: int = 1 << 18) -> str:
    """Read the end of a file. A missing file counts as empty, since a job may not have written it."""
    try:
        with path.open("rb") as stream:
            stream.seek(max(stream.seek(0, 2) - size, 0))
            return stream.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
