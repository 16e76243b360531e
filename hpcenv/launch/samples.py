"""Put the sampler in a job's folder, and read what it wrote there.

`usage/task.NAME` has the summary of a task's last run, and then the rows of its chart. `usage/node.NAME` has the
summaries of earlier runs, and of the ended tasks of a large array. A summary is one line of KEY=VALUE that ends in a
dot. A row has the time, the CPU time and the peak memory, and then for each GPU the time that its readings stand for,
its use multiplied by that time, and its peak memory. Times are in hundredths of a second, and memory is in kilobytes,
or megabytes for a GPU.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv import folders
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.site import Site
from hpcenv.spec.usage import GpuUsage, UsagePoint

# The tasks of a larger array keep no chart, and so no file of their own.
LARGE_ARRAY = 100
_SETTINGS = "is_large_array={:d} has_whole_gpus={:d}"


@dataclass(frozen=True)
class Run:
    """One run of one task on one node."""

    id: str
    task: str | None
    node: str
    is_further_node: bool
    """It is not the node that ran the batch script."""
    started: int
    is_finished: bool
    """False if it still runs, or if it was killed with its sampler."""
    elapsed: float
    cpu_seconds: float
    cpus_peak: float
    memory_mb: int
    summed_mb: int
    unread_mb: int
    """How far its processes grew while the sampler had no time to ask which pages they share."""
    mapped_mb: int
    cost_seconds: float
    saw_srun: bool
    saw_step: bool
    nodes: int
    tasks: int
    cpus: int | None
    requested_mb: int | None
    time_limit: int | None
    partition: str
    gpus: tuple[GpuUsage, ...]
    gpu_problem: str
    shares_gpus: bool
    timeline: tuple[UsagePoint, ...]


def install_sampler(job: Job, folder: JobFolder, site: Site) -> None:
    is_large = job.array is not None and len(job.array.indices) > LARGE_ARRAY
    script = (folders.NODE_PROGRAMS / "sample_usage.sh").read_text()
    settings = _SETTINGS.format(is_large, site.has_whole_gpu_nodes)
    (folder.path / "usage").mkdir()
    (folder.path / "usage" / "sampler.sh").write_text(script.replace(_SETTINGS.format(0, 0), settings))


def read_runs(folder: JobFolder) -> list[Run]:
    """Every run that left a summary, oldest first. A line that is damaged is left out."""
    runs = {}
    # A task's own file comes first, so that a run is found even if it is moved meanwhile.
    for path in (folder.path / "usage").glob("task.*"):
        lines = _lines(path)
        if lines and not path.name.endswith(".part") and (run := _parse_run(lines[0], lines[1:])):
            runs[run.node, run.id] = run
    for path in (folder.path / "usage").glob("node.*"):
        for line in _lines(path):
            if run := _parse_run(line, ()):
                runs[run.node, run.id] = run
    return sorted(runs.values(), key=lambda run: run.started)


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []


def _parse_run(summary: str, rows: Sequence[str]) -> Run | None:
    if not (summary.startswith("format=1 ") and summary.endswith(" .")):
        return None
    try:
        return _run_from(dict(word.split("=", 1) for word in summary.split()[:-1]), rows)
    except (KeyError, ValueError):
        return None


def _run_from(fields: dict[str, str], rows: Sequence[str]) -> Run:
    def number(key: str) -> int:
        return int(fields[key]) if fields[key].isdecimal() else 0

    # The name is empty for a whole job, and has @NODE at its end for a further node.
    task = fields["task"].partition("@")[0] or None
    gpus = tuple(_gpu(text, index, task, fields["node"]) for index, text in enumerate(fields["gpus"].split(";")[:-1]))
    return Run(
        id=fields["id"],
        task=task,
        node=fields["node"],
        is_further_node="@" in fields["task"],
        started=number("started"),
        is_finished=fields["finished"] == "1",
        elapsed=int(fields["elapsed"]) / 100,
        cpu_seconds=int(fields["cpu"]) / 100,
        cpus_peak=max(int(fields["busiest"]) / 100, int(fields["most_running"])),
        memory_mb=round(int(fields["peak"]) / 1024),
        summed_mb=round(int(fields["summed_peak"]) / 1024),
        unread_mb=round((int(fields["summed_peak"]) - int(fields["summed_peak_read"])) / 1024),
        mapped_mb=round(int(fields["mapped_peak"]) / 1024),
        cost_seconds=int(fields["cost"]) / 100,
        saw_srun=fields["saw_srun"] == "1",
        saw_step=fields["saw_step"] == "1",
        nodes=number("nodes") or 1,
        tasks=number("tasks") or 1,
        cpus=number("cpus") or None,
        requested_mb=number("memory") or number("memory_per_cpu") * number("cpus") or None,
        # Slurm gives a job with no limit a year.
        time_limit=number("limit") if 0 < number("limit") < 365 * 86400 else None,
        partition=fields["partition"],
        gpus=gpus,
        gpu_problem=fields["gpu_problem"],
        shares_gpus=bool(fields["shares_gpus"]),
        timeline=tuple(_points(rows, len(gpus))),
    )


def _gpu(text: str, index: int, task: str | None, node: str) -> GpuUsage:
    *numbers, name = text.split(",")
    readings, time, use, peak, total = map(int, numbers)
    gpu = GpuUsage(task=task, node=node, index=index)
    if not (readings and time):
        return gpu
    figures = {"utilization_mean": round(use / time, 1), "memory_peak_mb": peak, "memory_total_mb": total}
    return gpu.replace(name=name.replace("_", " "), readings=readings, **figures)


def _points(rows: Sequence[str], gpu_count: int) -> Iterator[UsagePoint]:
    width = 3 + 3 * gpu_count
    # Early rows are shorter if the number of GPUs was not known yet.
    table = [[*map(int, row.split()), *[0] * width][:width] for row in ["", *rows]]
    for before, row in itertools.pairwise(table):
        if row[0] <= before[0]:
            continue
        uses: list[float | None] = []
        peaks: list[int | None] = []
        for column in range(3, width, 3):
            time = row[column] - before[column]
            uses.append(round((row[column + 1] - before[column + 1]) / time, 1) if time else None)
            peaks.append(row[column + 2] if time else None)
        yield UsagePoint(
            seconds=row[0] / 100,
            cpus=round((row[1] - before[1]) / (row[0] - before[0]), 2),
            memory_mb=round(row[2] / 1024),
            gpu_utilization=tuple(uses),
            gpu_memory_mb=tuple(peaks),
        )
