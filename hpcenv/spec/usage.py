"""What a job used. A figure that was not measured is None."""

from hpcenv.spec.model import Model


class GpuUsage(Model):
    task: str | None = None
    node: str | None = None
    index: int
    """Its number as the job's program sees it."""
    name: str | None = None
    utilization_mean: float | None = None
    """Percent."""
    memory_peak_mb: int | None = None
    memory_total_mb: int | None = None
    readings: int = 0


class UsagePoint(Model):
    """The time since the point before."""

    seconds: float
    """From the start of the run."""
    cpus: float
    memory_mb: int
    gpu_utilization: tuple[float | None, ...] = ()
    gpu_memory_mb: tuple[int | None, ...] = ()


class TaskUsage(Model):
    """What one task of an array or a role, or a whole job, used. Each sampled node has its own."""

    task: str | None = None
    node: str | None = None
    state: str | None = None
    """Only for a task of an array."""
    runs: int = 1
    """More than 1 if it was requeued or tried again. Times are then sums."""
    elapsed_seconds: float | None = None
    cpu_seconds: float | None = None
    cpus: int | None = None
    """How many Slurm gave it."""
    cpus_peak: float | None = None
    """The most that it kept busy for two seconds, or the most processes that were seen running at once."""
    memory_peak_mb: int | None = None
    memory_requested_mb: int | None = None
    memory_summed_mb: int | None = None
    """The peak if a page that processes share counts for each of them."""
    memory_mapped_mb: int | None = None
    """The most that one process had of mapped files, such as libraries."""
    timeline: tuple[UsagePoint, ...] = ()
    """Of the last run."""


class Usage(Model):
    job_id: str
    name: str
    state: str
    ended: bool
    elapsed_seconds: float | None = None
    """Of the longest task."""
    time_limit_seconds: int | None = None
    cpu_seconds: float | None = None
    """Of all tasks together."""
    cpu_efficiency: float | None = None
    """The percentage of its CPUs' time that it used. None if it ran too briefly to tell."""
    cpu_is_lower_bound: bool = False
    memory_peak_mb: int | None = None
    """Of the task, and the node, that used the most."""
    memory_requested_mb: int | None = None
    """Of that task and node."""
    memory_is_lower_bound: bool = False
    gpus: tuple[GpuUsage, ...] = ()
    tasks: tuple[TaskUsage, ...] = ()
    sources: tuple[str, ...] = ()
    """Any of `samples`, `sacct` and `sstat`."""
    notes: tuple[str, ...] = ()
    """What the figures leave out."""
    advice: tuple[str, ...] = ()
    suggested: tuple[str, ...] = ()
    """Flags for `submit` and `resubmit`."""


def size_text(megabytes: float) -> str:
    return f"{megabytes:.0f} MB" if megabytes < 1024 else f"{megabytes / 1024:.1f} GB"


def clock_text(seconds: float) -> str:
    """A length of time, as Slurm writes and reads it."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{days}-{hour:02}:{minute:02}:{second:02}" if days else f"{hour}:{minute:02}:{second:02}"
