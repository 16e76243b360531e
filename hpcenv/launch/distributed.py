"""Start one command on every node of a job, or as each of its tasks."""

import os
import re
import shlex
from collections.abc import Sequence

from hpcenv.errors import InputError
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import MAX_TASKS

_STARTS_TASKS = re.compile(r"\b(srun|mpirun|mpiexec|horovodrun|pdsh|ssh|submitit|ray|dask\w*)\b|--hostfile")
_STARTS_PROCESSES = re.compile(r"\btorchrun\b|torch\.distributed\.(run|launch)|\baccelerate[ -]launch")
_MAX_SCRIPT_BYTES = 1 << 20
_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"\w+=.*")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|0\.0\.0\.0|\[?::1\]?)(:\d+)?")
# These run the rest of their words as a command.
_WRAPPERS = ("env", "exec", "time", "nohup", "nice", "stdbuf")
_SET_UP_COMMANDS = ("cd", "export", "source", ".", "set")
# torchrun's options that take no value, and those that say how its nodes meet.
_SWITCHES = ("standalone", "m", "module", "no-python", "run-path", "use-env", "virtual-local-rank")
_RENDEZVOUS_OPTIONS = ("nnodes", "node-rank", "master-addr", "rdzv-backend", "rdzv-endpoint")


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
    _check_rendezvous(_torchrun_options(command), tasks)
    return tasks


def _check_rendezvous(options: dict[str, str], nodes: int) -> None:
    """Refuse options that replace the job's PET_* variables with values by which the nodes can never meet."""
    backend = options.get("rdzv-backend", "static")
    is_static = backend == "static" and "standalone" not in options
    if nodes > 1 and "standalone" in options:
        raise InputError(f"torchrun's --standalone is for one node, and the job has {nodes}", fix="remove --standalone")
    if count := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", options.get("nnodes", "")):
        most = int(count[2] or count[1])
        # The static backend waits for the largest number of a range.
        least = most if is_static else int(count[1])
        if not least <= nodes <= most:
            message = f"torchrun has --nnodes {count[0]}, and the job has {nodes} node{'s' * (nodes > 1)}"
            raise InputError(message, fix="remove --nnodes; -N sets the number of nodes")
    rank = options.get("node-rank", "")
    if is_static and rank.isdecimal() and (nodes > 1 or int(rank) > 0):
        message = f"every node's torchrun would have --node_rank {rank}, so it would wait for the other ranks"
        raise InputError(message, fix="remove --node_rank; each node gets its own")
    if nodes == 1:
        return
    endpoint = options.get("rdzv-endpoint", "")
    flag, address = "--rdzv_endpoint", endpoint
    if is_static and not endpoint:
        flag, address = "--master_addr", options.get("master-addr", "")
    if _LOOPBACK.fullmatch(address):
        message = f"torchrun has {flag} {address}, so each node would look for the others on itself"
        flags = flag if is_static else f"{flag} and --rdzv_backend"
        raise InputError(message, fix=f"remove {flags}; each node gets the address of the first")
    if backend == "c10d" and "rdzv-endpoint" not in options:
        message = "torchrun has --rdzv_backend c10d and no endpoint, so each node would look for the others on itself"
        raise InputError(message, fix="remove --rdzv_backend; each node gets the address of the first")


def _torchrun_options(command: Sequence[str]) -> dict[str, str]:
    """The options of the torchrun that a command starts. Those after the script's name are the script's own."""
    options = {}
    words = iter(_torchrun_arguments(command))
    for word in words:
        if word == "--" or not word.startswith("-"):
            break
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        if not word.startswith("--"):
            # The value of a short option may be attached, as in -r3.
            name, equals = name[:1], equals or name[1:]
        elif len(matches := [full for full in (*_SWITCHES, *_RENDEZVOUS_OPTIONS) if full.startswith(name)]) == 1:
            name = matches[0]
        options[name] = value if equals or name in _SWITCHES else next(words, "")
    return options


def _torchrun_arguments(command: Sequence[str]) -> Sequence[str]:
    """The words after torchrun. Empty unless the command is sure to start it."""
    if not command:
        return []
    name, words = os.path.basename(command[0]), list(command[1:])
    if _ASSIGNMENT.fullmatch(command[0]) or name in _WRAPPERS or command[0].startswith("-"):
        return _torchrun_arguments(words)
    if name in ("bash", "sh") and len(words) > 1 and re.fullmatch(r"-[a-z]*c", words[0]):
        return _torchrun_arguments(_first_command(words[1], words[3:]))
    if _PYTHON.fullmatch(name):
        while words and re.fullmatch(r"-[BEIOPsu]+", words[0]):
            words.pop(0)
        is_torchrun = words[:2] in (["-m", "torch.distributed.run"], ["-m", "torch.distributed.launch"])
        return words[2:] if is_torchrun else []
    return words if name == "torchrun" else []


def _first_command(script: str, arguments: Sequence[str]) -> list[str]:
    """The first command of `bash -c` that does more than set up. A later one may run on only some of the nodes."""
    if "PET_" in script:
        return []
    for line in re.split(r"&&|[;\n]", script):
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            return []
        if words and words[0] not in _SET_UP_COMMANDS:
            return [*words[:-1], *arguments] if words[-1] == "$@" else words
    return []


def starts_tasks(command: Sequence[str]) -> bool:
    """Whether a command, or a script that it names, may start work on the job's other nodes."""
    texts = [" ".join(command)]
    for word in command:
        if os.path.isfile(word) and os.path.getsize(word) < _MAX_SCRIPT_BYTES and os.access(word, os.R_OK):
            with open(word, errors="replace") as stream:
                texts += [line for line in stream if not line.lstrip().startswith("#")]
    return any(map(_STARTS_TASKS.search, texts))
