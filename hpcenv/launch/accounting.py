"""Read what Slurm has measured of a job's steps: with sacct once they have ended, and with sstat while they run."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hpcenv.errors import ProcessError
from hpcenv.launch import slurm
from hpcenv.spec.job import JobState

_COLUMNS = "JobID,JobIDRaw,State,ElapsedRaw,TimelimitRaw,AllocTRES,Partition,NodeList,Start,End,TotalCPU,NTasks,NNodes,MaxRSS,TRESUsageInTot"  # noqa: E501
_MEGABYTES = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
# sstat asks each node of a job, so it is not run for every task of a large array.
_MOST_LIVE = 20


@dataclass(frozen=True)
class Step:
    name: str
    cpu_seconds: float | None
    memory_mb: float | None
    """On one node."""
    nodes: str = ""
    start: float = 0
    end: float = math.inf

    @property
    def is_srun(self) -> bool:
        return self.name.isdecimal()


@dataclass
class Allocation:
    """A job, a task of an array or a part of a heterogeneous job."""

    id: str
    raw_id: str
    state: JobState
    elapsed: float
    time_limit: int | None
    resources: dict[str, str]
    """Slurm's TRES, such as cpu and gres/gpu."""
    partition: str
    node: str | None
    steps: dict[str, Step] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)

    def count(self, resource: str) -> int | None:
        text = self.resources.get(resource, "")
        return int(text) if text.isdecimal() else None

    @property
    def requested_mb(self) -> int | None:
        total = _megabytes(self.resources.get("mem", ""))
        return round(total / (self.count("node") or 1)) if total else None

    @property
    def cpu_seconds(self) -> float | None:
        times = [step.cpu_seconds for step in self.steps.values() if step.cpu_seconds is not None]
        return round(sum(times), 2) or None

    @property
    def memory_mb(self) -> int | None:
        """The most that steps which ran together may have had on one node. Their peaks need not have coincided."""
        steps = [step for step in self.steps.values() if step.memory_mb]
        peak = 0.0
        for nodes in {step.nodes for step in steps}:
            near = [step for step in steps if step.nodes == nodes or _has_several(nodes + step.nodes)]
            changes = [(step.start, step.memory_mb or 0) for step in near]
            changes += [(max(step.end, step.start + 0.5), -(step.memory_mb or 0)) for step in near]
            held = 0.0
            for _, change in sorted(changes):
                held += change
                peak = max(peak, held)
        return round(peak) or None


def _has_several(node_list: str) -> bool:
    return "," in node_list or "[" in node_list


def allocations(job_id: str, cluster: str | None) -> list[Allocation]:
    """The parts of a job that have started. It is empty if Slurm tells nothing."""
    found: dict[str, Allocation] = {}
    with contextlib.suppress(ProcessError):
        rows = slurm.rows_of("sacct", "-nP", "--noconvert", f"--jobs={job_id}", "-o", _COLUMNS, clusters=cluster)
        found = parse_sacct(rows)
    if not found or not all(part.state.is_final for part in found.values()):
        # Accounting lags, and some sites have none.
        with contextlib.suppress(ProcessError):
            for part in _parse_scontrol(slurm.output_of("scontrol", "show", "job", job_id, clusters=cluster)):
                part.steps, part.sources = (
                    (found[part.id].steps, found[part.id].sources) if part.id in found else ({}, set())
                )
                found[part.id] = part
    started = [part for part in found.values() if part.node and part.state != JobState.PENDING]
    running = [part for part in started if part.state == JobState.RUNNING]
    if cluster in (None, slurm.configured_cluster()) and len(running) <= _MOST_LIVE:
        for part in running:
            _add_running_steps(part)
    return started


def parse_sacct(rows: Sequence[Sequence[str]]) -> dict[str, Allocation]:
    found: dict[str, Allocation] = {}
    for values in rows:
        row = dict(zip(_COLUMNS.split(","), values, strict=False))
        if "TRESUsageInTot" not in row:
            continue
        job_id, _, step = row["JobID"].partition(".")
        if not step:
            limit = int(row["TimelimitRaw"]) * 60 if row["TimelimitRaw"].isdecimal() else None
            state, elapsed = slurm.parse_state(row["State"]), float(row["ElapsedRaw"] or 0)
            resources, node = _resources(row["AllocTRES"]), slurm.parse_node(row["NodeList"])
            found[job_id] = Allocation(
                job_id, row["JobIDRaw"], state, elapsed, limit, resources, row["Partition"], node
            )
        elif job_id in found:
            start, end = slurm.parse_time(row["Start"]), slurm.parse_time(row["End"]) or math.inf
            memory = _step_memory(row["MaxRSS"], row["TRESUsageInTot"], row["NTasks"], row["NNodes"])
            found[job_id].steps[step] = Step(step, _seconds(row["TotalCPU"]), memory, row["NodeList"], start, end)
            found[job_id].sources.add("sacct")
    return found


def _parse_scontrol(output: str) -> list[Allocation]:
    parts = []
    for block in re.split(r"(?m)^(?=JobId=)", output)[1:]:
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", re.sub(r" JobName=.*", "", block, count=1))))
        job_id = fields["JobId"]
        if "ArrayTaskId" in fields:
            job_id = f"{fields['ArrayJobId']}_{fields['ArrayTaskId']}"
        elif "HetJobOffset" in fields:
            job_id = f"{fields['HetJobId']}+{fields['HetJobOffset']}"
        part = Allocation(
            id=job_id,
            raw_id=fields["JobId"],
            state=slurm.parse_state(fields.get("JobState", "UNKNOWN")),
            elapsed=_seconds(fields.get("RunTime", "")) or 0,
            time_limit=round(_seconds(fields.get("TimeLimit", "")) or 0) or None,
            resources=_resources(fields.get("AllocTRES") or fields.get("TRES", "")),
            partition=fields.get("Partition", ""),
            node=slurm.parse_node(fields.get("NodeList", "")),
        )
        parts.append(part)
    return parts


def _add_running_steps(part: Allocation) -> None:
    with contextlib.suppress(ProcessError):
        options = ("-anP", "--noconvert", f"--jobs={part.raw_id}", "-o", "JobID,MaxRSS,TRESUsageInTot,NTasks,Nodelist")
        for step_id, largest, totals, tasks, nodes in slurm.rows_of("sstat", *options):
            name = step_id.partition(".")[2]
            count = str(part.count("node")) if _has_several(nodes) else "1"
            cpu_seconds = _seconds(_resources(totals).get("cpu", ""))
            start = (
                part.steps[name].start if name in part.steps else max((s.start for s in part.steps.values()), default=0)
            )
            part.steps[name] = Step(name, cpu_seconds, _step_memory(largest, totals, tasks, count), nodes, start)
            part.sources.add("sstat")


def _step_memory(largest_task: str, totals: str, tasks: str, nodes: str) -> float | None:
    total, largest = _megabytes(_resources(totals).get("mem", "")), _megabytes(largest_task)
    if not (largest and tasks.isdecimal() and nodes.isdecimal()):
        return None
    # While a step runs, the total is of its present memory, and not of its tasks' peaks.
    return max(largest, min(largest * math.ceil(int(tasks) / max(int(nodes), 1)), total or math.inf))


def _resources(text: str) -> dict[str, str]:
    return dict(re.findall(r"([^,=]+)=([^,]*)", text))


def _megabytes(text: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return float(match[1]) * _MEGABYTES[match[2]] if match else None


def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    if match is None:
        return None
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def polling_seconds(cluster: str | None) -> int:
    """How often Slurm measures a task's memory."""
    match = re.search(r"(?:^|task=)(\d+)", slurm.setting("JobAcctGatherFrequency", cluster) or "")
    return int(match[1]) if match else 30


def limits_summed_memory(cluster: str | None) -> bool:
    """Whether Slurm may kill a job for the sum of its processes' sizes, with a shared page counted for each."""
    parameters = (slurm.setting("JobAcctGatherParams", cluster) or "OverMemoryKill").lower()
    return "overmemorykill" in parameters and "usepss" not in parameters
