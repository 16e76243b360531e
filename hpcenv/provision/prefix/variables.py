"""Find the variables that a build sets, by activating it: packages have activation scripts of their own."""

import os
import re

from hpcenv import process
from hpcenv.render.modulefiles import Setting
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build

_REMOVED = ("PYTHONHOME", "PYTHONPATH")
_SYSTEM_PATH = "/usr/bin:/bin"
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "HOME", "HPCENV_TASK_PROLOG")


def _variables_after_activation(build: Build, before: dict[str, str]) -> dict[str, str]:
    script = f"{activation_script(build.model_copy(update={'modules': None}))}\nhpcenv_activate >&2 && env -0"
    env = {"HOME": os.path.expanduser("~"), "PATH": _SYSTEM_PATH} | before
    output = process.run(["bash", "-c", script], timeout=3600, env=env).stdout
    pairs = re.findall(r"([^=\0]+)=([^\0]*)", output)
    return {name: value for name, value in pairs if name not in _SHELL_VARIABLES}


def activation_settings(build: Build) -> list[Setting]:
    """The variables that activation sets or removes, except those of the build's modules."""
    plain = _variables_after_activation(build, {})
    # A variable that is given a value beforehand shows whether it is replaced or added to.
    marks = {name: f"/hpcenv-before-{name}" for name in plain if name != "HPCENV_PREFIX"} | {"PATH": _SYSTEM_PATH}
    marked = _variables_after_activation(build, marks)
    settings = [Setting(name, ()) for name in _REMOVED if name not in plain]
    for name, value in sorted(plain.items()):
        added = re.fullmatch(rf"(.+)([: ;]){re.escape(marks.get(name, chr(0)))}", marked.get(name, ""), re.DOTALL)
        own_value = added[1] if added else value
        if own_value and not (name == "PATH" and own_value == _SYSTEM_PATH) and "CONDA_BACKUP" not in name:
            parts = own_value.split(str(build.path)) if build.pack else [own_value]
            settings.append(Setting(name, tuple(parts), added[2] if added else None))
    return settings
