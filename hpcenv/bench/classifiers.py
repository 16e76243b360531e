"""The two ends of `classify`: the model and images that go into its job, and the scores that come out."""

import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from PIL import Image, ImageOps

from hpcenv import folders, process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import delete_tree, read_end
from hpcenv.provision import hub
from hpcenv.provision.context import InstallContext
from hpcenv.spec.bench import Classified, Device, Label
from hpcenv.spec.build import Build
from hpcenv.spec.job import JobFolder, JobState, Outcome
from hpcenv.spec.text import read_text
from hpcenv.verify.stage import copy_programs

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
# timm keeps ImageNet's labels in its own package, but this model has them in its config.json.
_MODEL_WITH_LABELS = "microsoft/resnet-50"
Scale = Literal["imagenet", "unit", "signed", "raw"]
Triple = tuple[float, float, float]
# The mean and standard deviation by which pixels from 0 to 1 are normalised.
_SCALES: dict[Scale, tuple[Triple, Triple]] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "unit": ((0, 0, 0), (1, 1, 1)),
    "signed": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "raw": ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
}
_MAX_BYTES = 32 << 20


@dataclass(frozen=True)
class Classifier:
    kind: Literal["resnet", "timm", "transformers", "keras", "saved_model", "torch"]
    """hpcenv runs a `resnet` itself, in any framework."""
    path: Path
    scale: tuple[Triple, Triple]
    size: int = 224
    crop: float = 1.0
    """The share of the shorter side that is kept."""
    labels: tuple[str, ...] = ()
    imagenet: bool = False


def find_classifier(model: str, build: Build, scale: Scale | None, context: InstallContext) -> Classifier:
    """Find or download a model, and check that the build can run it."""
    path = folders.expand(model)
    kind = _saved_kind(path)
    if not path.exists() and (kind or not hub.is_name(model)):
        fix = f"give the path of a model, or its name on Hugging Face, such as {DEFAULT_MODEL}"
        raise InputError(f"there is no {path}", fix=fix)
    if kind:
        framework = "pytorch" if kind == "torch" else "tensorflow"
        if build.framework and build.framework.name != framework:
            message = f"{model} is for {framework}, but {build.name} has {build.framework}"
            raise InputError(message, fix=f"use an environment with {framework}")
        if scale is None:
            scale = "imagenet" if kind == "torch" else "unit"
            context.progress.note(f"assuming that the model was trained with --scale {scale}")
        return Classifier(kind, path, _SCALES[scale])
    classifier = _published(model, context)
    if classifier.kind != "resnet" and classifier.kind not in {package.name for package in build.packages}:
        fix = f"run `hpcenv add NAME {classifier.kind}` on an environment with PyTorch, or use a plain ResNet from timm"
        raise InputError(f"{model} needs {classifier.kind}, which {build.name} does not have", fix=fix)
    _model_file(model, "model.safetensors", context)
    return replace(classifier, scale=_SCALES[scale]) if scale else classifier


def _saved_kind(path: Path) -> Literal["keras", "saved_model", "torch"] | None:
    if path.suffix in (".h5", ".hdf5", ".keras"):
        return "keras"
    if (path / "saved_model.pb").is_file():
        return "saved_model"
    return "torch" if path.suffix in (".pt", ".pt2", ".pth") else None


def _model_file(model: str, name: str, context: InstallContext) -> Path:
    folder = folders.expand(model)
    if not folder.exists():
        return hub.fetch(model, name, context)
    if not (folder / name).is_file():
        fix = "give the folder of a Hugging Face model; a .h5, .keras, .pt or .pt2 file; or a SavedModel"
        raise InputError(f"{folder} has no {name}", fix=fix)
    return folder / name


def _published(model: str, context: InstallContext) -> Classifier:
    """Read the settings of a timm or Transformers model, without downloading its weights."""
    path = _model_file(model, "config.json", context)
    try:
        config = _read_json(path)
        if "pretrained_cfg" in config:
            return _timm(config, path.parent)
        labels = labels_in(path)
        settings = _read_json(_model_file(model, "preprocessor_config.json", context))
        size = settings.get("crop_size") or settings["size"]
        if not isinstance(size, int):
            size = size.get("shortest_edge") or size["height"]
        scale = tuple(settings["image_mean"]), tuple(settings["image_std"])
        return Classifier("transformers", path.parent, scale, int(size), float(settings.get("crop_pct") or 1), labels)
    except (ValueError, LookupError, TypeError, AttributeError):
        fix = f"use a model such as {DEFAULT_MODEL}, or a saved Keras or PyTorch model"
        raise InputError(f"{path} does not describe an image classifier of timm or Transformers", fix=fix) from None


def _timm(config: dict[str, Any], folder: Path) -> Classifier:
    settings = config["pretrained_cfg"]
    is_resnet = re.fullmatch(r"(wide_)?resnet(18|34|50|101|152)(_2)?", config["architecture"])
    return Classifier(
        kind="resnet" if is_resnet and "model_args" not in config else "timm",
        path=folder,
        scale=(tuple(settings["mean"]), tuple(settings["std"])),
        size=int(settings["input_size"][-1]),
        crop=float(settings.get("crop_pct", 1)),
        labels=tuple(config.get("label_names", ())),
        imagenet=config["num_classes"] == 1000,
    )


def _read_json(path: Path) -> Any:
    return json.loads(read_text(path, max_bytes=_MAX_BYTES))


def find_labels(classifier: Classifier, file: str | Path | None, context: InstallContext) -> tuple[str, ...]:
    if file and str(file) != "imagenet":
        return labels_in(folders.expand(file))
    if not file and (classifier.labels or not classifier.imagenet):
        return classifier.labels
    try:
        return labels_in(hub.fetch(_MODEL_WITH_LABELS, "config.json", context))
    except HpcenvError as error:
        context.progress.warn(f"classes are shown by number, unless you give --labels: {error.message}")
        return ()


def labels_in(path: Path) -> tuple[str, ...]:
    """Read one label from each line, or a JSON list, or the `id2label` of a config.json."""
    if path.suffix != ".json":
        return tuple(line.strip() for line in read_text(path, max_bytes=_MAX_BYTES).strip().splitlines())
    try:
        names = _read_json(path)
        if not isinstance(names, list):
            names = names["id2label"]
        if not isinstance(names, list):
            names = [names[str(number)] for number in range(len(names))]
        return tuple(map(str, names))
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} has no list of labels", fix="give a text file with one label on each line") from None


def write_inputs(
    folder: JobFolder, images: Sequence[Path], size: int, classifier: Classifier, build: Build, device: Device, top: int
) -> None:
    # Images are decoded here, so a bad one costs no time in the queue, and the environment needs no decoder.
    with (folder.path / "images.bin").open("wb") as stream:
        stream.writelines(_pixels(path, size, classifier.crop) for path in images)
    copy_programs(folders.NODE_PROGRAMS / "bench", folder.path / "programs")
    model = {"kind": classifier.kind, "path": str(classifier.path), "size": size, "scale": classifier.scale}
    settings = {"top": top, "device": device, "framework": build.framework.name if build.framework else None}
    (folder.path / "plan.json").write_text(json.dumps(model | settings))


def delete_inputs(folder: JobFolder) -> None:
    """Delete the large files; or the folder, if the job was never submitted."""
    (folder.path / "images.bin").unlink(missing_ok=True)
    delete_tree(folder.path / "programs" if folder.script.exists() else folder.path)


def _pixels(path: Path, size: int, crop: float) -> bytes:
    """Return the centre of an image, upright, as `size` rows of `size` RGB pixels."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=("JPEG", "PNG")) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                # Converting would clip 16-bit grey at 255.
                image = image.point(lambda value: value / 256)
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is not a valid JPEG or PNG image of under 170 megapixels"
        raise InputError(f"{path}: {reason}", fix="check the path, or convert the image") from None
    half = min(image.size) * min(crop, 1) / 2
    x, y = image.width / 2, image.height / 2
    return image.resize((size, size), Image.Resampling.BICUBIC, (x - half, y - half, x + half, y + half)).tobytes()


def read_scores(folder: JobFolder, outcome: Outcome, images: Sequence[Path], names: Sequence[str]) -> list[Classified]:
    if outcome.state != JobState.COMPLETED or not (folder.path / "scores.json").exists():
        last_line = process.tail(read_end(folder.stderr), lines=1)[:500]
        fix = f"run `hpcenv explain {outcome.job_id or folder.path}`"
        raise HpcenvError(f"the job ended as {outcome.state}: {last_line}", fix=fix)
    scores = json.loads((folder.path / "scores.json").read_bytes())
    names = names or [f"class {number}" for number in range(scores["classes"])]
    if len(names) != scores["classes"]:
        fix = "give --labels a file with one line for each class, in order"
        raise InputError(f"the model has {scores['classes']} classes, but there are {len(names)} labels", fix=fix)
    classified = []
    for image, best in zip(images, scores["best"], strict=True):
        labels = tuple(Label(label=names[number], probability=probability) for number, probability in best)
        classified.append(Classified(image=image, labels=labels))
    return classified
