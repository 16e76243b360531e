"""`module` and `kernel`: files outside the store that lead into an environment, and follow its name."""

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


def add_launcher(build: Build, follower: Launcher, workspace: Workspace) -> Written:
    _write(build, follower, workspace)
    if workspace.builds.owns(build.name):
        workspace.builds.add_launcher(build.name, follower)
    else:
        workspace.progress.note(f"run this again when the owner of {build.name} changes it")
    return Written(name=build.name, file=follower.path)


def refresh_launchers(build: Build, workspace: Workspace) -> None:
    """After a name has moved. A file that the user has deleted or replaced is left alone."""
    pointer = workspace.builds.own_pointer(build.name)
    for follower in (one for one in (pointer.followers if pointer else ()) if is_ours(one.path)):
        if follower.kind == "kernel" and not has_kernel(build):
            workspace.progress.warn(f"the Jupyter kernel of {build.name} will not start, since ipykernel is gone")
        try:
            _write(build, follower, workspace)
        except (HpcenvError, OSError) as error:
            workspace.progress.warn(f"{follower.path} still leads to the earlier build: {error}")


def delete_launchers(name: str, workspace: Workspace) -> None:
    pointer = workspace.builds.own_pointer(name)
    for follower in (one for one in (pointer.followers if pointer else ()) if is_ours(one.path)):
        with contextlib.suppress(OSError):
            follower.path.unlink()
            if follower.kind == "kernel":
                follower.path.with_name("launch.sh").unlink()
                follower.path.parent.rmdir()
            elif (wrappers := follower.path.with_name(f".{name}.bin")).is_dir():
                delete_tree(wrappers)


def is_ours(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and _MARK in path.read_text(errors="replace")


def _write(build: Build, follower: Launcher, workspace: Workspace) -> None:
    binds = workspace.site.containers.binds
    if follower.kind == "kernel":
        script = follower.path.with_name("launch.sh")
        files.write_atomically(script, modulefiles.launcher(build, binds, kernel=True))
        spec = {
            "argv": ["bash", str(script), "{connection_file}"],
            "display_name": follower.title or f"{build.name} (hpcenv)",
            "language": "python",
            "metadata": {"note": _MARK, "build": build.id},
        }
        files.write_atomically(follower.path, json.dumps(spec, indent=1))
        return
    if build.image:
        # Programs, not shell functions, so that srun and scripts find them too.
        wrappers = follower.path.with_name(f".{build.name}.bin")
        for command in CONTAINER_COMMANDS:
            files.write_atomically(wrappers / command, modulefiles.launcher(build, binds, kernel=False))
            (wrappers / command).chmod(wrappers.stat().st_mode & 0o777)
        settings = [Setting("HPCENV_ACTIVE", (build.name,)), Setting("PATH", (str(wrappers),), ":")]
        build = build.model_copy(update={"modules": None})
    else:
        settings = activation_settings(build)
    files.write_atomically(follower.path, modulefiles.modulefile(build, settings, follower.kind))
