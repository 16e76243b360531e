"""Join a job's samples and Slurm's figures, and say what they leave out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from hpcenv.launch.accounting import Allocation
from hpcenv.launch.samples import Run
from hpcenv.spec.job import JobState
from hpcenv.spec.usage import GpuUsage, TaskUsage, Usage

# A shorter run may have had its peak between two samples. Its CPU time is mostly from before the first sample.
_SHORTEST = 2.0
_KILLED = (JobState.OUT_OF_MEMORY, JobState.TIMEOUT, JobState.CANCELLED, JobState.PREEMPTED, JobState.NODE_FAIL)
_GPU_PROBLEMS = {
    "missing": "nvidia-smi is not on the job's PATH",
    "failed": "nvidia-smi failed",
    "hung": "nvidia-smi did not answer",
}


@dataclass(frozen=True)
class MemoryKill:
    """The figures of Slurm's message. They are bytes, or kilobytes in its old releases."""

    used: int
    limit: int


@dataclass
class Measurements:
    tasks: list[TaskUsage] = field(default_factory=list)
    gpus: list[GpuUsage] = field(default_factory=list)
    time_limit: int | None = None
    partition: str = ""
    tasks_in_job: int = 1
    sources: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    misses_cpu: bool = False
    misses_memory: bool = False
    misses_gpus: bool = False
    misses_tasks: bool = False

    def omit(self, note: str, *, cpu: bool = False, memory: bool = False) -> None:
        self.misses_cpu |= cpu
        self.misses_memory |= memory
        if note not in self.notes:
            self.notes.append(note)

    def add_memory_kills(self, kills: Mapping[str | None, MemoryKill]) -> None:
        """Raise each killed task's peak to what Slurm measured, on the node that used the most."""
        by_size = sorted(enumerate(self.tasks), key=lambda pair: pair[1].memory_peak_mb or 0)
        places = {part.task: index for index, part in by_size}
        for name in kills.keys() & places.keys():
            part, kill = self.tasks[places[name]], kills[name]
            units_in_mb = 2**10 if kill.limit == (part.memory_requested_mb or 0) * 2**10 else 2**20
            used_mb = round(kill.used / units_in_mb)
            if used_mb <= (part.memory_peak_mb or 0):
                continue
            self.tasks[places[name]] = part.replace(
                memory_peak_mb=used_mb,
                memory_summed_mb=max(used_mb, part.memory_summed_mb or 0),
                memory_requested_mb=part.memory_requested_mb or round(kill.limit / units_in_mb),
            )
            note = "the peak is what Slurm measured at the kill, which may count a page for each process that shares it"
            self.omit(note, memory=True)

    def summed_up(self, usage: Usage) -> Usage:
        times = [task.elapsed_seconds for task in self.tasks if task.elapsed_seconds is not None]
        counted = [task for task in self.tasks if task.cpu_seconds is not None]
        cpu_seconds = sum(task.cpu_seconds or 0 for task in counted)
        available = [(task.cpus or 0) * (task.elapsed_seconds or 0) for task in counted]
        is_long_enough = sum(task.elapsed_seconds or 0 for task in counted) >= _SHORTEST * len(counted)
        has_efficiency = counted and all(available) and is_long_enough
        largest = max(self.tasks, key=lambda task: task.memory_peak_mb or 0, default=TaskUsage())
        has_peak = largest.memory_peak_mb is not None
        return usage.replace(
            elapsed_seconds=max(times, default=None),
            time_limit_seconds=self.time_limit,
            cpu_seconds=round(cpu_seconds, 2) if counted else None,
            cpu_efficiency=round(100 * cpu_seconds / sum(available), 1) if has_efficiency else None,
            cpu_is_lower_bound=bool(counted) and (self.misses_cpu or self.misses_tasks or counted != self.tasks),
            memory_peak_mb=largest.memory_peak_mb,
            memory_requested_mb=largest.memory_requested_mb,
            memory_is_lower_bound=has_peak and (self.misses_memory or self.misses_tasks),
            gpus=tuple(self.gpus),
            tasks=tuple(self.tasks),
            sources=tuple(sorted(self.sources)),
            notes=tuple(self.notes),
        )


def needs_accounting(runs: Sequence[Run], *, has_roles: bool) -> bool:
    """Whether Slurm may know something that the samples do not."""
    has_steps = any(run.saw_srun or run.saw_step or run.nodes > 1 for run in runs) and not has_roles
    return not runs or has_steps or not all(run.is_finished and run.time_limit for run in runs)


def from_samples(
    runs: Sequence[Run],
    allocations: Sequence[Allocation],
    *,
    ended: bool,
    states: Collection[str],
    has_roles: bool,
    polling: int,
) -> Measurements:
    result = Measurements(partition=runs[-1].partition, tasks_in_job=runs[-1].tasks, sources={"samples"})
    result.time_limit = next((part.time_limit for part in allocations), None) or runs[-1].time_limit
    by_task: dict[str | None, list[Run]] = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    accounted = {part.id.partition("_")[2] or None: part for part in allocations if "+" not in part.id}
    for name in sorted(by_task, key=lambda name: (len(name or ""), name)):
        own = by_task[name]
        # A task that was requeued may have moved to another node. Only the further nodes ran at the same time.
        further: dict[str, list[Run]] = defaultdict(list)
        for run in own:
            further[run.node if run.is_further_node else ""].append(run)
        parts = [_joined(same_node, result, ended=ended) for _, same_node in sorted(further.items())]
        if not has_roles:
            parts = _with_steps(parts, own, accounted.get(name), result, polling)
        if ended and not all(run.is_finished for run in own):
            was_killed = any(state in _KILLED for state in states)
            reason = "the kill also ended its sampler" if was_killed else "a sampler was killed, or its disk was full"
            result.omit(f"{reason}, so up to the last 30 seconds of CPU time are missing", cpu=True)
        result.tasks += parts
    return result


def _joined(runs: Sequence[Run], result: Measurements, *, ended: bool) -> TaskUsage:
    last = runs[-1]
    is_long_enough = any(run.elapsed >= _SHORTEST for run in runs)
    # A run that was killed may have lasted longer than its samples, and what they saw is a lower bound.
    has_memory = is_long_enough or (ended and not last.is_finished)
    if not has_memory:
        result.omit("the run is too short to measure its memory", memory=True)
    result.misses_memory |= not is_long_enough
    if any(run.unread_mb > 50 + run.memory_mb / 10 for run in runs):
        result.omit("several processes grew between two readings of the memory that they share", memory=True)
    if len(runs) > 1:
        result.omit("it ran more than once: the times are sums, and the chart and the GPUs are of the last run")
    if last.gpus and not all(gpu.readings for gpu in last.gpus):
        reason = "nvidia-smi gave no figures for it, as with a MIG slice or a very short job"
        result.omit(f"a GPU was not measured, because {_GPU_PROBLEMS.get(last.gpu_problem, reason)}")
    elif last.gpus and last.gpu_problem:
        result.omit(f"the GPUs' last readings are missing, because {_GPU_PROBLEMS.get(last.gpu_problem)}")
        result.misses_gpus = True
    if last.gpus and (last.shares_gpus or last.cpus is None):
        result.omit("the figures of a GPU include any other program that used it")
    result.gpus += last.gpus
    return TaskUsage(
        task=last.task,
        node=last.node,
        runs=len(runs),
        elapsed_seconds=round(sum(run.elapsed for run in runs), 2),
        cpu_seconds=round(sum(run.cpu_seconds for run in runs), 2),
        cpus=last.cpus,
        cpus_peak=max(run.cpus_peak for run in runs) if is_long_enough else None,
        memory_peak_mb=max(run.memory_mb for run in runs) if has_memory else None,
        memory_requested_mb=last.requested_mb,
        memory_summed_mb=max(max(run.summed_mb, run.memory_mb) for run in runs) if has_memory else None,
        memory_mapped_mb=max(run.mapped_mb for run in runs) if has_memory else None,
        timeline=last.timeline,
    )


def _with_steps(
    parts: list[TaskUsage], runs: Sequence[Run], allocation: Allocation | None, result: Measurements, polling: int
) -> list[TaskUsage]:
    """Add what Slurm knows of srun's steps, and of the end of a job that was killed."""
    first, nodes = parts[0], runs[-1].nodes
    if first.runs > 1:
        # Slurm tells only of the last run.
        allocation = None
    if allocation and not runs[0].is_finished:
        first = first.replace(elapsed_seconds=max(allocation.elapsed, first.elapsed_seconds or 0))
    steps = [step for step in allocation.steps.values() if step.is_srun] if allocation else []
    saw_srun, saw_step = any(run.saw_srun for run in runs), any(run.saw_step for run in runs)
    unsampled = nodes - len(parts)
    if unsampled > 0 and first.cpus and allocation and steps:
        first = first.replace(cpus=allocation.count("cpu"), node=allocation.node, cpus_peak=None)
    if allocation and steps and allocation.cpu_seconds:
        result.sources |= allocation.sources
        others = sum(part.cpu_seconds or 0 for part in parts[1:])
        if len(parts) == 1:
            first = first.replace(cpu_seconds=max(first.cpu_seconds or 0, allocation.cpu_seconds))
        elif allocation.cpu_seconds > 1.1 * ((first.cpu_seconds or 0) + others):
            result.omit("Slurm counted more CPU time than the samples have", cpu=True)
        if unsampled > 0 or not saw_step:
            is_polled = (
                allocation.memory_mb and all(step.memory_mb for step in steps) and allocation.elapsed >= 2 * polling > 0
            )
            if is_polled:
                peak = max(first.memory_peak_mb or 0, allocation.memory_mb or 0)
                first = first.replace(memory_peak_mb=peak, memory_summed_mb=max(peak, first.memory_summed_mb or 0))
                result.omit("the figures of srun's steps are Slurm's, and the chart is of the first node")
            else:
                result.omit("Slurm did not measure the memory of all srun's steps", memory=True)
    elif unsampled > 0:
        result.omit(
            f"only {len(parts)} of its {nodes} nodes was measured, and Slurm has no figures", cpu=True, memory=True
        )
    elif saw_srun and not saw_step:
        result.omit("srun's steps are not counted: they were too short, or ran elsewhere", cpu=True, memory=True)
    elif saw_srun:
        result.omit("the last seconds of each of srun's steps are not counted", cpu=True)
    if unsampled > 0 and runs[-1].gpus:
        result.omit("the GPUs of the other nodes were not measured")
        result.misses_gpus = True
    return [first, *parts[1:]]


def from_accounting(allocations: Sequence[Allocation], polling: int) -> Measurements:
    result = Measurements()
    for part in allocations:
        result.time_limit, result.partition = part.time_limit, part.partition
        result.sources |= part.sources
        name, memory = part.id.replace("+", "_").partition("_")[2] or None, part.memory_mb
        if not part.steps:
            result.omit("Slurm has no figures for its CPU time and memory; that needs accounting, or a running job")
        elif not 0 < 2 * polling <= part.elapsed:
            result.omit(f"Slurm measures memory only every {polling} seconds, which is too seldom for this job")
            memory = None
        elif memory:
            result.omit("Slurm's peak may include cached files, or count a page for each process that shares it")
        if part.steps and part.sources == {"sstat"}:
            result.omit("without accounting, steps that have ended are not counted", cpu=True, memory=True)
        elif part.steps and part.state not in ("COMPLETED", "FAILED", "RUNNING"):
            result.omit("Slurm may lose the CPU time of processes that it kills", cpu=True)
        result.misses_memory |= memory is None
        task = TaskUsage(
            task=name,
            node=part.node,
            elapsed_seconds=part.elapsed,
            cpu_seconds=part.cpu_seconds,
            cpus=part.count("cpu"),
            memory_peak_mb=memory,
            memory_requested_mb=part.requested_mb,
        )
        result.tasks.append(task)
        result.gpus += [
            GpuUsage(task=name, node=part.node, index=index) for index in range(part.count("gres/gpu") or 0)
        ]
    if result.gpus:
        result.omit("the use of GPUs is measured only in the jobs that hpcenv submits")
    return result
