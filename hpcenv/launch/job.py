"""Record a job, submit it, and run it to its end."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime

from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.launch import history, local, partitions, sbatch, slurm
from hpcenv.launch.context import JobContext
from hpcenv.launch.wait import wait_for_outcome
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_script, secrets_script
from hpcenv.spec.job import Job, JobKind, JobRecord, Outcome
from hpcenv.spec.resources import Resources
from hpcenv.store import files, owner
from hpcenv.store.jobs import Jobs


def run_job(job: Job, context: JobContext, *, here: bool, watch: Callable[[], str]) -> Outcome:
    """Run a job to its end. If the wait is cut short, as by Ctrl-C, the job is cancelled."""
    progress = context.progress
    submission = Submission(job, context.jobs, progress)
    try:
        if here:
            submission.write(job.resources)
            outcome = local.run_locally(submission.folder, job.resources, progress, watch)
        else:
            accepted = submission.submit()
            progress.note(f"submitted job {submission.job_id}: {accepted}")
            outcome = wait_for_outcome(str(submission.job_id), submission.folder, progress, watch)
    except BaseException:
        submission.abandon()
        raise
    submission.close(outcome.state)
    return outcome


def builds_in_use(build_ids: Collection[str], jobs: Jobs) -> set[str]:
    """Those of these builds that a queued or running job is bound to, be it hpcenv's or a rendered script."""
    in_use = {
        build
        for record in jobs.unfinished()
        if slurm.is_elsewhere(record)
        or (slurm.is_active(record.job_id) if record.job_id and record.on_slurm else owner.may_be_alive(record.owner))
        for build in record.builds
    }
    if slurm.is_installed():
        in_use |= {build for script in history.own_scripts() for build in build_ids if build in script}
    return in_use.intersection(build_ids)


# A second run would find the first one's results, and nobody waiting for it.
_ONCE = Resources(sbatch=("--no-requeue",))
_AGAIN = Resources(sbatch=("--requeue", "--open-mode=append"))


class Submission:
    def __init__(self, job: Job, jobs: Jobs, progress: Progress, *, kind: JobKind = "own") -> None:
        assert job.folder is not None
        self.job, self.folder, self._jobs, self._progress = job, job.folder, jobs, progress
        self.record = JobRecord(
            builds=tuple(build.id for build in job.builds),
            owner=owner.this_process(),
            cluster=slurm.configured_cluster(),
            kind=kind,
            name=job.resources.job_name or "",
            submitted=datetime.now(UTC),
            array=job.array,
            tasks=tuple(task for role in job.roles for task in role.task_names),
            requeues="requeue" in self._asked().options(),
        )
        self.update()
        if secrets := secrets_script(job):
            self.folder.secrets.touch(mode=0o600)
            self.folder.secrets.write_bytes(os.fsencode(secrets))

    def _asked(self) -> Resources:
        again = self.job.requeue or self.job.retries or any(role.openpai for role in self.job.roles)
        return self.job.resources.over(_AGAIN if again else _ONCE)

    @property
    def job_id(self) -> str | None:
        return self.record.job_id

    def update(self, **fields: object) -> None:
        self.record = JobRecord.model_validate(dict(self.record) | fields)
        self._jobs.save(self.folder, self.record)

    def write(self, resources: Resources) -> str:
        script = job_script(self.job.model_copy(update={"resources": resources}))
        files.write_atomically(self.folder.script, script)
        return script

    def submit(self) -> Resources:
        """Queue the job, and return the request that Slurm accepted."""

        def attempt(resources: Resources) -> Resources:
            with _uninterrupted():
                try:
                    self.update(job_id=sbatch.submit(self.write(resources), resources))
                except sbatch.UnansweredError:
                    # Whoever is told that it failed would submit it a second time.
                    if (job_id := slurm.job_writing_in(self.folder.path.name)) is None:
                        raise
                    self.update(job_id=job_id)
            return resources

        sbatch.refuse_reserved(self.job.resources)
        return partitions.route(self._asked(), attempt, self._progress)

    def close(self, state: str) -> None:
        self.update(state=state)

    def abandon(self) -> None:
        """Cancel the job or, if it was never queued, delete its folder."""
        if self.job_id is None:
            delete_tree(self.folder.path)
            return
        try:
            with _uninterrupted():
                slurm.cancel(self.job_id)
        except HpcenvError:
            self._progress.warn(f"could not cancel job {self.job_id}: run `scancel {self.job_id}`")
        else:
            self.close("CANCELLED")
            self._progress.note(f"cancelled job {self.job_id}")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, here and in children, so that no job is submitted without its id being known."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
