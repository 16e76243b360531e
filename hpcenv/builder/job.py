"""Run an install as a Slurm job: the one kind of job that runs hpcenv itself."""

import json
import os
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


def finishing_resources(spec: BuildSpec, site: Site, asked: Resources) -> Resources:
    """The job that finishes a build for another architecture, on one of its target nodes."""
    if not slurm.is_installed():
        raise InputError(
            "a build for another architecture is finished in a job, and there is no Slurm here",
            fix="run this on that cluster's login node, or add --dry-run",
        )
    if spec.finish_with:
        return asked.over(spec.finish_with)
    target = spec.targets[0]
    gres = ":".join(filter(None, ["gpu", target.gres_type, "1"])) if target.has_gpu else None
    partition = target.partitions[0] if target.partitions else None
    there = Resources(partition=partition, gres=gres, time="20", job_name=f"hpcenv-finish-{spec.name}")
    return site.apply(asked.over(there)).over(INSTALL_RESOURCES)


def install_in_job(spec: BuildSpec, workspace: Workspace, asked: Resources) -> Build:
    site = workspace.site
    resources = site.apply(asked.over(site.install_jobs)).over(INSTALL_RESOURCES)
    resources = resources.over(Resources(job_name=f"hpcenv-install-{spec.name}"))
    folder = workspace.jobs.new_folder("install")
    request_file, events = folder.path / "errand.json", _Events(folder.path / "events.jsonl", workspace)
    # Passed explicitly, since the job may start with none of this shell's variables.
    places = (f"HPCENV_HOME={workspace.layout.home}", f"HPCENV_CACHE={workspace.context.cache}")
    # The profile's variables are for the user's Python, and must not reach hpcenv's own.
    python = [f"{name}={os.environ.get(name, '')}" for name in ("PYTHONHOME", "PYTHONPATH")]
    command = ("env", *places, *python, *folders.own_module("hpcenv.api.installer"), str(folder.path))
    try:
        files.save(request_file, InstallRequest(order=spec, site=site))
        job = Job(steps=(Step(command=command),), resources=resources, folder=folder)
        outcome = run_job(job, workspace, here=False, watch=events.relay)
    finally:
        # A mirror's URL may hold a password.
        request_file.unlink(missing_ok=True)
    events.relay()
    workspace.builds.delete_abandoned(spec.name)
    if events.failure:
        raise events.failure
    if events.build is None:
        fix = {"TIMEOUT": "ask for more time with -t", "OUT_OF_MEMORY": "ask for more memory with --mem"}
        raise HpcenvError(
            f"job {outcome.job_id} ended as {outcome.state} before {spec.name} was made:\n"
            + process.tail(read_end(folder.stderr)),
            fix=fix.get(outcome.state, f"check that the node can run {sys.executable}; the logs are in {folder.path}"),
        )
    return files.load(workspace.layout.record(events.build), Build, fix="try again")


class _Events:
    """Reads the installer's events.jsonl, and shows its messages to the user."""

    def __init__(self, path: Path, workspace: Workspace) -> None:
        self._path = path
        self._progress = workspace.progress
        self._seen = 0
        self._task = ""
        self.build: str | None = None
        self.failure: HpcenvError | None = None

    def relay(self) -> str:
        """Show the new events, and return what the installer is doing."""
        lines = read_end(self._path, 1 << 24).split("\n")[:-1]
        for kind, text, *rest in map(json.loads, lines[self._seen :]):
            if kind == "task":
                self._task = text
            elif kind == "built":
                self.build = text
            elif kind == "error":
                fix, status = rest
                error_class = InputError if status == InputError.exit_status else HpcenvError
                self.failure = error_class(text, fix=fix)
            elif kind == "warn":
                self._progress.warn(text)
            else:
                self._progress.note(text)
        self._seen = max(self._seen, len(lines))
        return self._task
