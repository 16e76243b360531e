"""Choose the stored job that an id means. Clusters that share a home use the same ids."""

import contextlib

from hpcenv.errors import InputError
from hpcenv.files import read_end
from hpcenv.launch import JobContext, queues, slurm
from hpcenv.launch.queues import StoredJob
from hpcenv.spec.job import JobRecord
from hpcenv.store.jobs import Jobs


def find_job(job_id: str, context: JobContext) -> StoredJob:
    """Find the job with an id. Say so if it may not be the expected one, and refuse to guess between live jobs."""
    job_id = str(job_id).strip()
    if remembered := context.jobs.remembered(job_id):
        return remembered
    candidates = with_id(job_id, context.jobs)
    if not candidates:
        raise InputError(f"hpcenv did not submit a job {job_id}", fix="`hpcenv jobs` lists the jobs that it submitted")
    names = [str(record.cluster) for _, record in candidates]
    flags = " or ".join(f"--clusters {name}" for name in names)
    chosen = [job for job in candidates if is_on_chosen_cluster(job[1])] if slurm.chosen_clusters() else []
    if not chosen and slurm.clusters_flag() and candidates[0][1].on_slurm:
        raise InputError(f"hpcenv did not submit a job {job_id} to {slurm.clusters_flag()}", fix=f"use {flags}")
    chosen = chosen or [job for job in candidates if slurm.can_reach(job[1])] or candidates
    if any(record.state is None and not folder.exit_status.exists() for folder, record in chosen[1:]):
        raise InputError(f"there is a job {job_id} on each of {' and '.join(names)}", fix=f"add {flags}")
    folder, record = chosen[0]
    if record.on_slurm and record.cluster and (len(chosen) > 1 or not is_on_chosen_cluster(record)):
        others = "; for another cluster's job, add --clusters" if len(candidates) > 1 else ""
        context.progress.note(f"this is job {job_id} of the cluster {record.cluster}{others}")
    return folder, record


def last_job(context: JobContext) -> StoredJob:
    """The user's newest job on the chosen cluster, for a command that is given no id."""
    for stored_job in context.jobs.newest_first():
        folder, record = with_recovered_id(stored_job, context.jobs)
        if (
            record.job_id
            and record.kind in ("batch", "roles")
            and (not record.on_slurm or is_on_chosen_cluster(record))
        ):
            context.progress.note(f"this is your last job, {record.job_id} ({record.name})")
            context.jobs.remember(folder, record)
            return folder, record
    raise InputError("you have submitted no job with hpcenv here", fix="give a job's id, from `hpcenv jobs --all`")


def last_job_id(context: JobContext) -> str:
    _, record = last_job(context)
    return str(record.job_id)


def with_id(job_id: str, jobs: Jobs) -> list[StoredJob]:
    """List each cluster's newest job with an id, newest first."""
    by_cluster: dict[str | None, StoredJob] = {}
    other_ids = {name for name, status in jobs.summaries().items() if status.job_id != job_id}
    for stored_job in jobs.newest_first(but=other_ids):
        folder, record = with_recovered_id(stored_job, jobs)
        if record.job_id == job_id:
            cluster = record.cluster or (slurm.configured_cluster() if record.on_slurm else None)
            by_cluster.setdefault(cluster, (folder, record))
    return list(by_cluster.values())


def is_on_chosen_cluster(record: JobRecord) -> bool:
    """Return whether a job is on a cluster that a new job would go to."""
    if not slurm.chosen_clusters():
        return not slurm.is_elsewhere(record)
    return slurm.is_chosen(record.cluster or slurm.configured_cluster())


def with_recovered_id(stored_job: StoredJob, jobs: Jobs) -> StoredJob:
    """If sbatch accepted a job and gave no id, look for the id in the job's files and in the queue."""
    folder, record = stored_job
    if record.job_id or not record.accepted:
        return stored_job
    found = None
    if slurm.can_reach(record) and slurm.is_installed():
        found = queues.find_by_folder(folder, record.cluster if slurm.is_elsewhere(record) else None)
    job_id, cluster = found or (read_end(folder.node).strip().partition(" ")[2], None)
    if job_id.isdigit():
        record = record.replace(job_id=job_id, cluster=cluster or record.cluster)
        with contextlib.suppress(OSError):
            jobs.save(folder, record)
    return folder, record
