"""Turn the flags of `bench run` into cases, each with the work that its node does."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hpcenv import folders
from hpcenv.bench import datasets
from hpcenv.bench.architectures import MODELS
from hpcenv.errors import InputError, suggest
from hpcenv.spec.bench import Case
from hpcenv.spec.document import plain_message
from hpcenv.verify.data import SUBSET

Work = dict[str, Any]
_ALIASES = {"resnet18": "resnet", "vgg": "vgg16", "vggnet": "vgg16", "dnn": "dense"}
# Small images are padded to this size for a model that needs it, as LeNet's own were.
_PADDED_SIDE = 32
_BATCHES_WITHOUT_DATA = 20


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
    name = datasets.canonical_name(data) if data else None
    folder = SUBSET.folder if name == "fashion-mnist" else None
    if data_dir:
        name, folder = datasets.locate(folders.expand(data_dir), name)
    cases = {}
    for model, size in itertools.product(map(_model_named, models), batch_sizes):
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


def _model_named(name: str) -> str:
    model = _ALIASES.get(name.lower(), name.lower())
    if model not in MODELS:
        otherwise = f"use one of: {', '.join(MODELS)}; or give your own script with --script"
        raise InputError(f"there is no model {name!r}", fix=suggest(name, MODELS, otherwise=otherwise))
    return model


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
