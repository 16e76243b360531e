"""Start one command on every node of a job, or as each of its tasks."""

import os
import re
from collections.abc import Sequence

from hpcenv.errors import InputError
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import MAX_TASKS

_STARTS_TASKS = re.compile(r"\b(srun|mpirun|mpiexec|horovodrun|pdsh|ssh|submitit|ray|dask\w*)\b|--hostfile")
_STARTS_PROCESSES = re.compile(r"\btorchrun\b|torch\.distributed\.(run|launch)|\baccelerate[ -]launch")
_MAX_SCRIPT_BYTES = 1 << 20


def task_count(request: Resources) -> int:
    """The least number of tasks that a request gives."""
    tasks = request.options().get("ntasks") or ""
    return int(tasks) if tasks.isdigit() else request.min_nodes * (request.ntasks_per_node or 1)


def distributed_tasks(request: Resources, command: Sequence[str]) -> int:
    """How many copies of the command `--distributed` starts."""
    tasks, text = task_count(request), " ".join(command)
    if os.path.basename(command[0]) in ("srun", "mpirun", "mpiexec"):
        raise InputError(f"--distributed and {command[0]} would both start the tasks", fix="leave out one of them")
    if unknown := [name for name in ("ntasks-per-gpu", "ntasks-per-socket") if name in request.options()]:
        raise InputError(f"--distributed cannot count the tasks of --{unknown[0]}", fix="use --ntasks-per-node")
    if "-" in (request.nodes or ""):
        raise InputError(f"--distributed needs one number of nodes, not {request.nodes}", fix="give one, such as -N 2")
    if tasks > MAX_TASKS:
        raise InputError(f"--distributed starts at most {MAX_TASKS} tasks", fix="use torchrun, with one for each node")
    if tasks > request.min_nodes and (launcher := _STARTS_PROCESSES.search(text)):
        raise InputError(
            f"{launcher[0]} starts the processes on each node itself, and this job has several tasks for each node",
            fix="give only the number of nodes with -N, and each node's CPUs with -c",
        )
    return tasks


def starts_tasks(command: Sequence[str]) -> bool:
    """Whether a command, or a script that it names, may start work on the job's other nodes."""
    texts = [" ".join(command)]
    for word in command:
        if os.path.isfile(word) and os.path.getsize(word) < _MAX_SCRIPT_BYTES and os.access(word, os.R_OK):
            with open(word, errors="replace") as stream:
                texts += [line for line in stream if not line.lstrip().startswith("#")]
    return any(map(_STARTS_TASKS.search, texts))
