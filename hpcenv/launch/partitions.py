"""Let the site place a job, and choose a partition only if the site refuses the job without one."""

from collections import Counter
from collections.abc import Callable, Sequence

from hpcenv.errors import InputError, ProcessError, suggest
from hpcenv.launch import sbatch
from hpcenv.launch.nodes import Node, gpu_counts, list_nodes, suggest_gpus
from hpcenv.launch.sbatch import RejectedError
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_script
from hpcenv.spec.job import Job
from hpcenv.spec.resources import Resources, minutes

# Some sites limit the number of submissions in an hour.
_MAX_TRIES = 5


def _visible_nodes() -> list[Node]:
    try:
        return list_nodes()
    except ProcessError:
        # Some sites close sinfo to users.
        return []


def route(resources: Resources, attempt: Callable[[Resources], None], progress: Progress) -> Resources:
    """Call `attempt` with the request, and then with each suitable partition. Return the one that Slurm accepts."""
    try:
        attempt(resources)
        return resources
    except RejectedError as error:
        answers, usual_fix = error.answer, error.fix
    nodes = _visible_nodes()
    suitable = suitable_partitions(nodes, resources)
    for partition in [] if resources.partition else suitable[:_MAX_TRIES]:
        request = resources.replace(partition=partition)
        try:
            attempt(request)
        except RejectedError as error:
            # A partition with the right hardware often gives a more useful reason, such as a missing account.
            if len(answers) < 2000 and error.answer not in answers:
                answers += f"\nand in partition {partition}:\n{error.answer}"
            continue
        progress.note(f"chose partition {partition}, which has what was asked for; without -p, Slurm said:\n{answers}")
        return request
    raise RejectedError(answers, fix=_suggest_fix(nodes, resources, suitable) or usual_fix)


def with_partition(resources: Resources, progress: Progress) -> Resources:
    """Add a partition to the request if Slurm would refuse it without one. Nothing is submitted."""
    return route(resources, lambda request: sbatch.try_out(job_script(Job(resources=request)), request), progress)


def place_components(job: Job, progress: Progress) -> Job:
    """Find a partition for each component of a heterogeneous job. Slurm gives each component nodes of its own."""
    components = [with_partition(request, progress) for request in (job.resources, *job.components)]
    nodes = _visible_nodes()
    defaults = [node.kind.partition for node in nodes if node.partition_is_default] or [""]
    needed = Counter[str]()
    for request in components:
        needed[request.partition or defaults[0]] += request.min_nodes
    for name, count in needed.items():
        size = len({node.name for node in nodes if node.kind.partition == name})
        if 0 < size < count:
            raise InputError(
                f"roles of different sizes cannot share a node, so this job needs {count} in {name}, which has {size}",
                fix="give the roles the same cpus, memory and gpus, and no `nodes`; or use a larger partition",
            )
    return job.replace(resources=components[0], components=tuple(components[1:]))


def check_time_limit(resources: Resources) -> None:
    """Refuse a job that is longer than its partition allows: Slurm would accept it and never start it."""
    # A QOS may lift the limit.
    if not resources.time or resources.qos:
        return
    limits = {node.kind.partition: minutes(node.kind.max_time or "infinite") for node in _visible_nodes()}
    if resources.partition:
        limits = {name: limit for name, limit in limits.items() if name in resources.partition.split(",")}
    if limits and minutes(resources.time) > max(limits.values()):
        message = f"a job of {resources.time} can never start in {' or '.join(limits)}: PartitionTimeLimit"
        raise InputError(message, fix=f"ask for at most {max(limits.values()):.0f} minutes with -t")


def suitable_partitions(nodes: Sequence[Node], resources: Resources) -> list[str]:
    """List the partitions with the GPUs and time that were asked for. Those that waste no GPU come first."""
    needed = minutes(resources.time) if resources.time else 0
    wanted = {entry.split(":")[0] for entry in (resources.gres or "").split(",")}
    request = resources.gpu_request()
    ranks: dict[str, tuple[int, bool]] = {}
    for node in nodes:
        if not node.partition_is_up or minutes(node.kind.max_time or "infinite") < needed:
            continue
        if request:
            counts = gpu_counts(node.gres)
            available = counts[request.model] if request.model else counts.total()
            # --gpus may be spread over several nodes.
            if available < (1 if resources.gpus and resources.nodes != "1" else request.count):
                continue
        offered = {entry.split(":")[0] for entry in node.gres}
        rank = (-len(wanted & offered), "gpu" in offered)
        ranks[node.kind.partition] = min(rank, ranks.get(node.kind.partition, rank))
    return sorted(ranks, key=lambda name: ranks[name])


def _suggest_fix(nodes: Sequence[Node], resources: Resources, suitable: list[str]) -> str | None:
    known = list(dict.fromkeys(node.kind.partition for node in nodes))
    asked = resources.partition.split(",") if resources.partition else []
    unknown = [name for name in asked if name not in known]
    if known and unknown:
        return suggest(unknown[0], known, otherwise=f"use -p with one of: {', '.join(known)}")
    if not known or not resources.gpu_request() or set(asked or suitable) & set(suitable):
        return None
    if suitable:
        return f"use -p {' or -p '.join(suitable[:3])}, which has the GPUs that were asked for"
    return suggest_gpus([node.kind for node in nodes])
