"""Folders of the lab cache that are built once, though several checkouts may ask at the same time."""

import fcntl
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import LabError
from .tools import CACHE

STAMP = ".lab-stamp"


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Hold the lock of this name, and make new files readable by every user meanwhile."""
    umask = os.umask(0o022)
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        # Anyone can create a folder of this name in the temp dir, and its programs are run.
        if CACHE.stat().st_uid != os.geteuid():
            raise LabError(f"{CACHE} belongs to another user; set HPCENV_LAB_CACHE to a folder of your own")
        (CACHE / "locks").mkdir(exist_ok=True)
        with (CACHE / "locks" / name).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        os.umask(umask)


def is_built(folder: Path, recipe: str) -> bool:
    try:
        return (folder / STAMP).read_text() == recipe
    except FileNotFoundError:
        return False


def ensure(folder: Path, recipe: str, build: Callable[[Path], None]) -> None:
    """Have `build` fill an empty `folder`, unless a finished build of the same recipe is there."""
    if is_built(folder, recipe):
        return
    with writing(folder.name):
        if is_built(folder, recipe):
            return
        began = time.monotonic()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        (folder / STAMP).write_text(recipe)
        print(f"lab: built {folder.name} in {time.monotonic() - began:.0f} s", file=sys.stderr)
