"""Run an install as a Slurm job: the one kind of job that runs hpcenv itself."""

import json
import sys
from pathlib import Path

from hpcenv import folders, process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import read_end
from hpcenv.launch import slurm
from hpcenv.launch.job import run_job
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.job import Job, Step
from hpcenv.spec.model import Model
from hpcenv.spec.resources import Resources
from hpcenv.spec.site import Site
from hpcenv.store import files
from hpcenv.workspace import Workspace

INSTALL_RESOURCES = Resources(time="1:00:00", nodes="1", cpus_per_task=4, mem="8G")


class InstallRequest(Model):
    order: BuildSpec
    site: Site


def is_needed(order: BuildSpec, workspace: Workspace, *, asked: bool) -> bool:
    """Whether to install in a job. A choice that the user did not make is explained."""
    site, note = workspace.site, workspace.progress.note
    if asked and not slurm.is_installed():
        raise InputError("--as-job needs Slurm, and there is none here", fix="leave out --as-job to install here")
    if asked or not slurm.on_login_node():
        return asked
    if site.install_as_job:
        note(f"installing in a job, as the profile {site.name} says")
        return True
    if order.recipe.modules and not site.modules.on_login_node:
        note(f"installing in a job, since the profile {site.name} has no modules on login nodes")
        return True
    return False


def install_in_job(order: BuildSpec, workspace: Workspace, asked: Resources) -> Build:
    site = workspace.site
    resources = site.apply(asked.over(site.install_jobs)).over(INSTALL_RESOURCES)
    resources = resources.over(Resources(job_name=f"hpcenv-install-{order.name}"))
    folder = workspace.jobs.new_folder("install")
    errand, events = folder.path / "errand.json", _Events(folder.path / "events.jsonl", workspace)
    # Given outright, since the job may start with none of this shell's variables.
    places = (f"HPCENV_HOME={workspace.layout.home}", f"HPCENV_CACHE={workspace.context.cache}")
    command = ("env", *places, *folders.own_module("hpcenv.api.installer"), str(folder.path))
    try:
        files.save(errand, InstallRequest(order=order, site=site))
        job = Job(steps=(Step(command=command),), resources=resources, folder=folder)
        outcome = run_job(job, workspace, here=False, watch=events.relay)
    finally:
        # A mirror's URL may hold a password.
        errand.unlink(missing_ok=True)
    events.relay()
    workspace.builds.delete_abandoned(order.name)
    if events.failure:
        raise events.failure
    if events.build is None:
        fix = {"TIMEOUT": "ask for more time with -t", "OUT_OF_MEMORY": "ask for more memory with --mem"}
        raise HpcenvError(
            f"job {outcome.job_id} ended as {outcome.state} before {order.name} was made:\n"
            + process.tail(read_end(folder.stderr)),
            fix=fix.get(outcome.state, f"check that the node can run {sys.executable}; the logs are in {folder.path}"),
        )
    return files.load(workspace.layout.record(events.build), Build, fix="try again")


class _Events:
    """Passes on what the installer in the job has to say."""

    def __init__(self, path: Path, workspace: Workspace) -> None:
        self._path = path
        self._progress = workspace.progress
        self._seen = 0
        self._doing = ""
        self.build: str | None = None
        self.failure: HpcenvError | None = None

    def relay(self) -> str:
        lines = read_end(self._path, 1 << 24).split("\n")[:-1]
        for kind, text, *rest in map(json.loads, lines[self._seen :]):
            if kind == "task":
                self._doing = text
            elif kind == "built":
                self.build = text
            elif kind == "error":
                self.failure = (InputError if rest[1] == InputError.exit_status else HpcenvError)(text, fix=rest[0])
            else:
                (self._progress.warn if kind == "warn" else self._progress.note)(text)
        self._seen = max(self._seen, len(lines))
        return self._doing
