"""Which environment a folder has, and whether its files have changed. Standard library only, for `hpcenv run .`."""

import json
import os
import zlib
from collections.abc import Mapping

from hpcenv.store.layout import Layout

LOCK_NAME = "conda-lock.yml"
# A larger file, such as a wheel, is known by its size and time, so that `run .` stays quick.
MAX_READ_BYTES = 8 << 20
# A folder with one of these is a project of its own, even inside another. A docs folder may have a requirements.txt.
_ROOT_FILES = (".git", "pyproject.toml", "setup.py", "pixi.toml", "environment.yml", "environment.yaml", LOCK_NAME)


def is_lock(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("pylock.") or name.endswith((".lock", "-lock.yml", "-lock.yaml"))


def checksum(path: str) -> str | None:
    """None for a file that is not there."""
    try:
        with open(path, "rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_size > MAX_READ_BYTES:
                return f"{status.st_size}-at-{status.st_mtime_ns}"
            data = stream.read()
    except OSError:
        return None
    return f"{len(data)}-{zlib.crc32(data):08x}"


def changed_files(checksums: Mapping[str, str | None]) -> list[str]:
    return [path for path, before in checksums.items() if checksum(path) != before]


def names_by_folder(layout: Layout) -> dict[str, str]:
    """Each project's environment. Of several, it is the one that was made first."""
    links = []
    for file in os.listdir(layout.projects) if os.path.isdir(layout.projects) else ():
        name = file.removesuffix(".json")
        try:
            link = json.loads(layout.project_file(name).read_bytes())
            if file[0] != "." and layout.name_file(name).exists():
                links.append((not link["is_usual"], link["created"], link["folder"], name))
        except (OSError, ValueError, LookupError, TypeError):
            continue
    return {folder: name for _, _, folder, name in sorted(links, reverse=True)}


def find_project(layout: Layout, start: str) -> tuple[str | None, str | None]:
    """Return the project that a folder is in, and the name of its environment. Either may be None."""
    names = names_by_folder(layout)
    folder, with_requirements = os.path.realpath(start), None
    while True:
        is_root = any(os.path.exists(os.path.join(folder, name)) for name in _ROOT_FILES)
        if folder in names or is_root:
            is_own_part = os.path.exists(os.path.join(folder, ".git")) and folder in names
            return (with_requirements, None) if with_requirements and not is_own_part else (folder, names.get(folder))
        if os.path.exists(os.path.join(folder, "requirements.txt")):
            with_requirements = with_requirements or folder
        if folder == os.path.dirname(folder):
            return with_requirements, None
        folder = os.path.dirname(folder)
