"""The files of a prefix that name it, and moving it to a path that is no longer."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def files_naming(prefix: Path) -> Iterator[Path]:
    """Python corrects the paths in bytecode itself. Links are made relative on the way, so that none names it."""
    wanted = os.fsencode(prefix)
    for parent, subfolders, names in os.walk(prefix):
        for path in (Path(parent, name) for name in (*subfolders, *names) if not name.endswith(".pyc")):
            if path.is_symlink():
                if (target := path.readlink()).is_relative_to(prefix):
                    path.unlink()
                    path.symlink_to(os.path.relpath(target, parent))
            elif path.is_file() and path.stat().st_size and _holds(path, wanted):
                yield path


def _holds(path: Path, wanted: bytes) -> bool:
    # In pieces, since a mapped gigabyte would count against a login node's limit on memory.
    with path.open("rb", buffering=0) as stream:
        end = b""
        while piece := stream.read(1 << 20):
            if wanted in piece or wanted in end + piece[: len(wanted)]:
                return True
            end = piece[-len(wanted) :]
    return False


def rewrite(prefix: Path, future: Path) -> None:
    """Make the files in `prefix` right for when they lie at `future`."""
    old, new = os.fsencode(prefix), os.fsencode(future)
    assert len(new) <= len(old)

    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(old, new).ljust(len(string[0]), b"\0")

    for path in list(files_naming(prefix)):
        data, mode = path.read_bytes(), path.stat().st_mode
        # In a binary, a string must keep its length.
        data = re.sub(re.escape(old) + rb"[^\0]*", padded, data) if b"\0" in data else data.replace(old, new)
        # Never written through: it may be a link into the cache.
        path.unlink()
        path.write_bytes(data)
        path.chmod(mode)
