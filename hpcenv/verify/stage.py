"""Put in a job's folder all that the node needs, and say what it is to run."""

import importlib.util
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcenv import folders
from hpcenv.cuda import needs
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import (
    FRAMEWORKS,
)
from hpcenv.spec.job import Job, Step
from hpcenv.verify.data import FILES, TrainingConfig

_VARIABLES = {
    # Or TensorFlow may call a cloud's metadata address, and hang on a node with no network.
    "NO_GCE_CHECK": "true",
    # From Ampere on, float32 products are rounded to 10 bits unless this forbids it.
    "NVIDIA_TF32_OVERRIDE": "0",
    # A user's own setting would hide the lines that say why a GPU was passed over.
    "TF_CPP_MIN_LOG_LEVEL": "0",
    # NCCL names its transport only in its log.
    "NCCL_DEBUG": "INFO",
    # Or JAX takes most of the GPU's memory as it starts.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


@dataclass(frozen=True)
class Stage:
    root: Path

    @property
    def programs(self) -> Path:
        return self.root / "node"

    @property
    def data(self) -> Path:
        return self.root / "data"

    def facts_of(self, build: Build) -> Path:
        return self.root / build.id


def stage_of(job: Job) -> Stage:
    assert job.folder is not None
    return Stage(job.folder.path)


def copy_programs(stage: Stage) -> None:
    """Copies, so that a queued job survives an upgrade of hpcenv."""
    stage.programs.mkdir()
    nvml = importlib.util.find_spec("pynvml")
    assert nvml is not None
    assert nvml.origin is not None
    for path in [*folders.NODE_PROGRAMS.glob("[!_]*.*"), Path(nvml.origin)]:
        shutil.copyfile(path, stage.programs / path.name)


def copy_data(stage: Stage, training: TrainingConfig) -> None:
    stage.data.mkdir()
    for name in FILES:
        shutil.copyfile(training.folder / name, stage.data / name)


def survey_step(stage: Stage) -> Step:
    return Step(command=("bash", str(stage.programs / "survey.sh"), str(stage.root)))


def copied_survey_step(stage: Stage) -> Step:
    """The survey alone, which needs only bash."""
    stage.programs.mkdir()
    shutil.copyfile(folders.NODE_PROGRAMS / "survey.sh", stage.programs / "survey.sh")
    return survey_step(stage)


def libraries_of(build: Build) -> tuple[str, ...]:
    """The CUDA libraries that a build's framework must be able to open, where they are known."""
    stack = needs.of_build(build).stack
    return tuple(stack.libraries) if stack and build.gpu else ()


def has_all_reduce(build: Build) -> bool:
    return not (build.framework and FRAMEWORKS[build.framework.name].needs_process_per_gpu)


def write_plan(stage: Stage, build: Build, *, gpus: int, training: TrainingConfig | None) -> None:
    """Plan the probes of one build. With no training, they stop at the import and the libraries."""
    probes: list[dict[str, Any]] = []
    gpu = gpus > 0

    def add(name: str, module: str, timeout: int, *after: str, optional: bool = False) -> None:
        entry = {"name": name, "function": f"{module}:{name}", "timeout": timeout}
        probes.append(entry | {"needs": after, "optional": optional})

    if build.origin == "visited" and build.python:
        add("leaks", "probe_python", 120)
    if gpu:
        add("nvml", "probe_driver", 90, optional=True)
        add("cuda_init", "probe_driver", 90)
    if build.framework and build.python:
        module = f"probe_{build.framework.name}"
        # A first import from a busy shared file system can take minutes.
        add("framework", module, 600)
        if build.gpu:
            add("libraries", module, 300, "framework")
        if training:
            ready = ["framework", "cuda_init"] if gpu else ["framework"]
            add("compute", module, 300, *ready)
            add("training", module, training.minutes * 60, *ready)
            if gpus > 1 and has_all_reduce(build):
                add("all_reduce", module, 180, *ready, "compute")
    folder = stage.facts_of(build)
    options: dict[str, Any] = {"gpu": gpu, "libraries": libraries_of(build), "scratch": str(folder)}
    if training:
        options |= {"data": str(stage.data), "epochs": training.epochs, "batch_size": training.batch_size}
    # Where Slurm does not fence GPUs off, a job that asked for none would take another user's.
    variables = _VARIABLES if gpu else _VARIABLES | {"CUDA_VISIBLE_DEVICES": ""}
    if build.origin != "built":
        variables = variables | {"PYTHONDONTWRITEBYTECODE": "1"}
    folder.mkdir()
    plan = {"variables": variables, "options": options, "probes": probes}
    (folder / "plan.json").write_text(json.dumps(plan, indent=1))


def probe_steps(stage: Stage, build: Build) -> list[Step]:
    """The steps that carry out a build's plan. The first leaves the file `entered` if it gets into the build."""
    folder = stage.facts_of(build)
    runner = (str(stage.programs / "run_probes.py"), str(folder))
    log = folder / "step.log"
    if build.python:
        return [Step(command=(build.python, "-B", *runner, "--entered"), build=build, log=log)]
    # With no Python in the build, the node's own checks the driver, if it has one.
    on_node = 'if python3 -c "x: int" 2>/dev/null; then python3 "$@"; fi'
    return [
        Step(command=("sh", "-c", ': >"$0"', str(folder / "entered")), build=build, log=log),
        Step(command=("sh", "-c", on_node, "sh", *runner), log=folder / "node.log"),
    ]
