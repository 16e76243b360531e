"""The jobs that benchmarks and classifications run in."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcenv.bench import plans
from hpcenv.bench.plans import Plan
from hpcenv.errors import InputError
from hpcenv.launch.allocation import allocate
from hpcenv.launch.nodes import matching_nodes
from hpcenv.launch.submit import submit_job
from hpcenv.launch.wait import wait_for_job
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Confirm
from hpcenv.spec.bench import Device
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import (
    framework_titles,
)
from hpcenv.spec.job import Array, Job, Step
from hpcenv.spec.resources import Resources, megabytes
from hpcenv.spec.roles import Role
from hpcenv.workspace import Workspace


def request_for(
    resources: Resources | None, device: Device | None, usual: Resources, workspace: Workspace, *, here: bool
) -> tuple[Resources, Device]:
    asked = resources or Resources()
    device = device or ("gpu" if asked.gpu_request() else "cpu")
    if here:
        return Resources(
            job_name=asked.job_name or usual.job_name, time=asked.time, cpus_per_task=asked.cpus_per_task
        ), device
    if device == "gpu":
        asked = asked.over(Resources(gres="gpu:1"))
    return workspace.site.apply(asked).over(usual), device


def with_framework(name: str, request: Resources | None, workspace: Workspace, *, needed: bool = True) -> Build:
    build = build_for_job(name, request, workspace, ignore_misfit=False)
    if not build.python or (needed and not build.framework):
        raise InputError(
            f"{name} has no {framework_titles() if build.python else 'Python 3.6 or later'}",
            fix="name another environment; `hpcenv list` shows each one's framework",
        )
    return build


def command_for(build: Build, program: str) -> tuple[str, ...]:
    return ("sh", "-c", f'exec "$0" -B "$HPCENV_JOB_DIR/programs/{program}" "$HPCENV_JOB_DIR"', str(build.python))


def as_array(plan: Plan, builds: Sequence[Build], request: Resources, at_once: int) -> Iterator[tuple[Job, Plan]]:
    steps = tuple(
        Step(
            command=command_for(build, "run_benchmark.py"),
            build=build,
            tasks=tuple(index for index, task in enumerate(plan.tasks) if task.environment == build.name),
        )
        for build in builds
    )
    yield Job(steps=steps, resources=request, array=Array.checked(f"0-{len(plan.tasks) - 1}%{at_once}")), plan


def with_trainers(
    plan: Plan, builds: Sequence[Build], request: Resources, workspace: Workspace
) -> Iterator[tuple[Job, Plan]]:
    """The flags for CPUs, memory and GPUs are each trainer's."""
    gpus, cpus = request.gpu_request(), request.cpus_per_task or 1
    memory = megabytes(request.mem) if request.mem else request.mem_per_cpu and megabytes(request.mem_per_cpu) * cpus
    each = dict.fromkeys(("cpus_per_task", "mem", "mem_per_cpu", "gres", "gpus", "gpus_per_node"))
    for task in plan.tasks:
        build = next(one for one in builds if one.name == task.environment)
        role = Role(
            name="trainer",
            command=command_for(build, "run_benchmark.py"),
            build=build,
            tasks=task.case.trainers,
            cpus=cpus,
            memory_mb=memory or None,
            gpus=int(bool(gpus)),
            gpu_type=gpus and gpus.model,
        )
        roles, (part,) = allocate([role], request.model_copy(update=each), workspace.site)
        yield Job(roles=tuple(roles), resources=part), plan.model_copy(update={"tasks": (task,)})


def on_each_node(request: Resources, confirm: Confirm | None, *, here: bool) -> list[Resources]:
    if here:
        raise InputError("--each-node needs Slurm, and one trainer", fix="leave it out")
    nodes = {node.name: node.kind.partition for node in reversed(matching_nodes(request)) if node.in_service}
    if not nodes:
        raise InputError("none of those nodes is in service", fix="see `sinfo -R`, or name another partition")
    if confirm:
        confirm(f"This submits {len(nodes)} jobs, one to each node: {request}")
    common = {key: value for key, value in request.options().items() if key != "exclude"}
    return [Resources.from_options(common | {"nodelist": name, "partition": nodes[name]}) for name in sorted(nodes)]


def launch(
    job: Job, plan: Plan, script: Path | None, after: Sequence[str], workspace: Workspace, *, here: bool, wait: bool
) -> str:
    if after and here:
        wait_for_job(after[0], workspace)
    elif after:
        job = job.model_copy(
            update={"resources": job.resources.over(Resources(sbatch=(f"--dependency=afterany:{after[0]}",)))}
        )
    if here and job.resources.cpus_per_task:
        job = job.model_copy(update={"variables": {"HPCENV_BENCH_CPUS": str(job.resources.cpus_per_task)}})
    prepare = functools.partial(plans.stage, plan, script)
    return str(submit_job(job, "bench", workspace, here=here, attached=wait, prepare=prepare).job_id)
