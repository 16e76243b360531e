"""Launchers: modulefiles and Jupyter kernels, which enter whichever build has an environment's name."""

import contextlib
import json
import os
from pathlib import Path

from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.provision.prefix.variables import activation_settings
from hpcenv.render import modulefiles
from hpcenv.render.entering import CONTAINER_COMMANDS
from hpcenv.render.modulefiles import Setting
from hpcenv.spec.build import Build
from hpcenv.spec.results import Written
from hpcenv.store import files
from hpcenv.store.builds import Launcher
from hpcenv.workspace import Workspace

_MARK = "Written by hpcenv"


def has_kernel(build: Build) -> bool:
    return any(package.name == "ipykernel" for package in build.packages)


def add_launcher(build: Build, launcher: Launcher, workspace: Workspace) -> Written:
    _write(build, launcher, workspace)
    if workspace.builds.owns(build.name):
        workspace.builds.add_launcher(build.name, launcher)
    else:
        workspace.progress.note(f"run this again when the owner of {build.name} changes it")
    return Written(name=build.name, file=launcher.path)


def refresh_launchers(build: Build, workspace: Workspace) -> None:
    """Write the launchers of a name again, after it has moved to this build."""
    for launcher in _launchers_of(build.name, workspace):
        if launcher.kind == "kernel" and not has_kernel(build):
            workspace.progress.warn(f"the Jupyter kernel of {build.name} will not start, since ipykernel is gone")
        try:
            _write(build, launcher, workspace)
        except (HpcenvError, OSError) as error:
            workspace.progress.warn(f"{launcher.path} still leads to the earlier build: {error}")


def delete_launchers(name: str, workspace: Workspace) -> None:
    for launcher in _launchers_of(name, workspace):
        with contextlib.suppress(OSError):
            launcher.path.unlink()
            if launcher.kind == "kernel":
                launcher.path.with_name("launch.sh").unlink()
                launcher.path.parent.rmdir()
            elif (wrappers := launcher.path.with_name(f".{name}.bin")).is_dir():
                delete_tree(wrappers)


def _launchers_of(name: str, workspace: Workspace) -> list[Launcher]:
    """A name's launchers, except those that the user has deleted or replaced."""
    pointer = workspace.builds.own_pointer(name)
    return [launcher for launcher in pointer.followers if is_ours(launcher.path)] if pointer else []


def is_ours(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and _MARK in path.read_text(errors="replace")


def _write(build: Build, launcher: Launcher, workspace: Workspace) -> None:
    binds = workspace.site.containers.binds
    if launcher.kind == "kernel":
        script = launcher.path.with_name("launch.sh")
        files.write_atomically(script, modulefiles.launcher(build, binds, kernel=True))
        spec = {
            "argv": ["bash", str(script), "{connection_file}"],
            "display_name": launcher.title or f"{build.name} (hpcenv)",
            "language": "python",
            "metadata": {"note": _MARK, "build": build.id},
        }
        files.write_atomically(launcher.path, json.dumps(spec, indent=1))
        return
    if build.image:
        # Programs, not shell functions, so that srun and scripts find them too.
        wrappers = launcher.path.with_name(f".{build.name}.bin")
        for command in CONTAINER_COMMANDS:
            files.write_atomically(wrappers / command, modulefiles.launcher(build, binds, kernel=False))
            (wrappers / command).chmod(wrappers.stat().st_mode & 0o777)
        settings = [Setting("HPCENV_ACTIVE", (build.name,)), Setting("PATH", (str(wrappers),), ":")]
        build = build.model_copy(update={"modules": None})
    else:
        settings = activation_settings(build)
    files.write_atomically(launcher.path, modulefiles.modulefile(build, settings, launcher.kind))
