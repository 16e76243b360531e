"""Run many short jobs, a few at a time, giving up on those that wait too long."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass

from hpcenv.errors import ProcessError
from hpcenv.launch import slurm
from hpcenv.launch.context import JobContext
from hpcenv.launch.job import Submission
from hpcenv.launch.sbatch import RejectedError
from hpcenv.launch.slurm import SlurmState
from hpcenv.launch.wait import check_controller_timeout, outcome_of
from hpcenv.spec.job import Job, Outcome


@dataclass(frozen=True)
class Ending:
    """How one of the jobs went. With no outcome it never started, and `reason` says why."""

    key: str
    job: Job
    outcome: Outcome | None = None
    reason: str = ""
    refused: bool = False


@dataclass
class _Queued:
    key: str
    submission: Submission
    give_up_at: float
    state: SlurmState


def run_many(
    makers: Mapping[str, Callable[[], Job]], context: JobContext, *, at_once: int, minutes: float
) -> Generator[Ending, None, None]:
    """Yield each job as it ends. Closing the iterator, as Ctrl-C does, cancels those that are left."""
    jobs, progress = context.jobs, context.progress
    todo, queued = list(makers), list[_Queued]()
    pause, answered, done = 0.5, time.monotonic(), 0
    try:
        with progress.task(f"running {len(todo)} jobs, {at_once} at a time") as task:
            while todo or queued:
                endings = []
                while todo and len(queued) < at_once:
                    key = todo.pop(0)
                    entry = _Queued(
                        key, Submission(makers[key](), jobs, progress), time.monotonic() + minutes * 60, SlurmState("")
                    )
                    queued.append(entry)
                    try:
                        entry.submission.submit()
                    except RejectedError as error:
                        queued.pop().submission.abandon()
                        endings.append(Ending(key, entry.submission.job, reason=error.said, refused=True))
                try:
                    endings += _poll(queued)
                    answered = time.monotonic()
                except ProcessError as error:
                    check_controller_timeout(
                        str(queued[0].submission.job_id), error.message, time.monotonic() - answered
                    )
                done += len(endings)
                task.update(done=done, total=len(makers), detail=f"{len(queued)} in the queue")
                yield from endings
                pause = 0.5 if endings else min(pause * 1.3, 15)
                time.sleep(min(pause, minutes * 60) if queued else 0)
    finally:
        for entry in queued:
            entry.submission.abandon()


def _poll(queued: list[_Queued]) -> list[Ending]:
    """Take those that are over out of the list, with one question to Slurm."""
    states = slurm.queue_states([str(entry.submission.job_id) for entry in queued]) if queued else {}
    endings = []
    for entry in list(queued):
        submission, job_id = entry.submission, str(entry.submission.job_id)
        state = states.get(job_id)
        if state is None or state.ended:
            outcome = outcome_of(job_id, submission.folder, state or slurm.accounted_state(job_id) or entry.state)
            submission.close(outcome.state)
            endings.append(Ending(entry.key, submission.job, outcome))
        elif state.state == "PENDING" and time.monotonic() > entry.give_up_at:
            submission.abandon()
            endings.append(Ending(entry.key, submission.job, reason=f"still pending at the deadline ({state.reason})"))
        else:
            entry.state = state
            continue
        queued.remove(entry)
    return endings
