"""Decide how a job ended. `judge` is the only place that does; the rest of this file collects its evidence."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpcenv.files import read_end
from hpcenv.launch import JobContext, queues
from hpcenv.launch.lookup import find_job as find_job
from hpcenv.launch.queues import Answers
from hpcenv.launch.queues import StoredJob as StoredJob
from hpcenv.launch.slurm import Queue, SlurmState
from hpcenv.progress import Progress
from hpcenv.spec.job import JobFolder, JobRecord, JobState
from hpcenv.spec.results import JobStatus
from hpcenv.store import owner
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

# NFS may show a file that another host wrote up to a minute late.
NFS_DELAY = 65.0
# A folder with no change for this many seconds will get no more files.
_QUIET = 90.0
# A job with no known end may still run on another cluster of the same name, or be found by accounting later.
_QUIET_IF_UNKNOWN = 30 * 24 * 3600.0
# slurmstepd writes these lines to the job's standard error. The local runner writes the first one too.
# Before 25.05 they start with "slurmstepd:", and from then on with the time.
_KILL_MESSAGE = r"\*\*\* JOB (?:{}) ON \S+ CANCELLED AT \S+(?: DUE (?:TO|to) ([A-Z ]+[A-Z])\b)?"
_MEMORY_MESSAGE = r"error: (?=.*(?:StepId=|[Jj]ob |[Ss]tep )(?:{})(?![0-9])).*(oom.kill|[Ee]xceeded .*memory limit)"
_KILL_CAUSES = {
    "TIME LIMIT": JobState.TIMEOUT,
    "PREEMPTION": JobState.PREEMPTED,
    "NODE FAILURE": JobState.NODE_FAIL,
    "JOB REQUEUE": JobState.REQUEUED,
}
# An array has the first of these states that any of its tasks has.
_ARRAY_PRECEDENCE = (
    JobState.RUNNING, JobState.PENDING, JobState.OUT_OF_MEMORY, JobState.TIMEOUT, JobState.NODE_FAIL,
    JobState.FAILED, JobState.CANCELLED, JobState.UNKNOWN,
)  # fmt: skip


@dataclass(frozen=True)
class Evidence:
    """What is known about one job, or one task of an array."""

    slurm_state: SlurmState | None = None
    is_gone: bool = False
    """With no `slurm_state`: Slurm answered and does not have the job, or the job's local runner has exited."""
    was_cancelled: bool = False
    """hpcenv cancelled it, or a job that had to succeed first did not."""
    exit_status: int | None = None
    """This and the next two fields are written by the job's script."""
    verdict: str = ""
    """The name of a state, if the script knows better than its exit status."""
    node: str | None = None
    log: str = ""
    log_id: str = "[0-9]+"
    """A pattern for this job's id in the log, because a job may print the log of another job."""


@dataclass(frozen=True)
class Ending:
    """How a job ended or, if the state is not final, where it is now."""

    state: JobState
    exit_code: int | None = None
    node: str | None = None
    provisional: bool = False
    """A file that has not arrived yet could change this."""
    queued: SlurmState | None = None
    """What Slurm says about a job that has not ended."""
    is_lost: bool = False
    """It has ended, and nothing shows how."""

    @property
    def ended(self) -> bool:
        return self.state.is_final or self.is_lost


def judge(evidence: Evidence) -> Ending:
    """Decide the state of a job. This function reads nothing but its argument."""
    reported = evidence.slurm_state
    if reported and not reported.state.is_final:
        return Ending(reported.state, node=reported.node, queued=reported)
    from_files = _state_from_files(evidence)
    if reported is None:
        if from_files.is_final:
            return Ending(from_files, evidence.exit_status, evidence.node)
        if not evidence.is_gone:
            return Ending(JobState.UNKNOWN, node=evidence.node)
        if evidence.was_cancelled:
            return Ending(JobState.CANCELLED, node=evidence.node)
        # A failed node and a cancelled job leave no status, but nor does a job that succeeds on a full disk.
        return Ending(JobState.UNKNOWN, node=evidence.node, provisional=True, is_lost=True)

    # Without cgroups, Slurm calls a memory kill FAILED. It also cannot know that a requeued job is unfinished.
    script_exited = reported.state in (JobState.COMPLETED, JobState.FAILED)
    state = reported.state
    if from_files == JobState.OUT_OF_MEMORY or (from_files == JobState.TIMEOUT and script_exited):
        state = from_files
    exit_code = reported.exit_code if evidence.exit_status is None else evidence.exit_status
    if reported.state == JobState.COMPLETED:
        exit_code = 0
    # With any other reason, such as JobLaunchFailure, the script had no chance to write its status.
    file_is_late = script_exited and from_files == JobState.UNKNOWN and reported.reason in ("", "NonZeroExitCode")
    return Ending(state, exit_code, evidence.node or reported.node, provisional=file_is_late)


def _state_from_files(evidence: Evidence) -> JobState:
    # What comes before a restart is about an earlier run.
    log = evidence.log.rpartition("hpcenv: restart ")[2]
    killed = re.search(_KILL_MESSAGE.format(evidence.log_id), log)
    if re.search(_MEMORY_MESSAGE.format(evidence.log_id), log) and (killed or evidence.exit_status != 0):
        return JobState.OUT_OF_MEMORY
    if killed:
        return _KILL_CAUSES.get(killed[1], JobState.CANCELLED)
    if evidence.verdict:
        return JobState(evidence.verdict)
    if evidence.exit_status is None:
        return JobState.UNKNOWN
    return JobState.COMPLETED if evidence.exit_status == 0 else JobState.FAILED


def read_ending(folder: JobFolder, slurm_state: SlurmState | None = None, *, is_gone: bool = False) -> Ending:
    """Judge a job, or one task of an array, from the files in its folder and from what Slurm says."""
    if slurm_state and not slurm_state.state.is_final:
        return judge(Evidence(slurm_state))
    exit_status = _read(folder.exit_status)
    node, _, job_id = _read(folder.node).partition(" ")
    evidence = Evidence(
        slurm_state=slurm_state,
        is_gone=is_gone,
        was_cancelled=is_gone and any(map(os.path.exists, (folder.cancelled, folder.of_task(None).cancelled))),
        exit_status=int(exit_status) if exit_status.isdigit() else None,
        verdict=_read(folder.verdict),
        node=node or None,
        log=_read(folder.stderr),
        log_id=f"{re.escape(job_id) or '[0-9]+'}|{re.escape(folder.path.name)}",
    )
    return judge(evidence)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return read_end(path, 1 << 16).strip()
    return ""


def read_tasks(folder: JobFolder, record: JobRecord, queue: Queue | None) -> list[Ending]:
    """Judge each task of an array, or the one task of any other job. `queue` is None if Slurm gave no answer."""
    if record.state:
        return [Ending(record.state, record.exit_code, record.node)]
    with contextlib.suppress(OSError):
        # Listing the folder makes NFS forget that a file was missing.
        os.listdir(folder.path)
    task_folders = [folder.of_task(index) for index in record.array.indices] if record.array else [folder]
    if not record.on_slurm:
        is_running = owner.may_be_alive(record.owner)
        tasks = [_read_local_task(task_folder, is_running=is_running) for task_folder in task_folders]
    elif queue is None:
        tasks = [_read_without_slurm(task_folder, record) for task_folder in task_folders]
    else:
        tasks = []
        for task_folder in task_folders:
            task_id = f"{record.job_id}_{task_folder.task}" if record.array else str(record.job_id)
            tasks.append(read_ending(task_folder, queue.get(task_id), is_gone=True))
    if all(task.is_lost and not task.node for task in tasks) and _follows_a_failure(folder, record):
        return [judge(Evidence(is_gone=True, was_cancelled=True))] * len(tasks)
    return tasks


def _read_without_slurm(folder: JobFolder, record: JobRecord) -> Ending:
    ending = read_ending(folder)
    # After these, Slurm starts such a job again.
    if record.requeues and ending.state in (JobState.PREEMPTED, JobState.NODE_FAIL):
        return Ending(JobState.UNKNOWN, node=ending.node)
    return ending


def _read_local_task(folder: JobFolder, *, is_running: bool) -> Ending:
    ending = read_ending(folder, is_gone=not is_running)
    if not ending.ended:
        return Ending(JobState.RUNNING if ending.node else JobState.PENDING, node=ending.node)
    # The runner is on this machine, so its files are never late.
    return replace(ending, provisional=False)


def _follows_a_failure(folder: JobFolder, record: JobRecord) -> bool:
    """Return whether a job of its --after, or a job before that one, is known not to have succeeded."""
    jobs = Jobs(Layout(folder.path.parent.parent))
    names = list(record.after)
    for name in names:
        earlier_folder = JobFolder(path=folder.path.with_name(name))
        if earlier := jobs.read(earlier_folder):
            tasks = read_tasks(earlier_folder, earlier.replace(after=()), queue={})
            if any(task.state.is_final and task.state != JobState.COMPLETED for task in tasks):
                return True
            if not any(task.node for task in tasks):
                names.extend(set(earlier.after).difference(names))
    return False


def read_jobs(stored_jobs: Sequence[StoredJob], answers: Answers) -> list[list[Ending]]:
    """Judge the tasks of each job. Accounting is asked once, and only about the jobs that are still in doubt."""
    results = [read_tasks(folder, record, answers.queues.get(folder.path)) for folder, record in stored_jobs]
    in_doubt = {}
    for index, (folder, record) in enumerate(stored_jobs):
        if folder.path in answers.queues and any(task.provisional for task in results[index]):
            in_doubt[index] = folder, record
    accounted = queues.ask_sacct(list(in_doubt.values())).queues
    for index, (folder, record) in in_doubt.items():
        # Accounting lags, so it may still call a job pending after the job has left the queue.
        ended = {task_id: task for task_id, task in accounted.get(folder.path, {}).items() if task.state.is_final}
        results[index] = read_tasks(folder, record, ended | answers.queues[folder.path])
    return results


def leading_task(tasks: Sequence[Ending]) -> Ending:
    """Choose the task whose state stands for the whole job: one that has not ended, or else one that failed."""

    def rank(task: Ending) -> tuple[bool, bool, int]:
        order = (*_ARRAY_PRECEDENCE, task.state)
        return task.ended, task.state == JobState.COMPLETED, order.index(task.state)

    return min(tasks, key=rank)


def summarize(folder: JobFolder, record: JobRecord, tasks: Sequence[Ending], jobs: Jobs) -> JobStatus:
    """Sum up a job's tasks. If it has ended, save that in its record, so that Slurm is never asked about it again."""
    leader, counts = leading_task(tasks), record.task_states
    if record.array and not record.state:
        counts = dict(Counter(str(task.state) for task in tasks))
    elapsed = record.elapsed_seconds if record.state else elapsed_seconds(folder, record, leader)
    if record.commit and not record.state and os.path.exists(folder.code_changed):
        record = record.replace(has_edits=True)
    if leader.ended and not record.state:
        fields = {"state": leader.state, "exit_code": leader.exit_code, "node": leader.node, "task_states": counts}
        fields["elapsed_seconds"] = elapsed
        with contextlib.suppress(OSError):
            if _is_settled(folder, tasks):
                jobs.save(folder, record.model_copy(update=fields), durable=False)
    ended = record.state is not None or leader.ended
    reason = leader.queued.reason if leader.queued else ""
    if ended and leader.state == JobState.UNKNOWN:
        reason = f"it left no exit status; the disk of {folder.path.parent} may have been full"
    return JobStatus(
        job_id=record.job_id,
        name=record.name,
        kind=record.kind,
        state=leader.state,
        ended=ended,
        exit_code=leader.exit_code,
        reason=reason,
        node=leader.node,
        submitted=record.submitted,
        environments=tuple(build.rpartition("-")[0] for build in record.builds),
        folder=folder.path,
        tasks=counts,
        cluster=record.cluster if record.on_slurm else None,
        command=record.command,
        commit=record.commit,
        has_edits=record.has_edits,
        has_snapshot=record.has_snapshot,
        elapsed_seconds=elapsed,
    )


def elapsed_seconds(folder: JobFolder, record: JobRecord, leader: Ending) -> int | None:
    """By the times of the script's own files, so that it needs no accounting. Of a requeued job, the last run."""
    if leader.state in (JobState.PENDING, JobState.UNKNOWN, JobState.REQUEUED) and not record.array:
        return None
    tasks = [folder.of_task(index) for index in record.array.indices] if record.array else [folder]
    # Slurm starts an array's tasks in their order.
    starts = [start for task in tasks[:20] if (start := _time_of(task.node))]
    if not starts:
        return None
    if not leader.ended:
        return max(0, round(time.time() - min(starts)))
    # A job that was killed has no exit status, and Slurm's message is the last thing in its log.
    ends = [end for task in tasks if (end := _time_of(task.exit_status) or _time_of(task.stderr))]
    is_known = ends and leader.state not in (JobState.NODE_FAIL, JobState.UNKNOWN)
    return max(0, round(max(ends) - min(starts))) if is_known else None


def _time_of(path: Path) -> float | None:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return None


def _is_settled(folder: JobFolder, tasks: Sequence[Ending]) -> bool:
    """Return whether nothing can still change the result, such as a file that NFS shows late."""
    doubtful = [task for task in tasks if task.provisional and task.state != JobState.COMPLETED]
    if not doubtful:
        return True
    quiet_for = time.time() - max(file.stat().st_mtime for file in os.scandir(folder.path))
    return quiet_for > (_QUIET_IF_UNKNOWN if any(task.is_lost for task in doubtful) else _QUIET)


def statuses(stored_jobs: Sequence[StoredJob], jobs: Jobs, progress: Progress) -> list[JobStatus]:
    """Get the status of each job, with one call to squeue for each cluster."""
    answers = queues.ask_squeue(stored_jobs)
    if answers.failure:
        progress.warn(f"Slurm does not answer, so the state of unfinished jobs is unknown: {answers.failure}")
    judged = zip(stored_jobs, read_jobs(stored_jobs, answers), strict=True)
    return [summarize(folder, record, tasks, jobs) for (folder, record), tasks in judged]


def status_of(stored_job: StoredJob, context: JobContext) -> JobStatus:
    return statuses([stored_job], context.jobs, context.progress)[0]
