"""Run an install as a Slurm job: the one kind of job that runs hpcenv itself."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcenv import folders, process
from hpcenv.builder.publish import install_here
from hpcenv.builder.solve import QueuedDraft
from hpcenv.errors import HpcenvError, InputError, VersionsError, from_os_error
from hpcenv.files import read_end
from hpcenv.launch import slurm
from hpcenv.launch.job import run_job
from hpcenv.launch.time_limits import with_defaults
from hpcenv.planner.draft import Draft
from hpcenv.progress import Progress, Task
from hpcenv.provision.pypi.resolver import ConflictError
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec, PackageSpec
from hpcenv.spec.job import Job, Step
from hpcenv.spec.model import Model
from hpcenv.spec.resources import Resources
from hpcenv.spec.site import Site
from hpcenv.store import files
from hpcenv.store.builds import Update
from hpcenv.workspace import Workspace

INSTALL_RESOURCES = Resources(time="1:00:00", nodes="1", cpus_per_task=4, mem="8G")


class InstallRequest(Model):
    order: BuildSpec
    site: Site
    update: Update | None = None
    draft: QueuedDraft | None = None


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
    asks_for_gpu = target.has_gpu and not site.has_whole_gpu_nodes
    gres = ":".join(filter(None, ["gpu", target.gres_type, "1"])) if asks_for_gpu else None
    partition = target.partitions[0] if target.partitions else None
    there = Resources(partition=partition, gres=gres, job_name=f"hpcenv-finish-{spec.name}")
    request = asked.over(there).over(site.allowed(Resources(time="20")))
    return site.apply(request, gpu=target.has_gpu).over(site.allowed(INSTALL_RESOURCES))


def install_in_job(
    spec: BuildSpec, workspace: Workspace, asked: Resources, update: Update | None = None, draft: Draft | None = None
) -> Build:
    site = workspace.site
    resources = with_defaults(site.apply(asked.over(site.install_jobs)), site.allowed(INSTALL_RESOURCES))
    resources = resources.over(Resources(job_name=f"hpcenv-install-{spec.name}"))
    folder = workspace.jobs.new_folder("install")
    request_file = folder.path / "errand.json"
    # Passed explicitly, since the job may start with none of this shell's variables.
    places = (f"HPCENV_HOME={workspace.layout.home}", f"HPCENV_CACHE={workspace.context.cache}")
    # The profile's variables are for the user's Python, and must not reach hpcenv's own.
    python = [f"{name}={os.environ.get(name, '')}" for name in ("PYTHONHOME", "PYTHONPATH")]
    command = ("env", *places, *python, *folders.own_module("hpcenv.api.installer"), str(folder.path))
    seen, latest = 0, {"task": [""]}

    def relay() -> str:
        """Show the installer's new messages, keep its latest event of each kind, and return what it is doing."""
        nonlocal seen
        lines = read_end(folder.path / "events.jsonl", 1 << 24).split("\n")[:-1]
        for kind, *fields in map(json.loads, lines[seen:]):
            seen += 1
            latest[kind] = fields
            if kind == "warn":
                workspace.progress.warn(*fields)
            elif kind == "note":
                workspace.progress.note(*fields)
        return latest["task"][0]

    try:
        queued = QueuedDraft.of(draft, workspace) if draft else None
        files.save(request_file, InstallRequest(order=spec, site=site, update=update, draft=queued))
        job = Job(steps=(Step(command=command),), resources=resources, folder=folder, installs=True)
        outcome = run_job(job, workspace, here=False, watch=relay)
    finally:
        # A mirror's URL may hold a password.
        request_file.unlink(missing_ok=True)
    relay()
    workspace.builds.delete_abandoned(spec.name)
    if "error" in latest:
        message, fix, status = latest["error"]
        error_class = InputError if int(status) == InputError.exit_status else HpcenvError
        if "versions" in latest:
            error_class = ConflictError if error_class is InputError else VersionsError
        raise error_class(message, fix=fix)
    if "built" not in latest:
        fixes = {"TIMEOUT": "ask for more time with -t", "OUT_OF_MEMORY": "ask for more memory with --mem"}
        raise HpcenvError(
            f"job {outcome.job_id} ended as {outcome.state} before {spec.name} was made:\n"
            + process.tail(read_end(folder.stderr)),
            fix=fixes.get(outcome.state, f"check that the node runs {sys.executable}; the logs are in {folder.path}"),
        )
    return files.load(workspace.layout.record(latest["built"][0]), Build, fix="try again")


class _EventLog(Progress):
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, *event: str | int) -> None:
        print(*event, flush=True)
        with self._path.open("a") as stream:
            stream.write(json.dumps(event) + "\n")

    def note(self, message: str) -> None:
        self.write("note", message)

    def warn(self, message: str) -> None:
        self.write("warn", message)

    @contextmanager
    def task(self, description: str, *, in_bytes: bool = False) -> Iterator[Task]:
        self.write("task", description)
        yield Task()


def run_installer(folder: Path) -> int:
    """The job's side of `install_in_job`."""
    events = _EventLog(folder / "events.jsonl")
    process.interrupt_on_termination()
    # A job that was submitted with --export=NONE may have no PATH, and conda-lock reads it.
    os.environ.setdefault("PATH", os.defpath)
    try:
        request = files.load(folder / "errand.json", InstallRequest, fix="try again")
        spec, workspace = request.order.typed(), Workspace(request.site, events)
        if request.draft and isinstance(spec, PackageSpec):
            spec = request.draft.solve(spec, workspace)
        build = install_here(spec, workspace, update=request.update)
        events.write("built", build.id)
    except (HpcenvError, OSError) as problem:
        error = from_os_error(problem) if isinstance(problem, OSError) else problem
        if isinstance(error, VersionsError):
            events.write("versions", "")
        events.write("error", error.message, error.fix, error.exit_status)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0
