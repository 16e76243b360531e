"""The `jobs`, `logs` and `cancel` commands. In each, `clusters` says whose job an id means, as it does for Slurm."""

from hpcenv.launch import plain_jobs, slurm
from hpcenv.launch.job import cancel_job
from hpcenv.launch.logs import JobLogs, LogFiles, Stream, Writer
from hpcenv.launch.lookup import find_job, last_job_id, with_recovered_id
from hpcenv.launch.status import status_of, statuses
from hpcenv.launch.wait import follow as follow_job
from hpcenv.launch.wait import wait_for_job
from hpcenv.progress import Progress
from hpcenv.spec.results import JobListing, JobStatus, Logs
from hpcenv.workspace import SiteChoice, Workspace

# With this many ended jobs, one summary file is faster to read than their records.
_SUMMARY_THRESHOLD = 100


def wait(
    job_id: str,
    *,
    output: Writer | None = None,
    clusters: str | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> JobStatus:
    """Wait for a job to end. `output` gets its logs as they grow. An interruption leaves the job running."""
    with slurm.choosing(clusters):
        return wait_for_job(job_id, Workspace(site, progress), output)


def logs(
    job_id: str | None = None,
    *,
    task: str | None = None,
    stream: Stream | None = None,
    last: int | None = None,
    follow: bool = False,
    output: Writer | None = None,
    clusters: str | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Logs:
    """Read the logs of a job, a `task` or a role. They go to `output` or, up to a megabyte each, into the result.

    With no id, it is the last job.
    """
    workspace = Workspace(site, progress)
    with slurm.choosing(clusters):
        job_id, _, array_task = (last_job_id(workspace) if job_id is None else str(job_id)).partition("_")
        task = task or array_task or None
        full_id = f"{job_id}_{task}" if task else job_id
        job_logs: LogFiles
        if tasks := plain_jobs.find(full_id, workspace):
            job_logs = plain_logs = plain_jobs.PlainLogs(full_id, tasks, stream)
            job_logs.skip_to_last(last)
            if follow:
                plain_logs.follow(output)
            status = plain_jobs.status_of(full_id, plain_logs.tasks)
        else:
            stored_job = find_job(job_id, workspace)
            job_logs = JobLogs(stored_job, task=task, stream=stream)
            job_logs.skip_to_last(last)
            status = follow_job(stored_job, workspace, output, job_logs) if follow else status_of(stored_job, workspace)
    if output:
        job_logs.copy_to(output, final=True)
    unread = job_logs.unread()
    if not unread and status.ended and status.node:
        workspace.progress.note(f"no log of job {job_id} is found: it was moved or deleted, or never written")
    elif not unread:
        workspace.progress.note(f"there is no log yet: job {job_id} is {status.state.lower()}")
    return Logs(job_id=job_id, state=status.state, logs=unread)


def job_status(
    job_id: str, *, clusters: str | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> JobStatus:
    """Get the state of one job."""
    workspace = Workspace(site, progress)
    with slurm.choosing(clusters):
        if tasks := plain_jobs.find(str(job_id), workspace):
            return plain_jobs.status_of(str(job_id), tasks)
        return status_of(find_job(job_id, workspace), workspace)


def list_jobs(
    *,
    last: int | None = None,
    include_plain: bool = False,
    clusters: str | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> JobListing:
    """List every job, oldest first. With `last`, list only that many, and any older job that has not ended.

    With `clusters`, list only their jobs. With `include_plain`, add the user's other Slurm jobs of the last week.
    """
    workspace = Workspace(site, progress)
    summary, problems = workspace.jobs.summaries(), list[str]()
    with slurm.choosing(clusters):
        records = [with_recovered_id(job, workspace.jobs) for job in workspace.jobs.newest_first(summary, problems)]
        stored_jobs = [(folder, record) for folder, record in records if record.job_id or record.kind == "shell"]
        fresh = statuses(stored_jobs, workspace.jobs, workspace.progress)
    for folder, record in records:
        if record.accepted and not record.job_id:
            workspace.progress.warn(f"sbatch accepted the job in {folder.path}, but its id is not known")
    saved = [status for status, (_, record) in zip(fresh, stored_jobs, strict=True) if record.state]
    if len(saved) >= _SUMMARY_THRESHOLD:
        workspace.jobs.summarise([*summary.values(), *saved])
    jobs = sorted([*summary.values(), *fresh], key=lambda job: job.folder.name if job.folder else "")
    if clusters:
        with slurm.choosing(clusters):
            jobs = [job for job in jobs if slurm.is_chosen(job.cluster)]
    if include_plain:
        with slurm.choosing(clusters):
            jobs += plain_jobs.list_all(jobs, workspace)
        jobs.sort(key=lambda job: (int(job.submitted.timestamp()) if job.submitted else 0, str(job.job_id).zfill(12)))
    first = 0 if last is None else len(jobs) - last
    shown = tuple(job for index, job in enumerate(jobs) if index >= first or not job.ended)
    return JobListing(jobs=shown, problems=tuple(problems))


def cancel(
    job_id: str, *, clusters: str | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> JobStatus:
    """End a job, and wait a few seconds for it to go. JOB_TASK ends one task of an array on Slurm."""
    workspace = Workspace(site, progress)
    with slurm.choosing(clusters):
        if tasks := plain_jobs.find(str(job_id), workspace, only_reads=False):
            return plain_jobs.cancel(str(job_id), tasks, workspace)
        job_id, _, task = str(job_id).partition("_")
        return cancel_job(find_job(job_id, workspace), workspace, task)
