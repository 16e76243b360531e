"""Run many short jobs, a few at a time, and cancel those that are pending for too long."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass

from hpcenv.launch.context import JobContext
from hpcenv.launch.job import Submission
from hpcenv.launch.sbatch import RejectedError
from hpcenv.launch.wait import WatchedJob, poll
from hpcenv.spec.job import Job, JobState, Outcome


@dataclass(frozen=True)
class JobResult:
    """The result of one of the jobs. With no outcome it never started, and `reason` says why."""

    key: str
    job: Job
    outcome: Outcome | None = None
    reason: str = ""
    refused: bool = False


def run_many(
    makers: Mapping[str, Callable[[], Job]], context: JobContext, *, at_once: int, minutes: float
) -> Generator[JobResult, None, None]:
    """Yield each job's result as it ends. Closing the iterator, as Ctrl-C does, cancels the jobs that are left."""
    waiting = list(makers)
    submissions: dict[str, Submission] = {}
    watched: dict[str, WatchedJob] = {}
    try:
        with context.progress.task(f"running {len(makers)} jobs, {at_once} at a time") as task:
            while waiting or watched:
                done = len(makers) - len(waiting) - len(watched)
                task.update(done=done, total=len(makers), detail=f"{len(watched)} in the queue")
                if waiting and len(watched) < at_once:
                    key = waiting.pop(0)
                    submission = submissions[key] = Submission(makers[key](), context)
                    try:
                        submission.submit()
                        watched[key] = WatchedJob(submission.folder, submission.record, context.jobs)
                    except RejectedError as error:
                        submissions.pop(key).abandon()
                        yield JobResult(key, submission.job, reason=error.answer, refused=True)
                    continue
                for key in _wait_for_any(watched, minutes):
                    job, submission = watched.pop(key), submissions.pop(key)
                    if job.done:
                        yield JobResult(key, submission.job, job.outcome())
                    else:
                        submission.abandon()
                        reason = f"still pending at the deadline ({job.status.reason})"
                        yield JobResult(key, submission.job, reason=reason)
    finally:
        for key, submission in submissions.items():
            if key not in watched or not watched[key].done:
                submission.abandon()


def _wait_for_any(watched: Mapping[str, WatchedJob], minutes: float) -> list[str]:
    """Wait until some jobs have ended or have been pending for `minutes`, and return their keys."""

    def is_overdue(job: WatchedJob) -> bool:
        return job.latest.state == JobState.PENDING and time.monotonic() - job.created_at > minutes * 60

    for updated in poll(list(watched.values())):
        if any(map(is_overdue, watched.values())):
            # A job may have started since Slurm was last asked. The caller's next poll asks at once.
            return [key for key, job in watched.items() if updated and (job.done or is_overdue(job))]
    return [key for key, job in watched.items() if job.done]
