"""What a job used, as text."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.output import Lines, optional, table

if TYPE_CHECKING:
    from hpcenv.spec.usage import GpuUsage, TaskUsage, Usage

_WIDTH = 30
_MOST_ROWS = 12
_MOST_CHARTS = 4


def _clock(seconds: float | None) -> str:
    # Imported late, so that --help is quick.
    from hpcenv.spec.usage import clock_text

    return "unknown" if seconds is None else clock_text(seconds)


def _size(megabytes: int | None) -> str:
    from hpcenv.spec.usage import size_text

    return "unknown" if megabytes is None else size_text(megabytes)


def _percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.0f}%"


def _time(usage: Usage) -> str:
    # The limit of a job that was requeued is for each run.
    word = "in runs of at most" if any(task.runs > 1 for task in usage.tasks) else "of"
    return _clock(usage.elapsed_seconds) + (
        f" {word} {_clock(usage.time_limit_seconds)}" if usage.time_limit_seconds else ""
    )


def _cpu(usage: Usage) -> str:
    text = "at least " * usage.cpu_is_lower_bound + _clock(usage.cpu_seconds)
    if usage.cpu_efficiency is None:
        return text
    cpus = usage.tasks[0].cpus if len(usage.tasks) == 1 else "its"
    return f"{text} ({_percent(usage.cpu_efficiency)} of {cpus} CPU{'s' * (cpus != 1)})"


def _memory(usage: Usage) -> str:
    limit = f" of {_size(usage.memory_requested_mb)}" if usage.memory_requested_mb else ""
    return "at least " * usage.memory_is_lower_bound + _size(usage.memory_peak_mb) + limit


def _mean_use(gpus: Sequence[GpuUsage]) -> str:
    uses = [gpu.utilization_mean for gpu in gpus if gpu.utilization_mean is not None]
    return _percent(fmean(uses) if uses and len(uses) == len(gpus) else None)


def one_line(usage: Usage) -> str:
    gpus = f", GPU {_mean_use(usage.gpus)}" if usage.gpus else ""
    more = f"; `hpcenv usage {usage.job_id}` has advice" if usage.advice else ""
    return f"used: time {_time(usage)}, CPU {_cpu(usage)}, memory {_memory(usage)}{gpus}{more}"


def _chart(
    task: TaskUsage, values: Sequence[float | None], top: float | None, join: Callable[[list[float]], float]
) -> str:
    """Each column stands for the same length of time. It is blank where nothing was read."""
    bars = "▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "_.:-=+*#"
    ends = [point.seconds for point in task.timeline]
    read = [(end, value) for end, value in zip(ends, values, strict=True) if value is not None]
    if len(read) < 3:
        return ""
    top = top or max(value for _, value in read) or 1
    starts = [0, *(end for end, _ in read)]
    columns = []
    for column in range(_WIDTH):
        left, right = ends[-1] * column / _WIDTH, ends[-1] * (column + 1) / _WIDTH
        inside = [value for start, (end, value) in zip(starts, read, strict=False) if start < right and end > left]
        columns.append(bars[min(int(join(inside) / top * len(bars)), len(bars) - 1)] if inside else " ")
    return "".join(columns)


def _gpu_rows(gpu: GpuUsage, task: TaskUsage) -> list[tuple[str, str, str]]:
    uses = _chart(task, [point.gpu_utilization[gpu.index] for point in task.timeline], 100, fmean)
    sizes = _chart(task, [point.gpu_memory_mb[gpu.index] for point in task.timeline], gpu.memory_total_mb, max)
    total = f" of {_size(gpu.memory_total_mb)}" if gpu.memory_total_mb else ""
    return [
        (f"GPU {gpu.index}", _percent(gpu.utilization_mean) + optional(" of {}", gpu.name), uses),
        ("  memory", _size(gpu.memory_peak_mb) + total, sizes),
    ]


def _gpus_of(task: TaskUsage, usage: Usage) -> list[GpuUsage]:
    is_alone = len(usage.tasks) == 1
    return [gpu for gpu in usage.gpus if is_alone or (gpu.task, gpu.node) == (task.task, task.node)]


def _one_task(usage: Usage, task: TaskUsage) -> Lines:
    cpus = _chart(task, [point.cpus for point in task.timeline], task.cpus, fmean)
    sizes = _chart(task, [point.memory_mb for point in task.timeline], task.memory_requested_mb, max)
    rows = [("Time", _time(usage), ""), ("CPU", _cpu(usage), cpus), ("Memory", _memory(usage), sizes)]
    for gpu in usage.gpus:
        rows += _gpu_rows(gpu, task)
    yield from table(rows)


def _several_tasks(usage: Usage) -> Lines:
    rows = [("Longest time", _time(usage)), ("CPU in all", _cpu(usage)), ("Most memory", _memory(usage))]
    yield from table(rows + [(f"{len(usage.gpus)} GPUs", _mean_use(usage.gpus))] * bool(usage.gpus))
    shown = usage.tasks
    if len(shown) > _MOST_ROWS:
        shown = tuple(sorted(shown, key=lambda task: -(task.memory_peak_mb or 0))[:_MOST_ROWS])
    has_states = any(task.state for task in shown)
    cells = []
    for task in shown:
        uses = " ".join(_percent(gpu.utilization_mean) for gpu in _gpus_of(task, usage))
        times = _clock(task.elapsed_seconds), _clock(task.cpu_seconds)
        cells.append((task.task, *[task.state] * has_states, task.node, *times, _size(task.memory_peak_mb), uses))
    heading = ("TASK", *["STATE"] * has_states, "NODE", "TIME", "CPU", "MEMORY", "GPUS" if usage.gpus else "")
    yield ""
    yield from table(cells, heading)
    if len(shown) < len(usage.tasks):
        yield f"These are the {len(shown)} of {len(usage.tasks)} that used the most memory. --json has them all."
    for task in shown if len(shown) <= _MOST_CHARTS else ():
        if gpu_rows := [row for gpu in _gpus_of(task, usage) for row in _gpu_rows(gpu, task)]:
            yield f"\n{optional('{} ', task.task)}on {task.node}"
            yield from table(gpu_rows)


def report(usage: Usage) -> Lines:
    so_far = "" if usage.ended or not usage.tasks else ", so far"
    yield Text(f"job {usage.job_id} ({usage.name}): {usage.state}{so_far}", style="bold")
    if len(usage.tasks) == 1:
        yield from _one_task(usage, usage.tasks[0])
    elif usage.tasks:
        yield from _several_tasks(usage)
    yield from (Text(f"note: {note}", style="dim") for note in usage.notes)
    if usage.advice:
        yield ""
        yield from usage.advice
    if usage.suggested:
        yield Text(f"Next time: {' '.join(usage.suggested)}", style="bold")
