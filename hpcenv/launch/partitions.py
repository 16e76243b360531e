"""Let the site place a job, and choose a partition only if it refuses to."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from hpcenv.errors import InputError, suggest
from hpcenv.launch import sbatch
from hpcenv.launch.nodes import NodeGroup, node_groups, partition_sizes
from hpcenv.launch.sbatch import RejectedError
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_script
from hpcenv.spec.job import Job
from hpcenv.spec.resources import Resources, minutes

T = TypeVar("T")
# Sites limit submissions by the hour.
_MAX_TRIES = 5


def route(resources: Resources, attempt: Callable[[Resources], T], progress: Progress) -> T:
    """The result of the first `attempt` that Slurm does not refuse."""
    try:
        return attempt(resources)
    except RejectedError as error:
        refusal = error
    groups = node_groups()
    fitting = suitable_partitions(groups, resources)
    for partition in [] if resources.partition else fitting[:_MAX_TRIES]:
        try:
            result = attempt(resources.model_copy(update={"partition": partition}))
        except RejectedError as error:
            # What a partition with the right hardware objects to, such as a missing account, says more.
            if len(refusal.said) < 2000 and error.said not in refusal.said:
                refusal = RejectedError(f"{refusal.said}\nand in partition {partition}:\n{error.said}")
            continue
        progress.note(
            f"chose partition {partition}, which has what was asked for; with none named, Slurm said:\n{refusal.said}"
        )
        return result
    raise RejectedError(refusal.said, fix=_fix(groups, resources, fitting) or refusal.fix)


def placed(resources: Resources, progress: Progress) -> Resources:
    """The request, with a partition if Slurm would refuse it without one. Nothing is submitted."""

    def accepted(request: Resources) -> Resources:
        sbatch.try_out(job_script(Job(resources=request)), request)
        return request

    return route(resources, accepted, progress)


def refuse_overlong(resources: Resources) -> None:
    """Slurm accepts a job that is longer than its partition allows, and never starts it. A QOS may lift the limit."""
    if resources.time and not resources.qos:
        named = (resources.partition or "").split(",")
        limits = {group.partition: group.max_minutes for group in node_groups()}
        limits = {name: limit for name, limit in limits.items() if name in named or not resources.partition}
        if limits and minutes(resources.time) > max(limits.values()):
            raise InputError(
                f"a job of {resources.time} can never start in {' or '.join(limits)}: PartitionTimeLimit",
                fix=f"ask for at most {max(limits.values()):.0f} minutes with -t",
            )


def refuse_crowded(parts: Sequence[Resources]) -> None:
    """Slurm starts a heterogeneous job only once it could give each part nodes of its own."""
    sizes, default = partition_sizes()
    needed = Counter[str]()
    for part in parts:
        needed[part.partition or default] += int((part.nodes or "1").partition("-")[0])
    for name, count in needed.items():
        if count > sizes.get(name, count):
            raise InputError(
                f"unlike roles get nodes of their own, so this needs {count} in {name}, which has {sizes[name]}",
                fix="give the roles the same cpus, memory and gpus, and no `nodes`; or use a larger partition",
            )


def suitable_partitions(groups: list[NodeGroup], resources: Resources) -> list[str]:
    """Partitions with the GPUs and the time that were asked for, those with no GPUs to waste first."""
    needed = minutes(resources.time) if resources.time else 0
    named = {entry.split(":")[0] for entry in (resources.gres or "").split(",")}
    fitting = [group for group in groups if group.up and group.max_minutes >= needed and _has_gpus(group, resources)]
    fitting.sort(key=lambda group: (-len(named & _gres_names(group)), "gpu" in _gres_names(group)))
    return list(dict.fromkeys(group.partition for group in fitting))


def _gres_names(group: NodeGroup) -> set[str]:
    return {entry.split(":")[0] for entry in group.gres}


def _has_gpus(group: NodeGroup, resources: Resources) -> bool:
    request = resources.gpu_request()
    if request is None:
        return True
    entries = (entry.split(":") for entry in group.gres)
    counts = [int(e[-1]) for e in entries if e[0] == "gpu" and e[-1].isdigit() and request.model in (None, *e[1:-1])]
    # --gpus may be spread over several nodes.
    return sum(counts) >= (1 if resources.gpus and resources.nodes != "1" else request.count)


def _fix(groups: list[NodeGroup], resources: Resources, fitting: list[str]) -> str | None:
    known = list(dict.fromkeys(group.partition for group in groups))
    asked = resources.partition.split(",") if resources.partition else []
    if known and (unknown := [name for name in asked if name not in known]):
        return suggest(unknown[0], known, otherwise=f"use -p with one of: {', '.join(known)}")
    if not groups or not resources.gpu_request() or set(asked or fitting) & set(fitting):
        return None
    if fitting:
        return f"use -p {' or -p '.join(fitting[:3])}, which has the GPUs that were asked for"
    offers = {f"{entry} in {group.partition}" for group in groups for entry in group.gres if entry.startswith("gpu:")}
    return f"ask for what one node has: {', '.join(sorted(offers))}" if offers else "this cluster lists no GPUs"
