"""How each task of a job ended, and what Slurm measured when it killed one for its memory."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.files import read_end
from hpcenv.launch import plain_jobs, queues
from hpcenv.launch.history import SlurmJob
from hpcenv.launch.measurements import MemoryKill
from hpcenv.launch.status import Ending, read_jobs
from hpcenv.spec.job import Array, JobFolder

_MEMORY_KILL = r"error: (?:StepId=|Job |Step )(?:{})(?:[.+]\S+)? exceeded memory limit \((\d+) > (\d+)\)"
# Of a larger array, the states are taken from Slurm alone.
_MOST_LOGS = 1000
_LONGEST_LIST = 60


@dataclass(frozen=True)
class ArrayTask:
    index: int
    ending: Ending


def of_stored_array(stored_job: queues.StoredJob) -> list[ArrayTask]:
    """Empty if the job is not an array."""
    folder, record = stored_job
    if not record.array:
        return []
    # The record of a job that has ended only sums up its tasks.
    unsettled = folder, record.replace(state=None)
    (endings,) = read_jobs([unsettled], queues.ask_squeue([unsettled]))
    if record.state and len(record.task_states) == 1:
        endings = [ending if ending.state == record.state else Ending(record.state) for ending in endings]
    return [ArrayTask(index, ending) for index, ending in zip(record.array.indices, endings, strict=True)]


def of_plain_array(slurm_jobs: Sequence[SlurmJob]) -> list[ArrayTask]:
    """Empty if the job is not an array."""
    tasks = []
    for job in slurm_jobs:
        ending = plain_jobs.ending_of(job, reads_log=len(slurm_jobs) < _MOST_LOGS)
        tasks += [ArrayTask(index, ending) for index in indices_of(job)]
    return sorted(tasks, key=lambda task: task.index)


def indices_of(job: SlurmJob) -> list[int]:
    """Slurm lists the tasks that have not started as one job, such as 7_[3-9]."""
    with contextlib.suppress(InputError):
        return Array.checked(job.id.partition("_")[2].strip("[]")).indices
    return []


def named(indices: Sequence[int]) -> str:
    """Such as "task 1" or "tasks 3-5,8"."""
    ranges = []
    for _, pairs in itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]):
        run = [index for _, index in pairs]
        ranges.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    text = ",".join(ranges)
    if len(text) > _LONGEST_LIST:
        text = f"{text[:_LONGEST_LIST].rpartition(',')[0]},... ({len(indices)} in all)"
    return f"task {text}" if len(indices) == 1 else f"tasks {text}"


def memory_kill_of(folder: JobFolder) -> MemoryKill | None:
    """Read the log of one of hpcenv's jobs, or of one task."""
    slurm_id = ""
    with contextlib.suppress(OSError):
        slurm_id = read_end(folder.node).strip().partition(" ")[2]
    return memory_kill_in([folder.stderr], slurm_id)


def memory_kill_in(logs: Iterable[Path], slurm_id: str) -> MemoryKill | None:
    """Find the most that Slurm measured. A kill by the kernel leaves no figure. Other jobs may share the log."""
    pattern = _MEMORY_KILL.format(re.escape(slurm_id) or "[0-9]+")
    kills = []
    for path in logs:
        with contextlib.suppress(OSError):
            last_run = read_end(path, 1 << 16).rpartition("hpcenv: restart ")[2]
            kills += [MemoryKill(int(used), int(limit)) for used, limit in re.findall(pattern, last_run)]
    return max(kills, key=lambda kill: kill.used, default=None)
