"""The subcommands of `hpcenv bench`, and `hpcenv classify`."""

import sys
from typing import Annotated, Literal, cast

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.options import argument, flag, name_argument, option, site_and_progress
from hpcenv.cli.terminal import confirm
from hpcenv.errors import InputError

_SELECTOR_HELP = "An environment, run or node, or KEY=VALUE, such as model=vgg16 or since=2026-01-31."
Selectors = Annotated[list[str] | None, argument("[SELECTOR...]", _SELECTOR_HELP)]
_MODELS = "Models: dense, lenet, alexnet, googlenet, overfeat, resnet, resnet50 or vgg16 (the default)."
_DATA_SETS = "fashion-mnist, or random images with the shape of mnist, cifar10, flowers or imagenet."
_SCALES = "The range of pixel values: imagenet (normalised), unit (0 to 1), signed (-1 to 1) or raw (0 to 255)."
_TRAINING = "What to train"


def _count(text: str, group: str = "") -> object:
    return option("N", text, min=1, max=1_000_000, group=group)


def _split_commas(values: list[str] | None) -> list[str]:
    items = ",".join(values or ()).split(",")
    return [item.strip() for item in items if item.strip()]


def _parse_batch_size(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"--batch-size {text} is not a number of images", fix="write it as 32 or 32,64,128")
    return int(text)


def run(
    names: Annotated[list[str], name_argument("NAME...", "Environments, from `hpcenv list`.")],
    resources: "hpcenv.Resources",
    model: Annotated[list[str] | None, option("NAME,...", _MODELS, group=_TRAINING)] = None,
    script: Annotated[str | None, option("FILE", "Your own Python file, with make_step().", group=_TRAINING)] = None,
    batch_size: Annotated[list[str] | None, option("N,...", "Batch sizes. Default: 32.", group=_TRAINING)] = None,
    num_batches: Annotated[int | None, _count("Steps in a pass. Default: 20, or all real data.", _TRAINING)] = None,
    warmup: Annotated[int, _count("Warm-up steps, which are timed separately.", _TRAINING)] = 3,
    data: Annotated[str | None, option("NAME", _DATA_SETS, "--data", "--data-set", group=_TRAINING)] = None,
    data_dir: Annotated[str | None, option("DIR", "Read a real data set from this folder.", group=_TRAINING)] = None,
    passes: Annotated[int, option("N", "Passes (epochs).", "--passes", "--num-passes", min=1, group=_TRAINING)] = 1,
    learning_rate: Annotated[float, option("RATE", "The learning rate.", group=_TRAINING)] = 0.001,
    data_format: Annotated[str | None, option("NCHW|NHWC", "The order of the image axes.", group=_TRAINING)] = None,
    device: options.Device = None,
    threads: Annotated[int | None, _count("Use only N CPU cores.")] = None,
    trainers: Annotated[int, _count("Train in N parallel tasks (Paddle and PyTorch only).")] = 1,
    repeat: Annotated[int, _count("Measure N times, for `hpcenv bench compare`.")] = 1,
    at_once: Annotated[int, _count("Run N at a time. Runs on the same node slow each other down.")] = 1,
    each_node: Annotated[bool, flag("--each-node", "Run on each matching node, to find slow nodes.")] = False,
    yes: options.Yes = False,
    wait: Annotated[bool, flag("--wait/--no-wait", "Wait for the results (the default), or return at once.")] = True,
    local: options.Local = False,
    binds: options.Binds = None,
) -> int:
    """Measure training speed in a job, and save the results."""
    batch_sizes = [_parse_batch_size(text) for text in _split_commas(batch_size)] or [32]
    # run_benchmark rejects any other text.
    axes = cast('Literal["NCHW", "NHWC"] | None', data_format and data_format.upper())
    result = hpcenv.run_benchmark(
        _split_commas(names), models=_split_commas(model), script=script, data=data, data_dir=data_dir,
        batch_sizes=batch_sizes, num_batches=num_batches, warmup=warmup, passes=passes, learning_rate=learning_rate,
        data_format=axes, device=device, threads=threads, trainers=trainers, repeat=repeat, at_once=at_once,
        each_node=each_node, confirm=None if yes else confirm, wait=wait, local=local,
        resources=resources, binds=binds or (), **site_and_progress(),
    )  # fmt: skip
    views.show(result, views.bench.run)
    return 0 if result.ok else 1


def list_(
    selectors: Selectors = None,
    model: Annotated[str | None, option("NAME,...", "Show only these models.")] = None,
    last: Annotated[int | None, _count("Show only the newest N results.")] = None,
    as_csv: Annotated[bool, flag("--csv", "Print the results as CSV.")] = False,
) -> None:
    """List the saved results, oldest first."""
    terms = list(selectors or ())
    if model:
        terms.append(f"model={model.replace(',', '|')}")
    listing = hpcenv.list_benchmarks(*terms, last=last, **site_and_progress())
    if as_csv and not options.wants_json():
        sys.stdout.write(hpcenv.benchmarks_as_csv(listing))
    else:
        views.show(listing, views.bench.listing)


def compare(
    baseline: Annotated[str | None, argument("[BASELINE]", f"The old results. {_SELECTOR_HELP}")] = None,
    candidate: Annotated[str | None, argument("[CANDIDATE]", "The new results. Default: from the last run.")] = None,
    tolerance: Annotated[float, option("PERCENT", "Ignore differences below this percentage.", min=0, max=99)] = 10,
    strict: Annotated[bool, flag("--fail-on-regression", "Exit with status 1 if CANDIDATE is slower.")] = False,
) -> int:
    """Compare the speed and settings of two sets of results."""
    result = hpcenv.compare_benchmarks(baseline, candidate, tolerance=tolerance / 100, **site_and_progress())
    views.show(result, views.bench.comparison)
    return 1 if strict and result.regression else 0


def report(
    selectors: Selectors = None,
    output: Annotated[str, option("FILE", "The file to write.", "--output", "-o")] = "benchmarks.html",
) -> None:
    """Write an HTML page with charts. It works offline."""
    page = hpcenv.report_benchmarks(output, *selectors or (), **site_and_progress())
    views.show(page, views.bench.report)


def export(
    output: Annotated[str, option("FILE|DIR", "Where to add the results. Nothing is replaced.", "--output", "-o")],
    selectors: Selectors = None,
    identify: Annotated[bool, flag("--identify", "Include user names, host names and paths.")] = False,
) -> None:
    """Copy results to a file or folder. Nothing is uploaded."""
    result = hpcenv.export_benchmarks(output, *selectors or (), identify=identify, **site_and_progress())
    views.show(result, views.bench.added)


def import_(
    sources: Annotated[list[str], argument("FILE|DIR...", "Files or folders from `hpcenv bench export`.")],
) -> None:
    """Add exported results to yours. Duplicates are skipped."""
    views.show(hpcenv.import_benchmarks(*sources, **site_and_progress()), views.bench.added)


def classify(
    name: options.Name,
    images: Annotated[list[str], argument("IMAGE...", "JPEG or PNG files.")],
    resources: "hpcenv.Resources",
    model: Annotated[str, option("NAME|PATH", "A Hugging Face model, or your saved model.")] = "timm/resnet18.a1_in1k",
    labels: Annotated[str | None, option("FILE|imagenet", "The class names, one on each line.")] = None,
    top: Annotated[int, option("N", "Show the N most likely labels.", min=1)] = 5,
    size: Annotated[int | None, option("PIXELS", "The model's input size, if it is not 224.", min=1, max=2048)] = None,
    scale: Annotated[Literal["imagenet", "unit", "signed", "raw"] | None, option("NAME", _SCALES)] = None,
    device: options.Device = None,
    local: options.Local = False,
    binds: options.Binds = None,
) -> None:
    """Label images with a pretrained model, in a job."""
    result = hpcenv.classify(
        name, images, model=model, labels=labels, top=top, size=size, scale=scale, device=device, local=local,
        resources=resources, binds=binds or (), **site_and_progress(),
    )  # fmt: skip
    views.show(result, views.bench.classification)
