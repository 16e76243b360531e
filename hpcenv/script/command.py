"""Check the one command of `submit NAME -- COMMAND`, as if it were a script of one line."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.launch.distributed import starts_tasks, task_count
from hpcenv.script.checker import Checker
from hpcenv.script.directives import Header
from hpcenv.script.environment import activation_for_checks
from hpcenv.script.launch_checks import FIRST_NODE
from hpcenv.script.launchers import PACKAGES, PYTHON
from hpcenv.script.request import Request
from hpcenv.script.setup_tracer import Limits
from hpcenv.script.source import Script, quoted, read_script
from hpcenv.script.state import failed, warned
from hpcenv.script.trace import SHELLS
from hpcenv.spec.build import Build
from hpcenv.spec.report import ScriptCheck
from hpcenv.spec.resources import Resources
from hpcenv.workspace import Workspace


def command_checks(
    command: Sequence[str],
    build: Build,
    resources: Resources,
    binds: Sequence[str],
    workspace: Workspace,
    *,
    tasks: int = 0,
) -> list[ScriptCheck]:
    """Return only the problems. Packages are looked for but not imported, since `create` has imported them.

    `tasks` is how many copies `--distributed` starts.
    """
    checks = _program_checks(command, build, resources, binds, workspace, tasks)
    if tasks or task_count(resources) == 1 or starts_tasks(command):
        return [*checks, *_gpus_of_each_task(command, build, resources, tasks)]
    what = f"{resources.min_nodes} nodes" if resources.min_nodes > 1 else f"{task_count(resources)} tasks"
    detail = f"the job has {what}, but the command starts only once, on the first node, so the rest are idle"
    idle = warned("launch", None, detail, "cancel it, and add --distributed; or ask for one node and one task")
    return [idle, *(check for check in checks if check.id != "launch")]


def _gpus_of_each_task(command: Sequence[str], build: Build, resources: Resources, tasks: int) -> list[ScriptCheck]:
    gpus = Request.of(Header([[]]), resources).shape.visible_gpus or 0
    is_plain = PYTHON.fullmatch(os.path.basename(command[0])) and "torch.distributed" not in " ".join(command)
    is_torch = build.framework and build.framework.name == "pytorch"
    if not (tasks == resources.min_nodes and gpus > 1 and is_plain and is_torch):
        return []
    detail = f"each node runs one process and has {gpus} GPUs, and PyTorch usually needs a process for each GPU"
    return [warned("gpus", None, detail, f"start it with torchrun, or add --ntasks-per-node {gpus}")]


def _program_checks(
    command: Sequence[str], build: Build, resources: Resources, binds: Sequence[str], workspace: Workspace, tasks: int
) -> list[ScriptCheck]:
    names = [os.path.basename(word) for word in command]
    if lost := _lost_directives(command, build, resources):
        return [lost]
    if names[0] in SHELLS or not any(PYTHON.fullmatch(name) or name in PACKAGES for name in names):
        return []
    line = quoted(list(command))
    text = f"#!/bin/bash\n{_as_distributed(line, tasks) if tasks else line}\n"
    script = Script(Path(resources.job_name or build.name), b"", text, Header([[]]))
    with activation_for_checks(build, binds) as activation:
        checker = Checker(script, Request.of(script.header, resources), workspace, (), build, activation)
        checks = checker.check_body(Limits(), imports=False)
    problems = [check for check in checks if check.status in ("warn", "fail")]
    return [check.replace(line=None) for check in dict.fromkeys(problems)]


def _as_distributed(line: str, tasks: int) -> str:
    """A script that does what `--distributed` does, as far as the checks can tell."""
    shared = f"MASTER_ADDR={FIRST_NODE} PET_MASTER_ADDR={FIRST_NODE} PET_NNODES={tasks} WORLD_SIZE={tasks}"
    own = "RANK=$SLURM_PROCID PET_NODE_RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID"
    own += " PET_NPROC_PER_NODE=${SLURM_GPUS_ON_NODE:-1}"
    return f"export {shared}\n{quoted(['srun', 'bash', '-c', f'export {own}; {line}'])}"


def _lost_directives(command: Sequence[str], build: Build, resources: Resources) -> ScriptCheck | None:
    is_shell = os.path.basename(command[0]) in (*SHELLS, "source")
    operands = [word for word in command[1:] if not word.startswith("-")] if is_shell else [command[0]]
    if not operands or "-c" in command[1:2] or not (is_shell or "/" in command[0]):
        return None
    if is_shell and not build.image and not os.path.exists(operands[0]):
        return failed("program", None, f"there is no file {operands[0]}", "correct the path")
    with contextlib.suppress(InputError, OSError):
        script = read_script(Path(operands[0])) if os.path.isfile(operands[0]) else None
        given = resources.options()
        lost = [one for one in script.header.components[0] if one.name not in given] if script else []
        if lost:
            detail = (
                f"Slurm does not read the #SBATCH lines of {operands[0]}, so the job lacks {' '.join(map(str, lost))}"
            )
            fix = f"cancel it, and run `hpcenv submit {operands[0]} --env {build.name}`"
            return warned(f"directive:{','.join(one.name for one in lost)}", None, detail, fix)
    return None
