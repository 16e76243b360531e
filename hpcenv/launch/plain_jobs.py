"""The user's jobs that hpcenv did not submit. All that is known of them comes from Slurm."""

import contextlib
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from hpcenv.errors import HpcenvError, InputError, ProcessError
from hpcenv.files import read_end
from hpcenv.launch import JobContext, history, lookup, slurm
from hpcenv.launch.history import SlurmJob
from hpcenv.launch.logs import LogFiles, Stream, Tail, Writer
from hpcenv.launch.queues import StoredJob
from hpcenv.launch.slurm import SlurmState
from hpcenv.launch.status import Ending, Evidence, judge, leading_task
from hpcenv.spec.job import Array, JobRecord, JobState
from hpcenv.spec.resources import minutes
from hpcenv.spec.results import JobStatus

_DAYS = 7
_LONGEST_PAUSE = 30.0
# Ids are seldom reused, so a controller that is down must not hold up the logs of a stored job for long.
_REUSE_TIMEOUT = 3.0


def find(job_id: str, context: JobContext, *, only_reads: bool = True) -> list[SlurmJob] | None:
    """Return the job's tasks, or None if the id is to be looked for among hpcenv's own jobs.

    If Slurm has given a stored job's id to a newer job, the id means that one only for a command that `only_reads`.
    """
    number = job_id.partition("_")[0]
    if not (number.isdecimal() and slurm.is_installed()) or context.jobs.remembered(number):
        return None
    stored = lookup.with_id(number, context.jobs)
    cluster = slurm.chosen_clusters()
    if cluster and not slurm.names_one_cluster(cluster):
        return None
    if meant := [job for job in stored if _may_be_meant(job[1])]:
        folder, record = meant[0]
        newer = _newer_job(job_id, record, stored)
        if newer and only_reads:
            context.progress.note(f"this is your newer job {number}; an earlier job with that id is in {folder.path}")
            return newer
        if newer:
            context.progress.warn(
                f"this is the job {number} that hpcenv submitted ({record.name}), and not the newer job of yours "
                f"with that id ({newer[0].name})\nfix: for that one, use Slurm's commands, such as `scancel {job_id}`"
            )
        return None
    try:
        tasks = [task for task in history.look_up(job_id, cluster) if task.is_own]
    except ProcessError as error:
        if stored:
            return None
        raise HpcenvError(f"Slurm does not answer about job {job_id}: {error.message}", fix="try again later") from None
    if not (tasks or stored):
        fix = "`hpcenv jobs --all` lists your jobs; without accounting, Slurm forgets one minutes after its end"
        raise InputError(f"hpcenv did not submit a job {job_id}, and Slurm knows none of yours with that id", fix=fix)
    is_stored = any(task.origin.is_in(folder) for task in tasks for folder, _ in stored)
    return tasks if tasks and not is_stored else None


def _may_be_meant(record: JobRecord) -> bool:
    """Another cluster's job gives way only to --clusters, or if it was submitted there and has ended."""
    if lookup.is_on_chosen_cluster(record):
        return True
    return (slurm.can_reach(record) or record.state is None) and not slurm.clusters_flag()


def _newer_job(job_id: str, record: JobRecord, stored: Sequence[StoredJob]) -> list[SlurmJob]:
    """Return the tasks of the user's job that got the id after `record` had it, unless it is one of `stored`."""
    try:
        with slurm.waiting_at_most(_REUSE_TIMEOUT):
            tasks = [task for task in history.look_up(job_id, slurm.chosen_clusters()) if task.is_own]
    except ProcessError:
        return []
    if record.submitted is None or any(history.is_same_job(*job, tasks) for job in stored):
        return []
    # With neither a log nor a command from Slurm, a requeued job would look like a newer one.
    is_told_apart = any(task.origin.log or task.origin.submit_line for task in tasks)
    is_newer = any(task.submitted > record.submitted.timestamp() for task in tasks)
    return tasks if is_told_apart and is_newer else []


def ending_of(task: SlurmJob, *, reads_log: bool = True) -> Ending:
    exit_code = slurm.parse_exit_code(task.state, task.exit_code)
    state = SlurmState(task.state, node=task.node, exit_code=exit_code, reason=task.reason.removeprefix("None"))
    log = ""
    # Without cgroups, only the log tells a memory kill from any other failure.
    if reads_log and task.state in (JobState.FAILED, JobState.CANCELLED):
        with contextlib.suppress(OSError):
            log = "".join(read_end(path, 1 << 16) for path in task.logs()[:1])
    return judge(Evidence(state, log=log, log_id=task.raw_id or "[0-9]+"))


def status_of(job_id: str, tasks: Sequence[SlurmJob]) -> JobStatus:
    endings = [ending_of(task, reads_log=len(tasks) < 100) for task in tasks]
    leader = leading_task(endings)
    counts: Counter[str] = Counter()
    for task, ending in zip(tasks, endings, strict=True):
        if indices := task.id.partition("_")[2].strip("[]"):
            with contextlib.suppress(InputError):
                counts[str(ending.state)] += len(Array.checked(indices).indices)
    return JobStatus(
        job_id=job_id,
        name=tasks[0].name,
        kind="batch",
        state=leader.state,
        ended=leader.ended,
        exit_code=leader.exit_code,
        reason=leader.queued.reason if leader.queued else "",
        node=leader.node,
        submitted=datetime.fromtimestamp(min(task.submitted for task in tasks), UTC),
        tasks={} if "_" in job_id else dict(counts),
        cluster=slurm.chosen_clusters() or slurm.configured_cluster(),
        elapsed_seconds=_longest_seconds(tasks),
    )


def _longest_seconds(tasks: Sequence[SlurmJob]) -> int | None:
    # `minutes` reads a time of zero as no limit.
    times = [minutes(task.elapsed) for task in tasks if task.node and task.elapsed[:1].isdigit()]
    return max((0 if math.isinf(time_used) else round(time_used * 60) for time_used in times), default=None)


def list_all(own: Sequence[JobStatus], context: JobContext) -> list[JobStatus]:
    """List the jobs in the queue, and those that ended in the last week, without hpcenv's `own`."""
    if not slurm.is_installed():
        return []
    try:
        tasks = history.of_this_user(_DAYS, slurm.chosen_clusters())
    except ProcessError as error:
        context.progress.warn(f"Slurm does not answer, so only hpcenv's jobs are listed: {error.message}")
        return []
    by_id: dict[str, list[SlurmJob]] = defaultdict(list)
    for task in tasks:
        by_id[task.id.replace("+", "_").partition("_")[0]].append(task)
    statuses = [status_of(job_id, parts) for job_id, parts in by_id.items()]
    known = {(job.job_id, job.cluster) for job in own}
    return [job for job in statuses if known.isdisjoint({(job.job_id, job.cluster), (job.job_id, None)})]


def cancel(job_id: str, tasks: Sequence[SlurmJob], context: JobContext) -> JobStatus:
    status = status_of(job_id, tasks)
    if status.ended:
        context.progress.note(f"job {job_id} had ended already")
        return status
    slurm.cancel_on(slurm.chosen_clusters(), job_id)
    deadline = time.monotonic() + 4
    while not status.ended and time.monotonic() < deadline:
        time.sleep(0.3)
        # Accounting lags, and may still call a task pending that has left the queue.
        tasks = [task for task in history.look_up(job_id, slurm.chosen_clusters()) if task.state != JobState.PENDING]
        status = status_of(job_id, tasks) if tasks else status.replace(state=JobState.CANCELLED, ended=True)
    return status


class PlainLogs(LogFiles):
    def __init__(self, job_id: str, tasks: Sequence[SlurmJob], stream: Stream | None) -> None:
        self.job_id, self.tasks, self._stream = job_id, tasks, stream
        self.labels = len(tasks) > 1 or (not tasks[0].id.partition("_")[2].isdecimal() and "_" in tasks[0].id)
        self._tails: dict[str, Tail] = {}

    def existing(self) -> list[Tail]:
        for task in self.tasks:
            paths = task.logs()
            for index, path in enumerate(paths):
                is_errors = len(paths) > 1 and (index == 0 if task.log_names else path.suffix.startswith(".e"))
                stream: Stream = "stderr" if is_errors else "stdout"
                if len(paths) == 1 or self._stream in (None, stream):
                    name = task.id.partition("_")[2] or None
                    self._tails.setdefault(str(path), Tail(name, self._stream or stream, path))
        return [tail for tail in self._tails.values() if os.path.exists(tail.path)]

    def follow(self, output: Writer | None) -> None:
        """Copy the logs as they grow, until the job ends. Slurm is asked less and less often."""
        pause, next_update = 0.5, 0.0
        while not all(task.state.is_final for task in self.tasks):
            if output:
                self.copy_to(output)
            time.sleep(0.2)
            if time.monotonic() > next_update:
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                next_update = time.monotonic() + pause
                tasks = history.look_up(self.job_id, slurm.chosen_clusters())
                if not tasks:
                    return
                self.tasks = tasks
