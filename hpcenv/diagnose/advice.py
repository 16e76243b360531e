"""Advise on a job's next request. Less is suggested only for a job that succeeded and was measured in full."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from hpcenv.spec.job import JobState
from hpcenv.spec.resources import Resources
from hpcenv.spec.site import Site
from hpcenv.spec.usage import GpuUsage, TaskUsage, Usage, clock_text, size_text

_FEWEST_READINGS = 3
_LOW_USE = 40
# A process that only opens a GPU takes less memory than this.
_CONTEXT_MB = 600


@dataclass(frozen=True)
class Circumstances:
    """What is known of a job besides its figures. None means that there is no limit, or that it is not known."""

    states: Collection[str]
    """Of its tasks."""
    site: Site = field(default_factory=Site)
    request: Resources = field(default_factory=Resources)
    on_slurm: bool = True
    has_roles: bool = False
    is_one_task: bool = True
    signal_seconds: int = 0
    has_all_gpus: bool = True
    limits_summed_memory: bool = False
    cpu_build: str | None = None
    """The framework, if its build cannot use a GPU."""
    most_seconds: int | None = None
    most_memory_mb: int | None = None
    most_cpus: int | None = None


def advise(usage: Usage, job: Circumstances) -> Usage:
    advisor = _Advisor(usage, job)
    advisor.on_gpus()
    if job.on_slurm:
        advisor.on_cpus()
        advisor.on_memory()
    advisor.on_time()
    flags = tuple(f"--{name}={value}" for name, value in advisor.flags.items())
    return usage.replace(advice=tuple(dict.fromkeys(advisor.advice)), suggested=flags)


def _rounded_memory(megabytes: float) -> int:
    step = 256 if megabytes <= 2048 else 1024
    return math.ceil(megabytes / step) * step


def _memory_value(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _busy_cpus(task: TaskUsage) -> float:
    return (task.cpu_seconds or 0) / (task.elapsed_seconds or math.inf)


class _Advisor:
    def __init__(self, usage: Usage, job: Circumstances) -> None:
        self.usage, self.job, self.options = usage, job, job.request.options()
        self.advice: list[str] = []
        self.flags: dict[str, str] = {}
        self.succeeded = usage.ended and set(job.states) == {JobState.COMPLETED}

    def suggest(self, option: str, value: object) -> None:
        # A job file gives each role its own CPUs, memory and GPUs.
        can_apply = option == "time" or (self.job.on_slurm and not self.job.has_roles)
        if can_apply and not self.job.site.omits(option):
            self.flags[option] = str(value)

    def needed_mb(self, task: TaskUsage) -> int:
        peak = task.memory_peak_mb or 0
        return max(peak, task.memory_summed_mb or 0) if self.job.limits_summed_memory else peak

    def on_memory(self) -> None:
        if self.job.has_roles:
            self.on_roles_memory()
            return
        requested = self.usage.memory_requested_mb
        needed = max(map(self.needed_mb, self.usage.tasks), default=0)
        if JobState.OUT_OF_MEMORY in self.job.states:
            self.advice.append("It was killed for lack of memory, so it needs more than it had. How much is not known.")
            if requested:
                self.ask_for_more_memory(max(2 * requested, 1.25 * needed), max(requested, needed))
            return
        if not (needed and requested):
            return
        enough = _rounded_memory(1.25 * needed + 128)
        # The kernel drops the pages of mapped files before it kills a job.
        pinned = max(self.needed_mb(task) - (task.memory_mapped_mb or 0) for task in self.usage.tasks)
        if pinned > 0.9 * requested and "samples" in self.usage.sources:
            self.advice.append(f"Its memory came close to the limit of {size_text(requested)}.")
            self.ask_for_more_memory(enough, requested)
        elif self.succeeded and not self.usage.memory_is_lower_bound and enough <= 0.75 * requested:
            text = f"It had {size_text(requested)} of memory, and {size_text(enough)} is enough."
            if needed > 1.1 * (self.usage.memory_peak_mb or 0):
                text += " That allows for this cluster's limit, which counts a shared page for each process."
            self.advice.append(text)
            self.ask_for_memory(enough)
        elif "cpus-per-task" in self.flags and "mem" not in self.options:
            # Its memory may go by the number of CPUs.
            self.ask_for_memory(requested)

    def ask_for_more_memory(self, wanted: float, too_little: int) -> None:
        amount = min(_rounded_memory(wanted), self.job.most_memory_mb or math.inf)
        if amount > too_little:
            self.ask_for_memory(int(amount))
        else:
            self.advice.append("No node of its partition has enough memory. Choose another partition, or use less.")

    def ask_for_memory(self, megabytes: int) -> None:
        cpus = int(self.flags.get("cpus-per-task", 0)) or min(task.cpus or 0 for task in self.usage.tasks)
        # Slurm refuses --mem beside --mem-per-cpu, so the job's own way of asking is kept.
        if "mem-per-cpu" in self.options and cpus:
            self.suggest("mem-per-cpu", _memory_value(math.ceil(megabytes / cpus)))
        else:
            self.suggest("mem", _memory_value(megabytes))

    def on_roles_memory(self) -> None:
        by_role: dict[str, list[TaskUsage]] = defaultdict(list)
        for task in self.usage.tasks:
            by_role[(task.task or "").rpartition("-")[0]].append(task)
        if JobState.OUT_OF_MEMORY in self.job.states:
            self.advice.append("A task was killed for lack of memory. Give its role more `memory` in the job file.")
        elif self.succeeded and not self.usage.memory_is_lower_bound and "samples" in self.usage.sources:
            for role, tasks in by_role.items():
                enough = _rounded_memory(1.25 * max(map(self.needed_mb, tasks)) + 128)
                if enough <= 0.75 * (tasks[0].memory_requested_mb or 0):
                    self.advice.append(
                        f"For the role {role}, `memory: {_memory_value(enough)}` in the job file is enough."
                    )

    def on_time(self) -> None:
        limit, elapsed = self.usage.time_limit_seconds, self.usage.elapsed_seconds
        if JobState.TIMEOUT in self.job.states:
            self.advice.append("It reached its time limit, so it needs more than it had. How much is not known.")
            if limit and not self.ask_for_more_time(2 * limit, limit):
                self.advice.append("Its partition allows no more time. Save checkpoints, and submit it with --requeue.")
            return
        # The limit of a job that is requeued is for one run, and not for all of its work.
        if not (self.succeeded and limit and elapsed is not None) or any(task.runs > 1 for task in self.usage.tasks):
            return
        # Slurm may send the signal of --requeue a minute early.
        margin = 300 + (self.job.signal_seconds + 60 if self.job.signal_seconds else 0)
        enough = math.ceil((1.5 * elapsed + margin) / 300) * 300
        if elapsed > 0.9 * limit:
            self.advice.append(f"It came close to its time limit of {clock_text(limit)}.")
            self.ask_for_more_time(enough, limit)
        elif enough <= limit / 2 and self.job.on_slurm and not self.usage_lacks_tasks():
            self.advice.append(
                f"A time limit of {clock_text(enough)} is enough, and a shorter job often starts sooner."
            )
            self.suggest("time", clock_text(enough))

    def usage_lacks_tasks(self) -> bool:
        return len({task.task for task in self.usage.tasks}) < len(self.job.states)

    def ask_for_more_time(self, wanted: int, limit: int) -> bool:
        seconds = min(wanted, self.job.most_seconds or wanted)
        if seconds > limit:
            self.suggest("time", clock_text(seconds))
        return seconds > limit

    def on_cpus(self) -> None:
        tasks, asked = self.usage.tasks, self.job.request.cpus_per_task or 1
        if not self.succeeded or self.usage.cpu_is_lower_bound or "cpus-per-task" in self.flags or not tasks:
            return
        cpus, busy = max(task.cpus or 0 for task in tasks), max(map(_busy_cpus, tasks))
        peaks = [task.cpus_peak for task in tasks if task.cpus_peak is not None]
        enough = max(math.ceil(1.25 * max([busy, *peaks]) - 0.3), 1)
        if len(peaks) == len(tasks) and self.job.is_one_task and not self.job.has_roles and enough <= asked / 2:
            self.advice.append(f"It was never seen to keep more than {max(busy, *peaks):.1f} of its {cpus} CPUs busy.")
            # Fewer CPUs may bring less memory, unless the memory can be asked for.
            keeps_memory = "mem" in self.options or (self.usage.memory_peak_mb and not self.job.site.omits("mem"))
            if keeps_memory:
                self.suggest("cpus-per-task", enough)
        elif cpus > 2 and self.usage.cpu_efficiency is not None and self.usage.cpu_efficiency < 25:
            self.advice.append(f"On average it used {self.usage.cpu_efficiency:.0f}% of its CPUs.")

    def on_gpus(self) -> None:
        gpus = self.usage.gpus
        if not (self.job.on_slurm or self.job.request.gpu_request()):
            return
        if not gpus or not self.job.has_all_gpus or any(gpu.readings < _FEWEST_READINGS for gpu in gpus):
            return
        # A job that crashed may not have reached its work.
        if self.usage.ended and not set(self.job.states) <= {JobState.COMPLETED, JobState.TIMEOUT, JobState.CANCELLED}:
            return
        so_far = "" if self.usage.ended else " so far"
        working = [gpu for gpu in gpus if gpu.utilization_mean]
        mean = sum(gpu.utilization_mean or 0 for gpu in working) / max(len(working), 1)
        if not working:
            self.advice.append(
                f"{'Its GPU was' if len(gpus) == 1 else 'Its GPUs were'} idle{so_far}. {self.why_idle()}"
            )
        elif len(working) < len(gpus):
            self.advice.append(
                f"It used only {len(working)} of its {len(gpus)} GPUs{so_far}. Ask for fewer, or start a process for "
                "each GPU, as torchrun does."
            )
            self.ask_for_fewer_gpus(working)
        if working and mean < _LOW_USE:
            self.advice.append(
                f"The GPUs that it used were busy {mean:.0f}% of the time{so_far}. {self.why_slow(working)}"
            )

    def why_idle(self) -> str:
        if any((gpu.memory_peak_mb or 0) > _CONTEXT_MB for gpu in self.usage.gpus):
            return "Memory was taken there, but no reading saw work. It may be waiting for data or for another process."
        if self.job.cpu_build:
            return f"Its {self.job.cpu_build} is a CPU build. Use a GPU build, or ask for no GPU."
        return "Check that the program moves its model and data there, and run `hpcenv verify` on its environment."

    def why_slow(self, working: list[GpuUsage]) -> str:
        names = {gpu.task for gpu in working}
        tasks = [task for task in self.usage.tasks if task.task in names and task.cpus]
        if not tasks or self.usage.cpu_is_lower_bound:
            return "The reason is not known."
        cpus, asked = max(task.cpus or 0 for task in tasks), self.job.request.cpus_per_task
        # Slurm may give a job both threads of a core when it asks for one.
        workers = (asked or 1) if self.job.is_one_task and cpus == 2 else cpus
        if all(_busy_cpus(task) >= 0.8 * workers for task in tasks):
            more = min(max(2 * cpus, 4), self.job.most_cpus or math.inf)
            if self.job.is_one_task and more > cpus:
                self.suggest("cpus-per-task", more)
            return "Its CPUs were busy, so it probably has too few to load data. Ask for more, and raise num_workers."
        if all(0.8 <= _busy_cpus(task) <= 1.3 for task in tasks):
            return f"One of its {cpus} CPUs was busy, so one process probably loads all the data. Raise num_workers."
        return "Its CPUs were not all busy, so it may be waiting for files or the network. Try --stage for the data."

    def ask_for_fewer_gpus(self, working: list[GpuUsage]) -> None:
        """The program must find every GPU that it used, under the same number."""
        holding = [gpu for gpu in self.usage.gpus if (gpu.memory_peak_mb or 0) > _CONTEXT_MB]
        count = max(gpu.index for gpu in working + holding) + 1
        request = self.job.request.gpu_request()
        is_per_gpu = "mem-per-gpu" in self.options or "cpus-per-gpu" in self.options
        if not (self.succeeded and self.job.is_one_task and request) or count >= request.count or is_per_gpu:
            return
        for option in ("gres", "gpus", "gpus-per-node"):
            pattern = r"(?<![^,])(gpu:(?:[^,:]+:)?)\d+(?![^,])" if option == "gres" else r"^([^,:]+:|)\d+$"
            value, replaced = re.subn(pattern, rf"\g<1>{count}", self.options.get(option) or "")
            if replaced == 1:
                self.suggest(option, value)
