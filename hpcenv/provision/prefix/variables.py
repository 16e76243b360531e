"""What activating a build does to the environment, found by doing it: packages bring scripts of their own."""

import os
import re

from hpcenv import process
from hpcenv.render.modulefiles import Setting
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build

_SHUT_OUT = ("PYTHONHOME", "PYTHONPATH")
_SYSTEM_PATH = "/usr/bin:/bin"
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "HOME", "HPCENV_TASK_PROLOG")


def _after(build: Build, before: dict[str, str]) -> dict[str, str]:
    script = f"{activation_script(build.model_copy(update={'modules': None}))}\nhpcenv_activate >&2 && env -0"
    env = {"HOME": os.path.expanduser("~"), "PATH": _SYSTEM_PATH} | before
    listing = process.run(["bash", "-c", script], timeout=3600, env=env).stdout
    pairs = (entry.partition("=")[::2] for entry in listing.split("\0") if entry)
    return {name: value for name, value in pairs if name not in _OF_THE_SHELL}


def activation_settings(build: Build) -> list[Setting]:
    """All but what its modules set."""
    plain = _after(build, {})
    # A variable that is given a value beforehand shows whether it is replaced or added to.
    marks = {name: f"/hpcenv-before-{name}" for name in plain if name != "HPCENV_PREFIX"} | {"PATH": _SYSTEM_PATH}
    marked = _after(build, marks)
    found = [Setting(name, ()) for name in _SHUT_OUT if name not in plain]
    for name, value in sorted(plain.items()):
        added = re.fullmatch(rf"(.+)([: ;]){re.escape(marks.get(name, chr(0)))}", marked.get(name, ""), re.DOTALL)
        own = added[1] if added else value
        if own and not (name == "PATH" and own == _SYSTEM_PATH) and "CONDA_BACKUP" not in name:
            parts = own.split(str(build.path)) if build.pack else [own]
            found.append(Setting(name, tuple(parts), added[2] if added else None))
    return found
