"""hpcenv bench ..."""

import sys
from typing import Annotated, Any

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import Binds, DeviceChoice, JsonFlag, Local, Site, Yes, environments, slurm_flags
from hpcenv.cli.terminal import confirm, progress
from hpcenv.errors import InputError

app = typer.Typer()

Selectors = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SELECTOR]...", help="A name, run or node; or KEY=VALUE, as model=vgg16, since=2026-01-31."
    ),
]


def _words(given: list[str] | None) -> list[str]:
    return [word.strip() for group in given or () for word in group.split(",") if word.strip()]


def _count(text: str) -> Any:
    return typer.Option(metavar="N", min=1, max=1_000_000, help=text)


@app.command()
@slurm_flags
def run(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="Environments, as in `hpcenv list`.", autocompletion=environments),
    ],
    *,
    resources: "hpcenv.Resources",
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="M,...", help="dense, lenet, alexnet, googlenet, overfeat, resnet, resnet50 or vgg16."),
    ] = None,
    script: Annotated[str | None, typer.Option(metavar="FILE", help="Your own, with make_step().")] = None,
    batch_size: Annotated[list[str] | None, typer.Option(metavar="N,...", help="The default is 32.")] = None,
    num_batches: Annotated[int | None, _count("Timed steps in a pass: 20, or all of a real data set.")] = None,
    warmup: Annotated[int, _count("Steps before those, timed apart.")] = 3,
    data: Annotated[
        str | None,
        typer.Option("--data", "--data-set", metavar="SET", help="mnist, cifar10, flowers, imagenet or fashion-mnist."),
    ] = None,
    data_dir: Annotated[str | None, typer.Option(metavar="DIR", help="The real set, in place of random input.")] = None,
    passes: Annotated[int, typer.Option("--passes", "--num-passes", metavar="N", min=1, help="Over the data.")] = 1,
    learning_rate: Annotated[float, typer.Option(metavar="RATE", help="Adam's.")] = 0.001,
    device: DeviceChoice = None,
    data_format: Annotated[str | None, typer.Option(metavar="NCHW|NHWC", help="If not the framework's own.")] = None,
    threads: Annotated[int | None, _count("Keep to this many cores.")] = None,
    trainers: Annotated[int, _count("Train in this many tasks, by all-reduce: Paddle and PyTorch.")] = 1,
    repeat: Annotated[int, _count("Runs of each, for `bench compare`.")] = 1,
    at_once: Annotated[int, _count("Runs at a time. Those that share a node slow each other.")] = 1,
    each_node: Annotated[
        bool, typer.Option("--each-node", help="On every node that suits, to find slow ones.")
    ] = False,
    yes: Yes = False,
    wait: Annotated[bool, typer.Option(help="Or collect the results later, with `bench list`.")] = True,
    local: Local = False,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Time models in environments, as one job array, and keep the results."""
    if wrong := [size for size in _words(batch_size) if not (size.isascii() and size.isdigit() and len(size) < 10)]:
        raise InputError(f"--batch-size {wrong[0]} is not a number of images", fix="write it as 32 or 32,64,128")
    what: dict[str, Any] = {"models": _words(model), "script": script, "data": data, "data_dir": data_dir}
    what |= {"batch_sizes": [*map(int, _words(batch_size))] or [32], "num_batches": num_batches, "warmup": warmup}
    what |= {"passes": passes, "learning_rate": learning_rate, "data_format": data_format and data_format.upper()}
    how: dict[str, Any] = {"device": device, "threads": threads, "trainers": trainers, "repeat": repeat}
    how |= {"at_once": at_once, "each_node": each_node, "confirm": None if yes else confirm, "wait": wait}
    how |= {"resources": resources, "local": local, "binds": binds or (), "site": site, "progress": progress}
    result = hpcenv.run_benchmark(_words(names), **what | how)
    views.show(result, views.bench.run, as_json=as_json)
    raise typer.Exit(0 if result.ok else 1)


@app.command("list")
def list_results(
    selectors: Selectors = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="As model=M.")] = None,
    last: Annotated[int | None, _count("Only the newest.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """List results, oldest first."""
    terms = [*(selectors or ()), *([f"model={model.replace(',', '|')}"] if model else ())]
    found = hpcenv.list_benchmarks(*terms, last=last, site=site, progress=progress)
    if as_csv and not as_json:
        sys.stdout.write(hpcenv.benchmarks_as_csv(found))
    else:
        views.show(found, views.bench.listing, as_json=as_json)


@app.command()
def compare(
    baseline: Annotated[
        str | None, typer.Argument(metavar="[BASELINE]", help="A selector, as for `bench list`.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Argument(metavar="[CANDIDATE]", help="With none, the last two runs.")
    ] = None,
    tolerance: Annotated[float, typer.Option(metavar="PERCENT", min=0, max=99, help="Less is no change.")] = 10,
    strict: Annotated[bool, typer.Option("--fail-on-regression", help="Exit with 1 if there is one.")] = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Give ratios of throughput with their confidence intervals, and say what differs between the two."""
    found = hpcenv.compare_benchmarks(baseline, candidate, tolerance=tolerance / 100, site=site, progress=progress)
    views.show(found, views.bench.comparison, as_json=as_json)
    raise typer.Exit(int(strict and found.regression))


@app.command()
def report(
    selectors: Selectors = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE")] = "benchmarks.html",
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw results on one HTML page that needs no network."""
    page = hpcenv.report_benchmarks(output, *selectors or (), site=site, progress=progress)
    views.show(page, lambda _: iter([f"Wrote {page.file}, with {page.results} results."]), as_json=as_json)


@app.command()
def export(
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE|DIR", help="Results there are kept.")],
    selectors: Selectors = None,
    identify: Annotated[bool, typer.Option("--identify", help="Keep the names of users and hosts, and paths.")] = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Add results to a file or a shared folder. Nothing is uploaded."""
    done = hpcenv.export_benchmarks(output, *selectors or (), identify=identify, site=site, progress=progress)
    views.show(done, views.bench.pooled, as_json=as_json)


@app.command("import")
def import_results(
    sources: Annotated[list[str], typer.Argument(metavar="FILE|DIR...", help="What `bench export` wrote.")],
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Add other people's results to yours, each once."""
    views.show(hpcenv.import_benchmarks(*sources, site=site, progress=progress), views.bench.pooled, as_json=as_json)
