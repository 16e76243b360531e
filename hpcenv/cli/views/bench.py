"""Benchmarks and classifications, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.text import Lines, table

if TYPE_CHECKING:
    from hpcenv.spec.bench import BenchListing, BenchResult, BenchRun, Classification, Comparison, Pooled

_MOST_PACKAGES = 15
_WORK = ("ENVIRONMENT", "MODEL", "DATA", "BATCH", "IMAGES/S")


def _speed(value: float | None) -> str | None:
    return None if value is None else f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


def _work(one: BenchResult) -> list[object]:
    speed = f"{_speed(one.images_per_second)}{f' ±{one.spread:.0%}' if one.spread else ''}"
    batch = f"{one.trainers} x {one.batch_size}" if one.trainers > 1 else one.batch_size
    return [
        one.environment,
        one.model,
        one.data_label,
        batch,
        speed if one.status == "ok" else one.status.replace("_", " "),
    ]


def _where(one: BenchResult) -> str:
    threads = f", {one.threads} thread{'s' * (one.threads != 1)}" if one.device == "cpu" and one.threads else ""
    return f"{one.node or '-'}, {one.gpu or one.device.upper()}{threads}"


def _milliseconds(times: Sequence[float]) -> str | None:
    return f"{1000 * sum(times) / len(times):,.1f}" if times else None


def run(done: BenchRun) -> Lines:
    if not done.waited:
        yield f"Run {done.run} is job {', '.join(done.job_ids)}. Once it has ended: hpcenv bench list {done.run}"
        return
    rows = (
        (
            *_work(one),
            _milliseconds(one.forward_seconds),
            _milliseconds(one.step_seconds),
            one.host_memory_mb,
            one.gpu_memory_mb,
            _where(one),
        )
        for one in done.results
    )
    yield from table(rows, (*_WORK, "FORWARD_MS", "STEP_MS", "HOST_MB", "GPU_MB", "ON"))
    for one in done.results:
        about = f"{one.environment}, {one.model}, batch {one.batch_size}"
        for number, result in enumerate(one.accuracies, 1):
            accuracy = f"train accuracy {result.train_accuracy:.3f}, test accuracy {result.test_accuracy:.3f}"
            yield f"{about}, pass {number}: {accuracy}"
        if one.status != "ok":
            yield Text.assemble((f"{about}: ", "bold red" if one.status == "failed" else "bold yellow"), one.detail)
    if failed := [one.job_id for one in done.results if one.status == "failed"]:
        yield f"For the cause: hpcenv explain {failed[0]}"
    yield Text(f"Kept as run {done.run}. A step is forward, backward and the update.", style="dim")


def listing(found: BenchListing) -> Lines:
    if not found.results:
        yield "No result matches. Commas join terms, as in 'model=dense|lenet,batch_size=32'. See also `bench run`."
        return
    rows = ((one.run, f"{one.created.astimezone():%Y-%m-%d %H:%M}", *_work(one), _where(one)) for one in found.results)
    yield from table(rows, ("RUN", "WHEN", *_WORK, "ON"))


def comparison(found: Comparison) -> Lines:
    yield Text(f"{found.candidate} against {found.baseline}, in images a second", style="bold")
    rows = (
        (
            *(one.model, one.data, one.batch_size, _speed(one.baseline), _speed(one.candidate)),
            one.ratio and f"{one.ratio:.2f}",
            one.low and f"{one.low:.2f} to {one.high:.2f}",
            f"{one.runs[0]} and {one.runs[1]}",
            one.verdict,
        )
        for one in found.ratios
    )
    yield from table(
        rows, ("MODEL", "DATA", "BATCH", "BASELINE", "CANDIDATE", "RATIO", "95% INTERVAL", "RUNS", "VERDICT")
    )
    yield ""
    packages = [one for one in found.differences if one.what.startswith("package ")]
    # Those that both have say the most.
    packages.sort(key=lambda one: not (one.baseline and one.candidate))
    shown = [*(one for one in found.differences if one not in packages), *packages[:_MOST_PACKAGES]]
    if shown:
        yield from table(
            ((one.what, one.baseline, one.candidate) for one in shown), ("WHAT DIFFERS", "BASELINE", "CANDIDATE")
        )
    else:
        yield "The stack, the hardware and the settings are the same."
    if len(packages) > _MOST_PACKAGES:
        yield f"and {len(packages) - _MOST_PACKAGES} more packages, which --json lists"
    yield from (Text(f"note: {note}", style="dim") for note in found.notes)
    if found.regression:
        yield Text(f"Regression: over {found.tolerance:.0%} slower, or no longer running.", style="bold red")


def pooled(done: Pooled) -> Lines:
    yield f"Added {done.added} results{f' to {done.file}' if done.file else ''}; {done.known} were there already."


def classification(found: Classification) -> Lines:
    for one in found.images:
        yield Text(str(one.image), style="bold")
        yield from (f"  {label.probability:6.1%}  {label.label}" for label in one.labels)
    job = f", in job {found.job_id}" if found.job_id else ""
    yield Text(f"{found.model}, on the {found.device.upper()} of {found.node}{job}", style="dim")
