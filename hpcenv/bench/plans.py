"""Turn the flags of `bench run` into a plan: the cases and tasks that its job runs."""

import hashlib
import itertools
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hpcenv import folders
from hpcenv.bench import datasets
from hpcenv.bench.architectures import MODELS
from hpcenv.errors import InputError, suggest
from hpcenv.launch import slurm
from hpcenv.spec.bench import Case, Stack
from hpcenv.spec.build import Build
from hpcenv.spec.document import plain_message
from hpcenv.spec.frameworks import FRAMEWORKS, framework_titles
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.packages import version_in_detail
from hpcenv.verify.data import SUBSET
from hpcenv.workspace import Workspace

_MAX_TASKS = 1000
Work = dict[str, Any]
_ALIASES = {"resnet18": "resnet", "vgg": "vgg16", "vggnet": "vgg16", "dnn": "dense", "cifar-10": "cifar10"}
# Small images are padded to this size for a model that needs it, as LeNet's own were.
_PADDED_SIDE = 32
_BATCHES_WITHOUT_DATA = 20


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
        missing = " ".join(name for name in datasets.DATA_SETS[case.data].needs if name not in installed)
        if missing:
            raise InputError(f"{build.name} cannot read {case.data}", fix=f"run `hpcenv add {build.name} {missing}`")
    return Task(
        case=case.replace(device="cpu") if on_cpu else case,
        environment=build.name,
        framework=str(build.framework) if build.framework else None,
        lock=lock,
        work=work | {"framework": framework},
    )


def checked_script(script: str | Path) -> Path:
    path = folders.expand(script)
    if not (path.is_file() and b"make_step" in path.read_bytes()):
        fix = "write `def make_step(batch_size, device):`, and return a function that runs one step"
        raise InputError(f"{script} is not a Python file that defines make_step", fix=fix)
    return path


def model_cases(
    models: Sequence[str], batch_sizes: Sequence[int], data: str | None, data_dir: str | Path | None, **settings: Any
) -> dict[Case, Work]:
    """Make a case for each model at each batch size. `settings` are fields of `Case`."""
    name = _known_name(data, "data set", datasets.DATA_SETS, "a folder goes in --data-dir") if data else None
    folder = SUBSET.folder if name == "fashion-mnist" else None
    if data_dir:
        name, folder = datasets.locate(folders.expand(data_dir), name)
    cases = {}
    for asked, size in itertools.product(models, batch_sizes):
        model = _known_name(asked, "model", MODELS, "or give your own script with --script")
        case = _case(model=model, batch_size=size, data=name or MODELS[model].data, synthetic=not folder, **settings)
        cases[case] = work_of(case, folder)
    return cases


def script_cases(script: Path, batch_sizes: Sequence[int], **settings: Any) -> dict[Case, Work]:
    # With the hash in the name, results from before an edit are not taken for the same work.
    name = f"{script.stem}@{hashlib.sha256(script.read_bytes()).hexdigest()[:8]}"
    cases = [_case(model=name, batch_size=size, data="its own", synthetic=False, **settings) for size in batch_sizes]
    return {case: {"script": str(script), "folder": str(script.parent)} for case in cases}


def _case(**fields: Any) -> Case:
    if fields["num_batches"] is None and (fields["synthetic"] or fields["data"] not in datasets.DATA_SETS):
        fields["num_batches"] = _BATCHES_WITHOUT_DATA
    try:
        return Case(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {plain_message(problem)}", fix="see `hpcenv bench run --help`") from None


def _known_name(name: str, what: str, known: Collection[str], advice: str) -> str:
    spelling = name.lower().replace("_", "-")
    spelling = _ALIASES.get(spelling, spelling)
    if spelling not in known:
        fix = suggest(name, known, otherwise=f"use one of: {', '.join(known)}; {advice}")
        raise InputError(f"there is no {what} {name!r}", fix=fix)
    return spelling


def work_of(case: Case, folder: Path | None) -> Work:
    model, data = MODELS[case.model], datasets.DATA_SETS[case.data]
    side = data.side or model.crop
    if model.min_side > max(side, _PADDED_SIDE):
        message = f"{case.model} needs images of at least {model.min_side} pixels per side, but {case.data} has {side}"
        raise InputError(message, fix="use --data imagenet or --data flowers")
    shape = data.channels, max(side, model.min_side)
    layers = model.layers(shape, data.classes)
    if case.batch_size == 1 and any(layer["op"] == "norm" and layer["flat"] for layer in layers):
        raise InputError(f"the batch normalisation in {case.model} needs at least two images", fix="use --batch-size 2")
    return {"layers": layers, "shape": shape, "classes": data.classes, "folder": str(folder) if folder else None}
