"""Benchmarks and image labels, as text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

import hpcenv
from hpcenv.cli.views.output import Lines, minute, optional, table

_MAX_PACKAGES = 15
_SPEED_HEADING = ("ENVIRONMENT", "MODEL", "DATA", "BATCH", "IMAGES/S")


def _speed(value: float | None) -> str | None:
    if value is None:
        return None
    if value >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _speed_cells(result: hpcenv.BenchResult) -> tuple[object, ...]:
    speed = result.status.replace("_", " ")
    if result.status == "ok":
        speed = f"{_speed(result.images_per_second)}{optional(' ±{:.0%}', result.spread)}"
    batch = f"{result.trainers} x {result.batch_size}" if result.trainers > 1 else result.batch_size
    return result.environment, result.model, result.data_label, batch, speed


def _hardware(result: hpcenv.BenchResult) -> str:
    text = f"{result.node or '-'}, {result.gpu or result.device.upper()}"
    if result.device == "cpu" and result.threads:
        text += ", 1 thread" if result.threads == 1 else f", {result.threads} threads"
    return text


def _mean_milliseconds(seconds: Sequence[float]) -> str | None:
    return f"{1000 * sum(seconds) / len(seconds):,.1f}" if seconds else None


def run(bench: hpcenv.BenchRun) -> Lines:
    if not bench.waited:
        yield f"Run {bench.run} is job {', '.join(bench.job_ids)}. After it ends, run: hpcenv bench list {bench.run}"
        return
    rows = []
    for result in bench.results:
        times = (_mean_milliseconds(result.forward_seconds), _mean_milliseconds(result.step_seconds))
        rows.append((*_speed_cells(result), *times, result.host_memory_mb, result.gpu_memory_mb, _hardware(result)))
    yield from table(rows, (*_SPEED_HEADING, "FORWARD_MS", "STEP_MS", "HOST_MB", "GPU_MB", "HARDWARE"))
    for result in bench.results:
        case = f"{result.environment}, {result.model}, batch {result.batch_size}"
        for number, epoch in enumerate(result.accuracies, 1):
            accuracy = f"train accuracy {epoch.train_accuracy:.3f}, test accuracy {epoch.test_accuracy:.3f}"
            yield f"{case}, pass {number}: {accuracy}"
        if result.status != "ok":
            style = "bold red" if result.status == "failed" else "bold yellow"
            yield Text.assemble((f"{case}: ", style), result.detail)
    if failed := [result.job_id for result in bench.results if result.status == "failed"]:
        yield f"To see why it failed, run: hpcenv explain {failed[0]}"
    yield Text(f"Saved as run {bench.run}. One step is forward, backward and the weight update.", style="dim")


def listing(saved: hpcenv.BenchListing) -> Lines:
    if not saved.results:
        yield "No result matches. A selector looks like 'model=dense|lenet,batch_size=32'. See also `hpcenv bench run`."
        return
    rows = [(result.run, minute(result.created), *_speed_cells(result), _hardware(result)) for result in saved.results]
    yield from table(rows, ("RUN", "DATE", *_SPEED_HEADING, "HARDWARE"))


def comparison(result: hpcenv.Comparison) -> Lines:
    yield Text(f"{result.candidate} compared with {result.baseline}, in images per second", style="bold")
    rows = []
    for case in result.ratios:
        speeds = (_speed(case.baseline), _speed(case.candidate))
        ratio = case.ratio and f"{case.ratio:.2f}"
        interval = case.low and f"{case.low:.2f} to {case.high:.2f}"
        runs = f"{case.runs[0]} and {case.runs[1]}"
        rows.append((case.model, case.data, case.batch_size, *speeds, ratio, interval, runs, case.verdict))
    heading = ("MODEL", "DATA", "BATCH", "BASELINE", "CANDIDATE", "RATIO", "95% INTERVAL", "RUNS", "RESULT")
    yield from table(rows, heading)
    yield ""
    packages = [item for item in result.differences if item.what.startswith("package ")]
    settings = [item for item in result.differences if item not in packages]
    # A changed version says more than an added or removed package.
    packages.sort(key=lambda item: not (item.baseline and item.candidate))
    if differences := [(item.what, item.baseline, item.candidate) for item in settings + packages[:_MAX_PACKAGES]]:
        yield from table(differences, ("WHAT DIFFERS", "BASELINE", "CANDIDATE"))
    else:
        yield "The packages, the hardware and the settings are the same."
    if len(packages) > _MAX_PACKAGES:
        yield f"and {len(packages) - _MAX_PACKAGES} more packages; add --json to see all"
    yield from (Text(f"note: {note}", style="dim") for note in result.notes)
    if result.regression:
        yield Text(f"Regression: more than {result.tolerance:.0%} slower, or it no longer runs.", style="bold red")


def report(page: hpcenv.BenchPage) -> Lines:
    yield f"Wrote {page.file}, with {page.results} results."


def added(result: hpcenv.Pooled) -> Lines:
    yield f"Added {result.added} results{optional(' to {}', result.file)}; {result.known} were there already."


def classification(result: hpcenv.Classification) -> Lines:
    for image in result.images:
        yield Text(str(image.image), style="bold")
        yield from (f"  {label.probability:6.1%}  {label.label}" for label in image.labels)
    job = optional(", in job {}", result.job_id)
    yield Text(f"{result.model}, on the {result.device.upper()} of {result.node}{job}", style="dim")
