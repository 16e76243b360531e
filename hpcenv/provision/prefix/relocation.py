"""Find the files that contain their prefix's path, and rewrite them for another path of at most the same length."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def files_with_prefix(prefix: Path) -> Iterator[Path]:
    """The files that contain the prefix's path, except bytecode, which Python corrects. Also makes links relative."""
    text = os.fsencode(prefix)
    for parent, subfolders, names in os.walk(prefix):
        for path in (Path(parent, name) for name in (*subfolders, *names) if not name.endswith(".pyc")):
            if path.is_symlink():
                target = path.readlink()
                if target.is_relative_to(prefix):
                    path.unlink()
                    path.symlink_to(os.path.relpath(target, parent))
            elif path.is_file() and path.stat().st_size and _contains(path, text):
                yield path


def _contains(path: Path, text: bytes) -> bool:
    # In chunks, since a mapped gigabyte would count against a login node's limit on memory.
    with path.open("rb", buffering=0) as stream:
        end = b""
        while chunk := stream.read(1 << 20):
            if text in chunk or text in end + chunk[: len(text)]:
                return True
            end = chunk[-len(text) :]
    return False


def rewrite(prefix: Path, destination: Path) -> None:
    """Make the files in `prefix` correct for when they are at `destination`."""
    old, new = os.fsencode(prefix), os.fsencode(destination)
    assert len(new) <= len(old)

    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(old, new).ljust(len(string[0]), b"\0")

    for path in list(files_with_prefix(prefix)):
        data, mode = path.read_bytes(), path.stat().st_mode
        # In a binary, a string must keep its length.
        data = re.sub(re.escape(old) + rb"[^\0]*", padded, data) if b"\0" in data else data.replace(old, new)
        # Replaced, not overwritten: it may be a link into the cache.
        path.unlink()
        path.write_bytes(data)
        path.chmod(mode)
