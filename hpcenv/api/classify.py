"""`classify`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpcenv import folders, process
from hpcenv.bench import classifiers, jobs, pictures, plans
from hpcenv.bench.classifiers import Classifier, Scale
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import delete_tree, read_end
from hpcenv.launch.job import run_job
from hpcenv.launch.submit import runs_here
from hpcenv.progress import Progress
from hpcenv.provision import hub
from hpcenv.spec.bench import Classification, Classified, Device, Label
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, JobFolder, Outcome, Step
from hpcenv.spec.resources import Resources
from hpcenv.workspace import SiteChoice, Workspace

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
# timm keeps ImageNet's labels in its own package, and this model has them in its settings.
_WITH_LABELS = "microsoft/resnet-50"
_USUAL = Resources(job_name="hpcenv-classify", time="20", cpus_per_task=2, mem="4G")
_MOST_IMAGES = 10_000


def classify(
    name: str,
    images: Sequence[str | Path],
    *,
    model: str | Path = DEFAULT_MODEL,
    labels: str | Path | None = None,
    top: int = 5,
    size: int | None = None,
    scale: Scale | None = None,
    device: Device | None = None,
    resources: Resources | None = None,
    binds: Sequence[str] = (),
    local: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Classification:
    """The likeliest labels of JPEG and PNG files, from a job. `model` is a name on the hub, or a path."""
    workspace = Workspace(site, progress)
    here = runs_here(workspace, local=local)
    request, device = jobs.request_for(resources, device, _USUAL, workspace, here=here)
    build = jobs.with_framework(name, None if here else request, workspace)
    paths = [*map(folders.expand, [images] if isinstance(images, str) else images)]
    if not 0 < len(paths) <= _MOST_IMAGES:
        raise InputError(f"classify takes 1 to {_MOST_IMAGES:,} images", fix="give fewer at a time")
    found = _classifier(str(model), build, scale, workspace)
    found = replace(found, size=size or found.size, labels=_labels(found, labels, workspace))
    folder = workspace.jobs.new_folder("classify")
    try:
        with (folder.path / "images.bin").open("wb") as stream:
            stream.writelines(pictures.pixels(path, found.size, found.crop) for path in paths)
        plans.copy_programs(folder)
        plan = {key: getattr(found, key) for key in ("kind", "size", "scale")} | {"path": str(found.path), "top": top}
        plan |= {"device": device, "framework": build.framework and build.framework.name}
        (folder.path / "plan.json").write_text(json.dumps(plan))
        job = Job(
            steps=(Step(command=jobs.command_for(build, "run_classifier.py"), build=build),),
            resources=request,
            binds=(*workspace.binds(binds, [build]), str(found.path)),
            folder=folder,
        )
        outcome = run_job(job, workspace, here=here, watch=str)
    finally:
        (folder.path / "images.bin").unlink(missing_ok=True)
        delete_tree(folder.path / "programs" if folder.script.exists() else folder.path)
    classified = tuple(
        Classified(image=path, labels=one) for path, one in zip(paths, _read(folder, outcome, found), strict=True)
    )
    about = {"job_id": outcome.job_id, "node": outcome.node}
    return Classification(name=name, model=str(model), device=device, images=classified, **about)


def _classifier(model: str, build: Build, scale: Scale | None, workspace: Workspace) -> Classifier:
    path = folders.expand(model)

    def file_of(name: str) -> Path:
        if not path.exists():
            return hub.fetch(model, name, workspace.context)
        if not (path / name).is_file():
            fix = "give a model's folder from the hub; a .h5, .keras, .pt or .pt2 file; or a SavedModel"
            raise InputError(f"{path} has no {name}", fix=fix)
        return path / name

    if not path.exists() and (classifiers.own(path) or not hub.is_name(model)):
        raise InputError(f"there is no {path}", fix=f"give a model's path, or its name on the hub, as {DEFAULT_MODEL}")
    found = classifiers.own(path) or classifiers.published(file_of)
    if found.framework and build.framework and found.framework != build.framework.name:
        raise InputError(
            f"{model} is for {found.framework}, and {build.name} has {build.framework}", fix="name another environment"
        )
    if found.kind in ("timm", "transformers") and found.kind not in {one.name for one in build.packages}:
        raise InputError(
            f"{model} needs {found.kind}, which {build.name} lacks",
            fix=f"in one with PyTorch, run `hpcenv add NAME {found.kind}`; timm's plain ResNets need nothing",
        )
    if not found.framework:
        file_of("model.safetensors")
    elif scale is None:
        guess = next(name for name, values in classifiers.SCALES.items() if values == found.scale)
        workspace.progress.note(f"taking it that the model was trained with --scale {guess}")
    return replace(found, scale=classifiers.SCALES[scale]) if scale else found


def _labels(found: Classifier, file: str | Path | None, workspace: Workspace) -> tuple[str, ...]:
    if file and str(file) != "imagenet":
        return classifiers.labels_in(folders.expand(file))
    if not file and (found.labels or not found.imagenet):
        return found.labels
    try:
        return classifiers.labels_in(hub.fetch(_WITH_LABELS, "config.json", workspace.context))
    except HpcenvError as error:
        workspace.progress.warn(f"classes are shown by number, unless --labels names them: {error.message}")
        return ()


def _read(folder: JobFolder, outcome: Outcome, found: Classifier) -> list[tuple[Label, ...]]:
    if outcome.state != "COMPLETED" or not (folder.path / "scores.json").exists():
        said = process.tail(read_end(folder.stderr), lines=1)[:500]
        raise HpcenvError(
            f"the job ended as {outcome.state}: {said}", fix=f"see `hpcenv explain {outcome.job_id or folder.path}`"
        )
    scores = json.loads((folder.path / "scores.json").read_bytes())
    if found.labels and len(found.labels) != scores["classes"]:
        fix = "give --labels a line for each class, in order"
        raise InputError(
            f"the model has {scores['classes']} classes, and there are {len(found.labels)} labels", fix=fix
        )
    return [
        tuple(Label(label=found.labels[n] if found.labels else f"class {n}", probability=p) for n, p in best)
        for best in scores["best"]
    ]
