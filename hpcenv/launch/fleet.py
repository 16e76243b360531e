"""Run many short jobs, a few at a time, and cancel those that are pending for too long."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field

from hpcenv.launch import JobContext
from hpcenv.launch.job import Submission
from hpcenv.launch.sbatch import RejectedError
from hpcenv.launch.wait import WatchedJob, poll
from hpcenv.spec.job import Job, JobFolder, JobState, Outcome
from hpcenv.spec.resources import Resources


@dataclass(frozen=True)
class JobResult:
    """The result of one of the jobs. With no outcome it never started, and `reason` says why."""

    key: str
    folder: JobFolder
    outcome: Outcome | None = None
    reason: str = ""
    refused: bool = False


@dataclass
class Fleet:
    """Short jobs that run `at_once` at a time. One that is pending for `deadline` minutes is cancelled."""

    workspace: JobContext
    at_once: int
    deadline: float
    folders: list[JobFolder] = field(default_factory=list)

    def run(
        self, name: str, requests: Mapping[str, Resources], make_job: Callable[[JobFolder, Resources], Job]
    ) -> Generator[JobResult, None, None]:
        """Yield each job's result as it ends. Closing the iterator, as Ctrl-C does, cancels the jobs that are left."""
        waiting = list(requests)
        submissions: dict[str, Submission] = {}
        watched: dict[str, WatchedJob] = {}
        try:
            with self.workspace.progress.task(f"running {len(requests)} jobs, {self.at_once} at a time") as task:
                while waiting or watched:
                    done = len(requests) - len(waiting) - len(watched)
                    task.update(done=done, total=len(requests), detail=f"{len(watched)} in the queue")
                    if waiting and len(watched) < self.at_once:
                        key, folder = waiting.pop(0), self.workspace.jobs.new_folder(name)
                        self.folders.append(folder)
                        submission = submissions[key] = Submission(make_job(folder, requests[key]), self.workspace)
                        try:
                            submission.submit()
                            watched[key] = WatchedJob(folder, submission.record, self.workspace.jobs)
                        except RejectedError as error:
                            submissions.pop(key).abandon()
                            yield JobResult(key, folder, reason=error.answer, refused=True)
                        continue
                    for key in _wait_for_any(watched, self.deadline):
                        job, submission = watched.pop(key), submissions.pop(key)
                        if job.done:
                            yield JobResult(key, job.folder, job.outcome())
                        else:
                            submission.abandon()
                            reason = f"still pending at the deadline ({job.status.reason})"
                            yield JobResult(key, job.folder, reason=reason)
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
