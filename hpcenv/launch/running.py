"""Render, record, start and follow one job."""

import contextlib
import signal
from collections.abc import Callable, Collection, Iterator

from hpcenv.errors import HpcenvError
from hpcenv.launch import local, routing, sbatch, slurm, waiting
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_script
from hpcenv.spec.job import Job, JobRecord, Outcome
from hpcenv.spec.resources import Resources
from hpcenv.store import files, owner
from hpcenv.store.builds import delete_tree
from hpcenv.store.jobs import Jobs

# A second run would find the first one's results, and nobody waiting for it.
_ONCE = Resources(sbatch=("--no-requeue",))


def run_job(job: Job, jobs: Jobs, progress: Progress, *, here: bool, watch: Callable[[], str]) -> Outcome:
    """Run a job to its end. If the wait is cut short, as by Ctrl-C, the job is cancelled."""
    folder = job.folder
    assert folder is not None
    record = JobRecord(builds=tuple(step.build.id for step in job.steps if step.build), owner=owner.this_process())
    jobs.save(folder, record)

    def write(resources: Resources) -> str:
        script = job_script(job.model_copy(update={"resources": resources}))
        files.write_atomically(folder.script, script)
        return script

    def submit(resources: Resources) -> Resources:
        nonlocal record
        with _uninterrupted():
            record = record.model_copy(update={"job_id": sbatch.submit(write(resources), resources)})
            jobs.save(folder, record)
        return resources

    state: str | None = "CANCELLED"
    try:
        if here:
            write(job.resources)
            outcome = local.run(folder, job.resources, progress, watch)
        else:
            sbatch.refuse_reserved(job.resources)
            accepted = routing.route(job.resources.over(_ONCE), submit, progress)
            assert record.job_id is not None
            progress.note(f"submitted job {record.job_id}: {accepted}")
            outcome = waiting.wait(record.job_id, folder, progress, watch)
        state = outcome.state
        return outcome
    except BaseException:
        if record.job_id and not _cancel(record.job_id, progress):
            state = None
        raise
    finally:
        if here or record.job_id:
            jobs.save(folder, record.model_copy(update={"state": state}))
        else:
            delete_tree(folder.path)


def builds_in_use(build_ids: Collection[str], jobs: Jobs) -> set[str]:
    """Those of these builds that a queued or running job is bound to, be it hpcenv's or a rendered script."""
    in_use = {
        build
        for record in jobs.unfinished()
        if (slurm.is_active(record.job_id) if record.job_id else owner.may_be_alive(record.owner))
        for build in record.builds
    }
    if slurm.is_installed():
        in_use |= {build for script in slurm.own_scripts() for build in build_ids if build in script}
    return in_use.intersection(build_ids)


def _cancel(job_id: str, progress: Progress) -> bool:
    try:
        with _uninterrupted():
            slurm.cancel(job_id)
    except HpcenvError:
        progress.warn(f"could not cancel job {job_id}: run `scancel {job_id}`")
        return False
    progress.note(f"cancelled job {job_id}")
    return True


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, here and in children, so that no job is submitted without its id being known."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
