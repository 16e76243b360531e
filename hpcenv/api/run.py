"""`run`, `activate`, `render`, `module` and `kernel`: the ways to enter an environment."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hpcenv import folders
from hpcenv.builder.current_project import name_to_run
from hpcenv.builder.launchers import add_launcher, has_kernel, is_ours
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import partitions, sbatch, slurm
from hpcenv.launch.job import apply_profile
from hpcenv.progress import Progress
from hpcenv.provision import modules
from hpcenv.render import entering
from hpcenv.render.scripts import activation_script, job_script
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, Step
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Written
from hpcenv.store.builds import Launcher
from hpcenv.workspace import SiteChoice, Workspace


def write_module(
    name: str,
    *,
    language: Literal["lua", "tcl"] | None = None,
    folder: str | Path | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Written:
    """Write a modulefile: by default in Lua where there is Lmod, and else in Tcl, which both systems read."""
    workspace = Workspace(site, progress)
    build = workspace.usable_build(name)
    name = build.name
    if language is None:
        system = modules.find_system(workspace.site.modules)
        language = "lua" if system and "lmod" in system.command.name else "tcl"
    place = folders.expand(folder or workspace.site.storage.modulefiles or workspace.layout.modulefiles)
    path = place / (f"{name}.lua" if language == "lua" else name)
    if os.path.lexists(path) and not is_ours(path):
        raise InputError(f"{path} exists, and hpcenv did not write it", fix="move it away, or choose a folder with -o")
    return add_launcher(build, Launcher(kind=language, path=path), workspace)


def register_kernel(
    name: str, *, title: str | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> Written:
    """Offer an environment as a kernel to every Jupyter that this user runs."""
    workspace = Workspace(site, progress)
    build = workspace.usable_build(name)
    name = build.name
    if not has_kernel(build):
        fix = f"run `hpcenv add {name} ipykernel`" if build.origin == "built" else "install it there"
        if build.image:
            fix = f"put `pip: [ipykernel]` on top of it with `hpcenv build-container --base {name}`"
        raise InputError(f"{name} has no ipykernel, which Jupyter needs in order to run code in it", fix=fix)
    data = os.environ.get("JUPYTER_DATA_DIR") or f"{os.environ.get('XDG_DATA_HOME') or '~/.local/share'}/jupyter"
    # Jupyter takes only these characters, and in lower case.
    path = folders.expand(data) / "kernels" / f"hpcenv-{re.sub(r'[^a-z0-9._-]', '_', name.lower())}" / "kernel.json"
    return add_launcher(build, Launcher(kind="kernel", path=path, title=title), workspace)


def _checked(command: Sequence[str], verb: str, name: str) -> tuple[str, ...]:
    if isinstance(command, str) or not command:
        raise InputError("expected a command and its arguments", fix=f"write `hpcenv {verb} {name} -- python train.py`")
    return tuple(command)


def _activation(build: Build, binds: Sequence[str], workspace: Workspace) -> str:
    return activation_script(build, binds=workspace.binds(binds, [build]))


def command_line(
    name: str,
    command: Sequence[str],
    *,
    binds: Sequence[str] = (),
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> list[str]:
    """Arguments for `subprocess` or `os.execvp` that run a command in an environment."""
    workspace = Workspace(site, progress)
    build = workspace.usable_build(name_to_run(name, workspace))
    return entering.run_command(_activation(build, binds, workspace), _checked(command, "run", name))


def run(name: str, command: Sequence[str], *, binds: Sequence[str] = (), site: SiteChoice = None) -> int:
    """Run a command in an environment, on this machine, and return its status."""
    return subprocess.call(command_line(name, command, binds=binds, site=site))


def activate(name: str, *, binds: Sequence[str] = (), site: SiteChoice = None, progress: Progress | None = None) -> str:
    """Text that activates an environment when bash, zsh or sh evaluates it."""
    workspace = Workspace(site, progress)
    build = workspace.usable_build(name)
    return entering.for_eval(_activation(build, binds, workspace), container=build.image is not None)


def render_script(
    name: str,
    command: Sequence[str],
    *,
    resources: Resources | None = None,
    binds: Sequence[str] = (),
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> str:
    """A complete sbatch script that runs a command in an environment's current build."""
    workspace = Workspace(site, progress)
    build = workspace.usable_build(name)
    step = Step(command=_checked(command, "render", name), build=build)
    job = apply_profile(Job(steps=(step,), binds=workspace.binds(binds, [build])), workspace.site)
    request = workspace.site.apply(resources or Resources()).over(Resources(job_name=build.name))
    if build.image and command[0] in ("srun", "sbatch", "mpirun"):
        workspace.progress.warn(f"{command[0]} would run inside the image, and most images do not have it")

    def script(resources: Resources) -> str:
        return job_script(job.replace(resources=resources))

    if slurm.is_installed():
        # Only a warning, since the script may be meant for another cluster or another day.
        try:
            request = partitions.route(request, lambda tried: sbatch.try_out(script(tried), tried), workspace.progress)
        except HpcenvError as error:
            workspace.progress.warn(f"in a test with `sbatch --test-only`, {error.message}\n  fix: {error.fix}")
    workspace.builds.note_rendered(build)
    return script(request)
