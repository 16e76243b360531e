"""The files of a `classify` job: the images that go in, and the scores that come out."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageOps

from hpcenv import folders, process
from hpcenv.bench.classifiers import Classifier
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import delete_tree, read_end
from hpcenv.spec.bench import Classified, Device, Label
from hpcenv.spec.build import Build
from hpcenv.spec.job import JobFolder, JobState, Outcome
from hpcenv.verify.stage import copy_programs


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
