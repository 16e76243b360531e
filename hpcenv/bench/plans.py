"""The plan of a benchmark: the tasks that its job runs, as stored in the job's folder."""

import hashlib
import itertools
import secrets
from collections.abc import Sequence
from typing import Any

from hpcenv.bench.datasets import DATA_SETS
from hpcenv.bench.sweeps import Work
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.spec.bench import Case, Stack
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import FRAMEWORKS, framework_titles
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.packages import version_in_detail
from hpcenv.workspace import Workspace

_MAX_TASKS = 1000


class Task(Model):
    case: Case
    environment: str
    framework: str | None
    lock: str
    work: dict[str, Any]
    """What only the node reads."""


class Plan(Model):
    format: FormatVersion = 1
    run: str
    cluster: str | None
    stacks: dict[str, Stack]
    tasks: tuple[Task, ...]


def make_plan(
    builds: Sequence[Build], cases: dict[Case, Work], repeat: int, workspace: Workspace, *, here: bool
) -> Plan:
    """Make a task for each case in each build."""
    if not 0 < len(builds) * len(cases) * repeat <= _MAX_TASKS:
        fix = "change the number of environments, models, batch sizes or repeats"
        raise InputError(f"a benchmark must have 1 to {_MAX_TASKS} runs", fix=fix)
    stacks = {}
    tasks_by_build = []
    for build in builds:
        stack = _stack_of(build, workspace)
        lock = hashlib.sha256(stack.model_dump_json().encode()).hexdigest()[:12]
        stacks[lock] = stack
        on_cpu = not build.gpu and any(other.gpu for other in builds) and any(case.device == "gpu" for case in cases)
        if on_cpu:
            workspace.progress.note(f"{build.name} is built for the CPU, so it runs on the CPU for comparison")
        tasks_by_build.append([_task(build, lock, case, work, on_cpu=on_cpu) for case, work in cases.items()])
    # The builds take turns, so that a busy period affects them all equally.
    tasks = tuple(itertools.chain(*zip(*tasks_by_build, strict=True))) * repeat
    cluster = None if here else slurm.cluster_name()
    return Plan(run=f"r{secrets.token_hex(4)}", cluster=cluster, stacks=stacks, tasks=tasks)


def _stack_of(build: Build, workspace: Workspace) -> Stack:
    spec = workspace.stored_spec(build)
    packages = spec.recipe.pins.packages if spec and spec.recipe.pins else build.packages
    by_name = sorted(packages, key=lambda package: package.name)
    return Stack(
        packages={package.name: version_in_detail(package) for package in by_name},
        modules=build.modules.load if build.modules else (),
        variables=build.variables,
        image=(build.image.digest or build.image.sif_sha256) if build.image else None,
    )


def _task(build: Build, lock: str, case: Case, work: Work, *, on_cpu: bool) -> Task:
    framework = build.framework.name if build.framework else None
    if case.trainers > 1 and not (framework and FRAMEWORKS[framework].has_trainers):
        needed = framework_titles(with_trainers=True)
        raise InputError(f"--trainers needs {needed}, which {build.name} does not have", fix="remove --trainers")
    if "layers" in work and not case.synthetic:
        installed = {package.name.lower() for package in build.packages}
        missing = " ".join(name for name in DATA_SETS[case.data].needs if name not in installed)
        if missing:
            raise InputError(f"{build.name} cannot read {case.data}", fix=f"run `hpcenv add {build.name} {missing}`")
    return Task(
        case=case.model_copy(update={"device": "cpu"}) if on_cpu else case,
        environment=build.name,
        framework=str(build.framework) if build.framework else None,
        lock=lock,
        work=work | {"framework": framework},
    )
