"""The `shell`, `serve` and `attach` commands."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.launch import sessions
from hpcenv.launch.status import find_job, status_of
from hpcenv.launch.submit import runs_here
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, Step
from hpcenv.spec.job_file import ServiceName
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Service, Submitted
from hpcenv.workspace import SiteChoice, Workspace


def serve(
    service: ServiceName,
    name: str,
    *,
    resources: Resources | None = None,
    logdir: str | Path | None = None,
    binds: Sequence[str] = (),
    local: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Start a service as a job, and return once it answers. The result's `service` says how to reach it."""
    workspace = Workspace(site, progress)
    name = workspace.name_of(name)
    here = runs_here(workspace, local=local)
    request = sessions.service_request(resources, service, workspace, here=here)
    build = build_for_job(name, None if here else request, workspace, ignore_misfit=False)
    job = Job(resources=request, binds=workspace.binds(binds, [build]))
    return start_service(service, build, logdir, job, workspace, here=here, dry_run=False)


def start_service(
    service: str, build: Build, logdir: str | Path | None, job: Job, workspace: Workspace, *, here: bool, dry_run: bool
) -> Submitted:
    """Start the service of `serve`, or of a job file."""
    sessions.check_service(service, build, logdir)
    if service != "vscode":
        return sessions.start_python_service(service, build, logdir, job, workspace, here=here, dry_run=dry_run)
    # Imported late, since only this service installs anything.
    from hpcenv.builder.editor import prepare_editor

    editor = None if dry_run else prepare_editor(build, None if here else job.resources, workspace)
    return sessions.start_vscode(editor, build, job, workspace, here=here)


def shell(
    name: str,
    *,
    resources: Resources | None = None,
    keep: bool = False,
    idle_minutes: float = 30,
    binds: Sequence[str] = (),
    local: bool = False,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> int:
    """Open a shell on this terminal, and return its exit status. Its allocation ends with it, unless `keep` is set.

    A kept allocation ends after `idle_minutes` with no shell attached, and its shell after as long at the prompt.
    """
    workspace = Workspace(site, progress)
    name = workspace.name_of(name)
    _require_terminal(f"hpcenv submit {name} -- COMMAND")
    here = runs_here(workspace, local=local)
    if keep and here:
        raise InputError("--keep works only on Slurm", fix="leave out --keep")
    request = sessions.shell_request(resources, f"{name}-shell", workspace, here=here)
    build = build_for_job(name, None if here else request, workspace, ignore_misfit=ignore_misfit)
    job = Job(steps=(Step(command=(), build=build),), resources=request, binds=workspace.binds(binds, [build]))
    if keep:
        return sessions.open_kept_shell(job, workspace, idle_minutes=idle_minutes)
    return sessions.open_shell(job, workspace, here=here)


def attach(job_id: str, *, site: SiteChoice = None, progress: Progress | None = None) -> int | Service:
    """Open a new shell in a kept session and return its exit status, or say again how to reach a service."""
    workspace = Workspace(site, progress)
    folder, record = find_job(job_id, workspace)
    status = status_of((folder, record), workspace)
    if status.ended:
        raise InputError(f"job {job_id} has ended, as {status.state}", fix="start another with `hpcenv shell --keep`")
    if record.kind == "serve":
        return sessions.wait_for_service(job_id, workspace)
    if not (folder.path / "hold.sh").exists():
        raise InputError(f"job {job_id} is not a kept session", fix=f"`hpcenv logs -f {job_id}` follows its output")
    _require_terminal(f"hpcenv cancel {job_id}")
    sessions.wait_for_allocation(job_id, workspace)
    return sessions.attach_shell(job_id, workspace)


def _require_terminal(alternative: str) -> None:
    if not sys.stdin.isatty():
        raise InputError("a shell needs a terminal", fix=f"use `ssh -t`, or `{alternative}`")
