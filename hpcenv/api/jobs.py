"""`jobs`, `logs` and `cancel`."""

import os
import signal
import time

from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.launch.logs import Stream, Writer, pass_on
from hpcenv.launch.status import find_job, status_of, statuses
from hpcenv.launch.wait import follow_job, job_tails, wait_for_job
from hpcenv.progress import Progress
from hpcenv.spec.results import JobListing, JobStatus, Log, Logs
from hpcenv.store import owner
from hpcenv.workspace import SiteChoice, Workspace

_MOST_TEXT = 1 << 20


def wait(
    job_id: str, *, output: Writer | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> JobStatus:
    """Wait for a job to end. `output` gets its logs as they grow. An interruption leaves the job running."""
    return wait_for_job(job_id, Workspace(site, progress), output)


def logs(
    job_id: str,
    *,
    task: str | None = None,
    stream: Stream | None = None,
    last: int | None = None,
    follow: bool = False,
    output: Writer | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Logs:
    """A job's logs, or those of a `task` or role. They go to `output` or, up to a megabyte each, into the result."""
    workspace = Workspace(site, progress)
    whole, _, index = str(job_id).partition("_")
    entry = find_job(whole, workspace)
    tails = job_tails(entry, task or index or None, [stream] if stream else ["stdout", "stderr"])
    for tail in tails if last is not None else ():
        tail.skip_to_last(last or 0)
    status = follow_job(entry, tails, output, workspace) if follow else status_of(entry, workspace)
    present = [tail for tail in tails if tail.path.exists()]
    if output:
        pass_on(tails, output, last=True)
    if not present:
        workspace.progress.note(f"there is no log yet: job {whole} is {status.state.lower()}")
    found = []
    for tail in present:
        with tail.path.open("rb") as file:
            file.seek(max(tail.offset, tail.path.stat().st_size - _MOST_TEXT))
            found.append(
                Log(task=tail.task, stream=tail.stream, file=tail.path, text=file.read().decode(errors="replace"))
            )
    return Logs(job_id=whole, state=status.state, logs=tuple(found))


_WORTH_SUMMARISING = 100


def job_status(job_id: str, *, site: SiteChoice = None, progress: Progress | None = None) -> JobStatus:
    """How one job stands, or how it ended."""
    workspace = Workspace(site, progress)
    return status_of(find_job(job_id, workspace), workspace)


def list_jobs(*, last: int | None = None, site: SiteChoice = None, progress: Progress | None = None) -> JobListing:
    """Every job, oldest first; or those that have not ended, and the `last` few."""
    workspace = Workspace(site, progress)
    known, problems = workspace.jobs.summaries(), list[str]()
    entries = [one for one in workspace.jobs.newest_first(known, problems) if one[1].job_id or one[1].kind == "shell"]
    fresh = statuses(entries, workspace.jobs, workspace.progress)
    settled = [status for status, (_, record) in zip(fresh, entries, strict=True) if record.state]
    if len(settled) >= _WORTH_SUMMARISING:
        workspace.jobs.summarise([*known.values(), *settled])
    found = sorted([*known.values(), *fresh], key=lambda one: one.folder.name if one.folder else "")
    first = 0 if last is None else len(found) - last
    shown = tuple(one for place, one in enumerate(found) if place >= first or not one.ended)
    return JobListing(jobs=shown, problems=tuple(problems))


def cancel(job_id: str, *, site: SiteChoice = None, progress: Progress | None = None) -> JobStatus:
    """End a job, or as JOB_TASK one task of an array on Slurm, and wait a little for it to go."""
    workspace = Workspace(site, progress)
    whole, _, task = str(job_id).partition("_")
    _, record = entry = find_job(whole, workspace)
    if task and task not in record.task_names:
        raise InputError(f"job {whole} has no task {task}", fix=f"`hpcenv cancel {whole}` ends the whole job")
    if (status := status_of(entry, workspace)).ended:
        workspace.progress.note(f"job {whole} had ended already")
        return status
    if slurm.is_elsewhere(record):
        raise InputError(f"job {whole} is on the cluster {record.cluster}", fix=f"run `hpcenv cancel {whole}` there")
    if record.on_slurm:
        slurm.cancel(str(job_id))
    elif task or not (pid := owner.local_pid(record.owner)):
        raise HpcenvError(
            f"job {whole} runs without Slurm on {record.owner.partition(' ')[0]}, as one whole",
            fix=f"run `hpcenv cancel {whole}` on that machine",
        )
    else:
        os.kill(pid, signal.SIGTERM)
    for pause in (0.1,) if task else (0.1, 0.3, 0.6, 1, 2):
        time.sleep(pause)
        if (status := status_of(entry, workspace)).ended:
            break
    return status
