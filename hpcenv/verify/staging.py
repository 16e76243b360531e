"""Put in a job's folder all that the node needs, and say what it is to run."""

import importlib.util
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcenv import folders
from hpcenv.cuda.stacks import stack_for
from hpcenv.spec.build import Build
from hpcenv.spec.job import Step
from hpcenv.verify.data import FILES, Lesson

_VARIABLES = {
    # Or TensorFlow may call a cloud's metadata address, and hang on a node with no network.
    "NO_GCE_CHECK": "true",
    # From Ampere on, float32 products are rounded to 10 bits unless this forbids it.
    "NVIDIA_TF32_OVERRIDE": "0",
    # A user's own setting would hide the lines that say why a GPU was passed over.
    "TF_CPP_MIN_LOG_LEVEL": "0",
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


def copy_programs(stage: Stage) -> None:
    """Copies, so that a queued job survives an upgrade of hpcenv."""
    stage.programs.mkdir()
    nvml = importlib.util.find_spec("pynvml")
    assert nvml is not None
    assert nvml.origin is not None
    for path in [*folders.NODE_PROGRAMS.glob("[!_]*.*"), Path(nvml.origin)]:
        shutil.copyfile(path, stage.programs / path.name)


def copy_data(stage: Stage, lesson: Lesson) -> None:
    stage.data.mkdir()
    for name in FILES:
        shutil.copyfile(lesson.folder / name, stage.data / name)


def survey_step(stage: Stage) -> Step:
    return Step(command=("bash", str(stage.programs / "survey.sh"), str(stage.root)))


def libraries_of(build: Build) -> tuple[str, ...]:
    """The CUDA libraries that a build's framework must be able to open, where they are known."""
    stack = stack_for(build.framework)
    return stack.libraries if stack and build.gpu else ()


def write_plan(stage: Stage, build: Build, *, gpu: bool, lesson: Lesson | None) -> list[dict[str, Any]]:
    """Plan the probes of one build. With no lesson, they stop at the import and the libraries."""
    probes: list[dict[str, Any]] = []

    def add(name: str, module: str, timeout: int, *needs: str, optional: bool = False) -> None:
        entry = {"name": name, "function": f"{module}:{name}", "timeout": timeout}
        probes.append(entry | {"needs": needs, "optional": optional})

    if gpu:
        add("nvml", "probe_driver", 90, optional=True)
        add("cuda_init", "probe_driver", 90)
    if build.framework and build.python:
        module = f"probe_{build.framework.name}"
        # A first import from a busy shared file system can take minutes.
        add("framework", module, 600)
        if libraries_of(build):
            add("libraries", module, 300, "framework")
        if lesson:
            needs = ["framework", "cuda_init"] if gpu else ["framework"]
            add("compute", module, 300, *needs)
            add("training", module, lesson.minutes * 60, *needs)
    folder = stage.facts_of(build)
    options: dict[str, Any] = {"gpu": gpu, "libraries": libraries_of(build), "scratch": str(folder)}
    if lesson:
        options |= {"data": str(stage.data), "epochs": lesson.epochs, "batch_size": lesson.batch_size}
    # Where Slurm does not fence GPUs off, a job that asked for none would take another user's.
    variables = _VARIABLES if gpu else _VARIABLES | {"CUDA_VISIBLE_DEVICES": ""}
    folder.mkdir()
    plan = {"variables": variables, "options": options, "probes": probes}
    (folder / "plan.json").write_text(json.dumps(plan, indent=1))
    return probes


def probe_steps(stage: Stage, build: Build) -> list[Step]:
    """The steps that carry out a build's plan. The first leaves the file `entered` if it gets into the build."""
    folder = stage.facts_of(build)
    runner = (str(stage.programs / "run_probes.py"), str(folder))
    log = folder / "step.log"
    if build.python:
        return [Step(command=(build.python, *runner, "--entered"), build=build, log=log)]
    # With no Python in the build, the node's own checks the driver, if it has one.
    on_node = 'if python3 -c "x: int" 2>/dev/null; then python3 "$@"; fi'
    return [
        Step(command=("sh", "-c", ': >"$0"', str(folder / "entered")), build=build, log=log),
        Step(command=("sh", "-c", on_node, "sh", *runner), log=folder / "node.log"),
    ]
