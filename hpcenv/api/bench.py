"""`bench run`."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcenv.bench import comparison, datasets, plans, sweeps
from hpcenv.bench.history import collect, load_history
from hpcenv.bench.jobs import as_array, launch, on_each_node, request_for, with_framework, with_trainers
from hpcenv.bench.plans import Plan, Task
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.launch.submit import runs_here
from hpcenv.launch.wait import wait_for_job
from hpcenv.progress import Confirm, Progress
from hpcenv.spec.bench import BenchRun, Case, DataFormat, Device
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import (
    FRAMEWORKS,
    framework_titles,
)
from hpcenv.spec.resources import Resources
from hpcenv.verify.data import SUBSET
from hpcenv.workspace import SiteChoice, Workspace

_USUAL = Resources(job_name="hpcenv-bench", time="1:00:00", cpus_per_task=4, mem="8G")
_MOST_CASES = 1000


def run_benchmark(
    names: Sequence[str],
    *,
    models: Sequence[str] = (),
    script: str | Path | None = None,
    batch_sizes: Sequence[int] = (32,),
    data: str | None = None,
    data_dir: str | Path | None = None,
    num_batches: int | None = None,
    warmup: int = 3,
    passes: int = 1,
    learning_rate: float = 0.001,
    device: Device | None = None,
    data_format: DataFormat | None = None,
    threads: int | None = None,
    trainers: int = 1,
    repeat: int = 1,
    at_once: int = 1,
    each_node: bool = False,
    confirm: Confirm | None = None,
    resources: Resources | None = None,
    binds: Sequence[str] = (),
    local: bool = False,
    wait: bool = True,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> BenchRun:
    """Time every model at every batch size in every environment, as one job array, and keep the results.

    A run that fails or runs out of memory does not raise: see each result's `status`.
    """
    workspace = Workspace(site, progress)
    here = runs_here(workspace, local=local)
    usual = _USUAL.model_copy(update={"cpus_per_task": threads or _USUAL.cpus_per_task})
    request, device = request_for(resources, device, usual, workspace, here=here)
    own = sweeps.checked_script(script)
    cores = request.cpus_per_task or len(os.sched_getaffinity(0))
    for wrong, why in (
        (own and trainers > 1, "a script runs as one trainer"),
        (own and not models and (data or data_dir or data_format), "a script has its own data"),
        (trainers == 1 and (request.nodes or "1") != "1", "-N needs --trainers; --each-node tries every node"),
        ((threads or 0) > cores, f"--threads {threads} is more than the {cores} CPUs that it would have"),
    ):
        if wrong:
            raise InputError(why, fix="leave that flag out")
    builds = [
        with_framework(name, None if here else request, workspace, needed=bool(models or not own))
        for name in dict.fromkeys([names] if isinstance(names, str) else names)
    ]
    settings = {"num_batches": num_batches, "warmup": warmup, "passes": passes, "learning_rate": learning_rate}
    settings |= {"threads": threads, "trainers": trainers, "at_once": at_once}
    works = sweeps.works(
        models,
        own,
        batch_sizes,
        data,
        data_dir,
        settings | {"data_format": data_format, "device": device},
        SUBSET.folder,
    )
    if not 0 < len(builds) * len(works) * repeat <= _MOST_CASES:
        raise InputError(
            f"a sweep has 1 to {_MOST_CASES} runs", fix="name environments, models and batch sizes to suit"
        )
    stacks, tasks = {}, list[list[Task]]()
    for build in builds:
        order = workspace.stored_spec(build)
        lock, stack = plans.stack_of(
            build, order.recipe.pins.packages if order and order.recipe.pins else build.packages
        )
        stacks[lock] = stack
        tasks.append([*_tasks(build, lock, works, workspace, mixed=any(one.gpu for one in builds))])
    # Environments take turns, so that a busy moment weighs on all alike.
    turns = tuple(itertools.chain(*zip(*tasks, strict=True))) * repeat
    plan = Plan(
        run=f"r{secrets.token_hex(4)}", cluster=None if here else slurm.cluster_name(), stacks=stacks, tasks=turns
    )
    seen = {work.get("folder") for _, work in works} - {None}
    mounts = (*workspace.binds(binds, builds), *sorted(map(str, seen)))
    requests = on_each_node(request, confirm, here=here or trainers > 1) if each_node else [request]
    jobs = [
        pair
        for one in requests
        for pair in (
            with_trainers(plan, builds, one, workspace) if trainers > 1 else as_array(plan, builds, one, at_once)
        )
    ]
    job_ids: list[str] = []
    for job, part in jobs:
        # Distributed runs go one after another, as an array's tasks do.
        after = job_ids[-1:] if trainers > 1 else []
        made = launch(job.model_copy(update={"binds": mounts}), part, own, after, workspace, here=here, wait=wait)
        job_ids.append(made)
    if not wait:
        return BenchRun(ok=True, run=plan.run, job_ids=tuple(job_ids), results=(), waited=False)
    return _concluded(plan.run, job_ids, sum(len(part.tasks) for _, part in jobs), workspace)


def _tasks(
    build: Build, lock: str, works: Sequence[tuple[Case, dict[str, Any]]], workspace: Workspace, *, mixed: bool
) -> Iterator[Task]:
    framework, first = build.framework and build.framework.name, works[0][0]
    if first.trainers > 1 and not (framework and FRAMEWORKS[framework].has_trainers):
        raise InputError(
            f"--trainers needs {framework_titles(with_trainers=True)}, which {build.name} lacks", fix="leave it out"
        )
    on_cpu = first.device == "gpu" and mixed and not build.gpu
    if on_cpu:
        workspace.progress.note(f"{build.name} is built for the CPU, so it runs there, for comparison")
    present = {package.name.lower() for package in build.packages}
    for case, work in works:
        needs = datasets.DATA_SETS[case.data].needs if "layers" in work and not case.synthetic else ()
        if lacking := " ".join(name for name in needs if name not in present):
            raise InputError(f"{build.name} cannot read {case.data}", fix=f"run `hpcenv add {build.name} {lacking}`")
        yield Task(
            case=case.model_copy(update={"device": "cpu"}) if on_cpu else case,
            environment=build.name,
            framework=build.framework and str(build.framework),
            lock=lock,
            work=work | {"framework": framework},
        )


def _concluded(run: str, job_ids: Sequence[str], expected: int, workspace: Workspace) -> BenchRun:
    try:
        for job_id in job_ids:
            wait_for_job(job_id, workspace)
        while collect(workspace, quiet=True).intersection(job_ids):
            time.sleep(1)
    except KeyboardInterrupt:
        workspace.progress.note("`hpcenv bench list` collects the results of jobs that have ended")
        raise
    results = [one for one in load_history(workspace).results if one.run == run]
    if len(results) < expected:
        workspace.progress.warn(f"{expected - len(results)} of {expected} runs were cancelled or never began")
    for node, share in comparison.slow_nodes(results).items():
        workspace.progress.warn(f"{node} is slow: it reaches {share:.0%} of what nodes like it do")
    states = {one.status for one in results}
    ok = len(results) == expected and "ok" in states and "failed" not in states
    return BenchRun(ok=ok, run=run, job_ids=tuple(job_ids), results=tuple(results))
