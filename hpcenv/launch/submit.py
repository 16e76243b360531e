"""`submit`: check a job, give it its folder, and start it on Slurm or on this machine."""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hpcenv import folders
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import delete_tree
from hpcenv.launch import partitions, sbatch, slurm
from hpcenv.launch.context import JobContext
from hpcenv.launch.job import Submission
from hpcenv.launch.local import Terms, start_locally
from hpcenv.launch.status import find_job, status_of, statuses
from hpcenv.launch.wait import check_can_start
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_script
from hpcenv.spec.job import Job, JobFolder, JobKind
from hpcenv.spec.resources import Resources, megabytes, minutes
from hpcenv.spec.results import RoleSummary, Submitted
from hpcenv.store import owner


def runs_here(workspace: JobContext, *, local: bool, dry_run: bool = False) -> bool:
    if local or dry_run or slurm.is_installed():
        return local
    workspace.progress.note("running on this machine, since there is no Slurm here")
    return True


def paths_to_stage(paths: Sequence[str | Path]) -> tuple[Path, ...]:
    found = tuple(dict.fromkeys(Path(os.path.abspath(os.path.expanduser(path))) for path in paths))
    for path in found:
        if not path.exists():
            raise InputError(f"--stage {path}: there is no such file or folder", fix="check the path")
        if sum(other.name == path.name for other in found) > 1:
            raise InputError(f"two paths to stage are both called {path.name}", fix="stage a folder that holds both")
    return found


def submit_job(
    job: Job,
    kind: JobKind,
    workspace: JobContext,
    *,
    here: bool,
    after: Sequence[str] = (),
    dry_run: bool = False,
    prepare: Callable[[JobFolder], None] = lambda _: None,
) -> Submitted:
    """`prepare` puts in the job's folder what its commands need. Nothing is left of a job that is refused."""
    site = workspace.site
    variables = {"PYTHONUNBUFFERED": "1"} | site.variables | job.variables
    job = job.model_copy(update={"variables": variables, "stage_root": site.storage.node_local})
    sbatch.refuse_reserved(job.resources)
    earlier = [] if dry_run else _unfinished(after, workspace, here=here)
    if not here and (ids := after if dry_run else [job_id for job_id, _ in earlier]):
        follow = Resources(sbatch=(f"--dependency=afterok:{':'.join(ids)}", "--kill-on-invalid-dep=yes"))
        if "dependency" in job.resources.options():
            raise InputError("--after and --dependency exclude each other", fix="give all the jobs to one of them")
        job = job.model_copy(update={"resources": job.resources.over(follow)})
    if dry_run:
        shown = job.model_copy(update={"folder": JobFolder(path=workspace.layout.jobs / "JOB")})
        about = {"job_id": None, "name": job.resources.job_name or "", "kind": kind, "state": "DRY_RUN"}
        return Submitted.model_validate(about | {"roles": _roles(job), "script": job_script(shown)})
    folder = workspace.jobs.new_folder(kind)
    try:
        if job.array and "\\" in str(folder.path):
            raise InputError(f"Slurm cannot number an array's logs in {folder.path}", fix="move HPCENV_HOME")
        for build in job.builds:
            if (lock := workspace.builds.layout_of(build.name).lock(build.id)).exists():
                shutil.copyfile(lock, folder.path / f"{build.name}.conda-lock.yml")
        prepare(folder)
    except BaseException:
        delete_tree(folder.path)
        raise
    submission = Submission(job.model_copy(update={"folder": folder}), workspace.jobs, workspace.progress, kind=kind)
    try:
        state = _start_here(submission, earlier, workspace) if here else _queue(submission, workspace)
    except BaseException:
        submission.abandon()
        raise
    (status,) = statuses([(folder, submission.record.model_copy(update={"state": state}))], workspace.jobs, Progress())
    return Submitted(**dict(status) | {"ended": False, "roles": _roles(job)})


def _unfinished(after: Sequence[str], workspace: JobContext, *, here: bool) -> list[tuple[str, Path | None]]:
    """Those that are still to end. Slurm refuses a dependency on a job that it has forgotten, however that ended."""
    found: list[tuple[str, Path | None]] = []
    for job_id in (one for group in after for one in group.replace(":", ",").split(",")):
        if not here and job_id.replace("_", "").isdigit() and workspace.jobs.find(job_id) is None:
            known = slurm.queue_state(job_id) or slurm.accounted_state(job_id)
            if known is None or (known.ended and known.state != "COMPLETED"):
                what = f"ended as {known.state}" if known else "is not known to hpcenv or to Slurm"
                raise InputError(f"job {job_id} {what}", fix="check the id, or leave out --after")
            found += [] if known.ended else [(job_id, None)]
            continue
        status = status_of(find_job(job_id, workspace), workspace)
        if status.ended and status.state != "COMPLETED":
            raise InputError(
                f"job {job_id} ended as {status.state}, so this one could never start", fix="leave out --after"
            )
        if not (status.ended or here or job_id.isdigit()):
            raise InputError(f"Slurm cannot wait for {job_id}, which runs on this machine", fix="add --local")
        found += [] if status.ended else [(job_id, status.folder)]
    return found


def _queue(submission: Submission, workspace: JobContext) -> str:
    parts = submission.job.components
    if parts:
        # Each part of a heterogeneous job may need a partition of its own.
        first, *rest = (partitions.placed(part, workspace.progress) for part in (submission.job.resources, *parts))
        submission.job = submission.job.model_copy(update={"resources": first, "components": tuple(rest)})
        partitions.refuse_crowded([first, *rest])
    for part in (submission.job.resources, *submission.job.components):
        partitions.refuse_overlong(part)
    accepted = submission.submit()
    job_id, state = str(submission.job_id), None
    try:
        state = slurm.queue_state(job_id)
    except HpcenvError:
        workspace.progress.warn(f"job {job_id} is queued, but Slurm does not say how it stands")
    if state:
        if state.state == "PENDING" and not accepted.partition and not parts:
            # Only now is it known where the site has put it.
            partitions.refuse_overlong(accepted.model_copy(update={"partition": state.partition}))
        check_can_start(job_id, state)
    workspace.progress.note(f"submitted job {job_id}: {accepted}")
    return state.state if state and not state.ended else "PENDING"


def _start_here(submission: Submission, earlier: list[tuple[str, Path | None]], workspace: JobContext) -> str:
    job = submission.job
    idle = [f"--{name}" for name in job.resources.options() if name not in ("time", "job-name", "cpus-per-task")]
    if idle and not job.roles:
        workspace.progress.warn(f"with no Slurm job, {' and '.join(idle)} cannot apply")
    limit = minutes(job.resources.time or "infinite")
    at_once = (job.array and job.array.throttle) or workspace.cores // (job.resources.cpus_per_task or 1)
    after = tuple(filter(None, (folder for _, folder in earlier)))
    terms = Terms(minutes=limit if limit < float("inf") else None, at_once=max(at_once, 1), after=after)
    submission.write(job.resources)
    pid = start_locally(submission.folder, terms)
    submission.update(owner=owner.of_process(pid), job_id=f"local-{secrets.token_hex(3)}")
    return "PENDING"


def _roles(job: Job) -> tuple[RoleSummary, ...]:
    if job.roles:
        keys = {"name", "tasks", "cpus", "memory_mb", "gpus"}
        return tuple(
            RoleSummary(environment=role.build.name if role.build else None, **role.model_dump(include=keys))
            for role in job.roles
        )
    asked, options = job.resources, job.resources.options()
    nodes, cpus = int((asked.nodes or "1").partition("-")[0]), asked.cpus_per_task or 1
    listed = options.get("ntasks") or ""
    tasks = int(listed) if listed.isdigit() else nodes * (asked.ntasks_per_node or 1)
    on_a_node = max(tasks // nodes, 1)
    memory = (
        megabytes(asked.mem) // on_a_node if asked.mem else asked.mem_per_cpu and megabytes(asked.mem_per_cpu) * cpus
    )
    gpus = request.count if (request := asked.gpu_request()) else 0
    sharers = tasks if asked.gpus else 1 if "gpus-per-task" in options else on_a_node
    name = job.builds[0].name if job.builds else None
    return (
        RoleSummary(
            name="main", tasks=tasks, cpus=cpus, memory_mb=memory or None, gpus=gpus // sharers, environment=name
        ),
    )


def copy_program(name: str, folder: JobFolder) -> None:
    """A copy, so that a queued job survives an upgrade of hpcenv."""
    shutil.copyfile(folders.NODE_PROGRAMS / name, folder.path / name)
