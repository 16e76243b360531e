"""Turn an activation script into `hpcenv run` or `hpcenv activate`. Standard library only, so that they are quick."""

import os
import zlib
from collections.abc import Sequence

from hpcenv import folders

# In a shell, a container is entered one command at a time.
CONTAINER_COMMANDS = ("python", "python3", "pip", "jupyter", "tensorboard")
_STAMP = "\n# Checksum of the overridden templates: "


def run_command(activation: str, command: Sequence[str]) -> list[str]:
    return ["bash", "-c", f'{activation}\nhpcenv_exec "$@"', "hpcenv run", *command]


def for_eval(activation: str, *, container: bool) -> str:
    wrappers = [f'    {name}() (hpcenv_enter {name} "$@")\n' for name in CONTAINER_COMMANDS]
    if container:
        return f"{activation}\nhpcenv_activate && {{\n{''.join(wrappers)}}}\n"
    return f"{activation}\nhpcenv_activate\n"


def with_stamp(activation: str) -> str:
    """An activation script to store. If any template is overridden, its last line has a checksum of the overrides."""
    checksum = _overrides_checksum()
    return f"{activation}{_STAMP}{checksum}\n" if checksum else activation


def is_current(stored: str) -> bool:
    """Whether a stored activation script was rendered with the overrides that apply now."""
    return stored.partition(_STAMP)[2].strip() == _overrides_checksum()


def _overrides_checksum() -> str:
    # Every file counts, since an override may include any other.
    contents = b""
    for folder in folders.search_path()[:-1]:
        for path in sorted(folder.glob("templates/**/*")) if os.path.isdir(folder / "templates") else ():
            if path.is_file() and os.access(path, os.R_OK):
                contents += os.fsencode(path.name) + path.read_bytes()
    return f"{zlib.crc32(contents):08x}" if contents else ""
