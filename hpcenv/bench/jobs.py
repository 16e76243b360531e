"""The jobs that benchmarks and classifications run in."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv import folders
from hpcenv.bench.plans import Plan, Task
from hpcenv.errors import InputError
from hpcenv.launch.allocation import allocate
from hpcenv.launch.submit import submit_job
from hpcenv.launch.time_limits import with_defaults
from hpcenv.launch.wait import wait_for_job
from hpcenv.planner.fit import build_for_job
from hpcenv.spec.bench import Device
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import FRAMEWORKS
from hpcenv.spec.job import Array, Job, JobFolder, Step
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import Role
from hpcenv.store import files
from hpcenv.verify.stage import copy_programs
from hpcenv.workspace import Workspace


def request_and_device(
    resources: Resources | None, device: Device | None, defaults: Resources, workspace: Workspace, *, here: bool
) -> tuple[Resources, Device]:
    asked = resources or Resources()
    if device is None:
        device = "gpu" if asked.gpu_request() else "cpu"
    if here:
        name = asked.job_name or defaults.job_name
        return Resources(job_name=name, time=asked.time, cpus_per_task=asked.cpus_per_task), device
    site = workspace.site
    return with_defaults(site.apply(asked, gpu=device == "gpu"), site.allowed(defaults)), device


def runnable_build(name: str, request: Resources | None, workspace: Workspace, *, needs_framework: bool) -> Build:
    build = build_for_job(name, request, workspace, ignore_misfit=False)
    if not build.python or (needs_framework and not build.framework):
        missing = " or ".join(row.title for row in FRAMEWORKS.values()) if build.python else "Python 3.6 or later"
        raise InputError(f"{name} has no {missing}", fix="use another environment; see `hpcenv list`")
    return build


def command_for(build: Build, program: str) -> tuple[str, ...]:
    return ("sh", "-c", f'exec "$0" -B "$HPCENV_JOB_DIR/programs/{program}" "$HPCENV_JOB_DIR"', str(build.python))


@dataclass(frozen=True)
class Benchmark:
    plan: Plan
    builds: dict[str, Build]
    script: Path | None
    binds: tuple[str, ...]
    workspace: Workspace
    here: bool
    wait: bool

    def submit_array(self, request: Resources, at_once: int) -> str:
        steps = []
        for name, build in self.builds.items():
            indexes = tuple(index for index, task in enumerate(self.plan.tasks) if task.environment == name)
            steps.append(Step(command=command_for(build, "run_benchmark.py"), build=build, tasks=indexes))
        array = Array.checked(f"0-{len(self.plan.tasks) - 1}%{at_once}")
        return self._submit(Job(steps=tuple(steps), resources=request, array=array), self.plan.tasks)

    def submit_distributed(self, request: Resources) -> list[str]:
        """Submit a job for each task. They run one after another, as the tasks of an array do."""
        job_ids: list[str] = []
        # The flags for CPUs, memory and GPUs describe each trainer, not the job.
        per_trainer = dict.fromkeys(("cpus_per_task", "mem", "mem_per_cpu", "gres", "gpus", "gpus_per_node"))
        shared = request.model_copy(update=per_trainer)
        # hpcenv's defaults are already left out of the request, so what is still there was asked for.
        site = self.workspace.site.allowing(request)
        for task in self.plan.tasks:
            role = _trainer_role(self.builds[task.environment], task.case.trainers, request, task.case.device)
            roles, (resources,) = allocate([role], shared, site, on_slurm=not self.here)
            if job_ids and self.here:
                wait_for_job(job_ids[-1], self.workspace, output=None)
            elif job_ids:
                resources = resources.over(Resources(sbatch=(f"--dependency=afterany:{job_ids[-1]}",)))
            job_ids.append(self._submit(Job(roles=tuple(roles), resources=resources), [task]))
        return job_ids

    def _submit(self, job: Job, tasks: Sequence[Task]) -> str:
        def prepare(folder: JobFolder) -> None:
            copy_programs(folders.NODE_PROGRAMS / "bench", folder.path / "programs")
            if self.script:
                shutil.copyfile(self.script, folder.path / "hpcenv_script.py")
            plan = self.plan.replace(tasks=tuple(tasks))
            files.write_atomically(folder.path / "plan.json", plan.model_dump_json())

        data_folders = sorted({task.work["folder"] for task in tasks} - {None})
        cpus = job.resources.cpus_per_task
        variables = {"HPCENV_BENCH_CPUS": str(cpus)} if self.here and cpus else {}
        job = job.replace(binds=(*self.binds, *data_folders), variables=variables)
        return str(submit_job(job, "bench", self.workspace, here=self.here, attached=self.wait, prepare=prepare).job_id)


def _trainer_role(build: Build, trainers: int, request: Resources, device: Device | None) -> Role:
    gpus = request.gpu_request()
    cpus = request.cpus_per_task or 1
    memory = request.task_memory_mb()
    return Role(
        name="trainer",
        command=command_for(build, "run_benchmark.py"),
        build=build,
        tasks=trainers,
        cpus=cpus,
        memory_mb=memory,
        gpus=1 if gpus or device == "gpu" else 0,
        gpu_type=gpus.model if gpus else None,
    )
