"""Judge the state of a job, and how it ended."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv.errors import InputError, ProcessError
from hpcenv.launch import slurm
from hpcenv.launch.context import JobContext
from hpcenv.launch.slurm import SlurmState
from hpcenv.progress import Progress
from hpcenv.spec.job import JobFolder, JobRecord, JobState
from hpcenv.spec.results import JobStatus
from hpcenv.store import owner
from hpcenv.store.jobs import Jobs

Entry = tuple[JobFolder, JobRecord]


def find_job(job_id: str, workspace: JobContext) -> Entry:
    found = workspace.jobs.find(str(job_id).strip())
    if found is None:
        raise InputError(f"hpcenv did not submit a job {job_id}", fix="`hpcenv jobs` lists those that it did")
    return found


def status_of(entry: Entry, workspace: JobContext) -> JobStatus:
    return statuses([entry], workspace.jobs, workspace.progress)[0]


# slurmstepd writes these in the job's standard error, as hpcenv's own local runner does.
_KILLED = r"\*\*\* JOB (?:{}) ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Z ]+[A-Z]))?"
_MEMORY = r"slurmstepd(?=.*\b(?:{})\b).*(oom.kill|[Ee]xceeded .*memory limit)"
_CAUSES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "JOB REQUEUE": "REQUEUED"}


@dataclass(frozen=True)
class Ending:
    state: str
    """UNKNOWN if the files do not show one."""
    exit_code: int | None
    node: str | None


def end_of(path: Path, most: int = 1 << 16) -> str:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        stream.seek(max(0, os.fstat(stream.fileno()).st_size - most))
        return stream.read().decode(errors="replace")
    return ""


def read_ending(folder: JobFolder) -> Ending:
    written, verdict = end_of(folder.exit_status).strip(), end_of(folder.verdict).strip()
    status = int(written) if written.isdigit() else None
    node, job_id = (*end_of(folder.node).split(), None, None)[:2]
    # A job may print another's log, and what came before a restart is about an earlier run.
    own = f"{re.escape(job_id or '') or '[0-9]+'}|{re.escape(folder.path.name)}"
    log = end_of(folder.stderr).rpartition("hpcenv: restart ")[2]
    killed = re.search(_KILLED.format(own), log)
    if re.search(_MEMORY.format(own), log) and (status != 0 or killed):
        return Ending("OUT_OF_MEMORY", status, node)
    if killed:
        return Ending(_CAUSES.get(killed[1], "CANCELLED"), status, node)
    return Ending(verdict or {None: "UNKNOWN", 0: "COMPLETED"}.get(status, "FAILED"), status, node)


# Of an array's states, the first that any task has is the whole job's.
_PRECEDENCE = ("RUNNING", "PENDING", "OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL", "FAILED", "CANCELLED")
# NFS may show a file that another host wrote up to a minute late.
_FILE_PATIENCE = 90
# A command line has room for this many ids.
_MOST_IDS = 10_000


@dataclass(frozen=True)
class _Task:
    state: str
    ended: bool
    exit_code: int | None = None
    node: str | None = None
    reason: str = ""
    certain: bool = True


def statuses(entries: Sequence[Entry], jobs: Jobs, progress: Progress) -> list[JobStatus]:
    """How a job ended is saved in its record, and never asked again."""
    open_ones = [record for _, record in entries if record.state is None and record.on_slurm]
    queue: dict[str, SlurmState] | None = None
    if open_ones and slurm.is_installed():
        try:
            queue = slurm.own_queue()
        except ProcessError as error:
            progress.warn(f"Slurm does not answer, so jobs that had not ended are unknown: {error.message}")
    tasks = {folder.path: _tasks(folder, record, queue) for folder, record in entries if record.state is None}
    doubtful = [
        str(record.job_id)
        for folder, record in entries
        if record.on_slurm and any(task.ended and not task.certain for task in tasks.get(folder.path, ()))
    ][:_MOST_IDS]
    if doubtful and queue is not None and (accounted := slurm.accounted_states(doubtful)):
        # Accounting lags, and may still call pending what has left the queue.
        known, wanted = {key: one for key, one in accounted.items() if one.ended} | queue, set(doubtful)
        tasks |= {one.path: _tasks(one, record, known) for one, record in entries if record.job_id in wanted}
    return [_status(folder, record, tasks.get(folder.path), jobs) for folder, record in entries]


def _tasks(folder: JobFolder, record: JobRecord, queue: dict[str, SlurmState] | None) -> list[_Task]:
    with contextlib.suppress(OSError):
        # Listing the folder makes NFS drop its memory that a file was not there.
        os.listdir(folder.path)
    indices: Sequence[int | None] = record.array.indices if record.array else [None]
    keys = {index: f"{record.job_id}{'' if index is None else f'_{index}'}" for index in indices}
    queue = None if slurm.is_elsewhere(record) else queue
    if not record.on_slurm:
        alive = owner.may_be_alive(record.owner)
        return [_local(folder.of_task(index), alive=alive) for index in keys]
    return [
        _on_slurm(folder.of_task(index), queue.get(key) if queue else None, asked=queue is not None)
        for index, key in keys.items()
    ]


def _local(folder: JobFolder, *, alive: bool) -> _Task:
    own = read_ending(folder)
    if own.state != "UNKNOWN":
        return _Task(own.state, True, own.exit_code, own.node)
    if alive:
        return _Task("RUNNING" if own.node else "PENDING", False, node=own.node)
    return _Task("NODE_FAIL" if own.node else "CANCELLED", True, node=own.node)


def _on_slurm(folder: JobFolder, known: SlurmState | None, *, asked: bool) -> _Task:
    if known and not known.ended:
        return _Task(known.state, False, node=known.node or None, reason=known.reason)
    own = read_ending(folder)
    node = own.node or (known.node or None if known else None)
    if known:
        # With no cgroups, Slurm calls a job that ran out of memory failed. Nor does it know of unfinished work.
        finer = own.state == "OUT_OF_MEMORY" or (own.state, known.state) in (
            ("TIMEOUT", "COMPLETED"),
            ("TIMEOUT", "FAILED"),
        )
        code = 0 if known.state == "COMPLETED" else own.exit_code
        late = known.state == "FAILED" and code is None and own.state == "UNKNOWN"
        return _Task(own.state if finer else known.state, True, code, node, certain=not late)
    if own.state not in ("UNKNOWN", "REQUEUED"):
        return _Task(own.state, True, own.exit_code, node)
    if not asked:
        return _Task("UNKNOWN", False, node=node)
    # A script that began and left no last word went down with its node. One that never began was taken from the queue.
    return _Task("NODE_FAIL" if own.node and own.state == "UNKNOWN" else "CANCELLED", True, node=node, certain=False)


def _status(folder: JobFolder, record: JobRecord, tasks: list[_Task] | None, jobs: Jobs) -> JobStatus:
    if tasks is None:
        first, counts = _Task(str(record.state), True, record.exit_code, record.node), record.task_states
    else:
        order = {state: place for place, state in enumerate(_PRECEDENCE)} | {"COMPLETED": 99}
        first = min(tasks, key=lambda task: (task.ended, order.get(task.state, 50)))
        counts = dict(Counter(task.state for task in tasks)) if record.array else {}
        if first.ended and (all(task.certain for task in tasks) or _is_quiet(folder)):
            ended = {
                "state": JobState(first.state),
                "exit_code": first.exit_code,
                "node": first.node,
                "task_states": counts,
            }
            with contextlib.suppress(OSError):
                jobs.save(folder, record.model_copy(update=ended), durable=False)
    return JobStatus(
        job_id=record.job_id,
        name=record.name,
        kind=record.kind,
        state=first.state,
        ended=first.ended,
        exit_code=first.exit_code,
        reason=first.reason,
        node=first.node,
        submitted=record.submitted,
        environments=tuple(build.rpartition("-")[0] for build in record.builds),
        folder=folder.path,
        tasks=counts,
    )


def _is_quiet(folder: JobFolder) -> bool:
    """A guess is kept only once no file can still be on its way, and no other cluster can still be running the job."""
    return time.time() - max(entry.stat().st_mtime for entry in os.scandir(folder.path)) > _FILE_PATIENCE
