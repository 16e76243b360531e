"""Read the cluster's nodes. This is the only file that runs sinfo."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hpcenv.errors import InputError, suggest
from hpcenv.launch import slurm
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.target import NodeKind

# Marks such as * (not responding) and ~ (powered down) follow the state.
_OUT_OF_SERVICE = re.compile(r"down|drain|drng|fail|maint|future|inval|unk|reboot|.*\*")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


@dataclass(frozen=True)
class Node:
    """A node in one of its partitions, with one of its types of GPU."""

    name: str
    state: str
    kind: NodeKind
    gres: tuple[str, ...] = ()
    """All of the node's generic resources, such as gpu:v100:2."""
    partition_is_up: bool = True
    partition_is_default: bool = False

    @property
    def in_service(self) -> bool:
        return not _OUT_OF_SERVICE.match(self.state)

    @property
    def has_gpu_gres(self) -> bool:
        return bool(gpu_counts(self.gres))


def list_nodes(*, hidden: bool = False) -> list[Node]:
    """List the nodes, in the site's order of partitions. Raises ProcessError if sinfo gives no answer."""
    options = ["--noheader", "--Node", "--sort=#P,N", "--format=%N|%P|%a|%T|%l|%f|%G"]
    return parse_nodes(slurm.rows_of("sinfo", *options, *(["--all"] if hidden else [])))


def with_hidden_partitions(visible: list[Node], names: Collection[str]) -> list[Node]:
    """Add the nodes of the hidden partitions that are named. A site hides the others so that nobody chooses them."""
    missing = set(names) - {node.kind.partition for node in visible}
    if visible and not missing:
        return visible
    return visible + [node for node in list_nodes(hidden=True) if node.kind.partition in missing or not visible]


def threads_per_core(resources: Resources) -> set[int]:
    """Return how many CPUs Slurm counts for a core, on each kind of node that a request may get."""
    rows = slurm.rows_of("sinfo", "--noheader", "--all", "--exact", "--format=%R|%G|%c|%X|%Y")
    rows = [row for row in rows if row[0] in resources.partitions] or rows
    if resources.gpu_request():
        rows = [row for row in rows if "gpu" in row[1]] or rows
    counts = [map(int, row[2:]) for row in rows if all(map(str.isdigit, row[2:]))]
    return {max(cpus // max(sockets * cores, 1), 1) for cpus, sockets, cores in counts}


def partition_limits(partition: str) -> tuple[int | None, int | None, int | None]:
    """Return a partition's time limit in seconds, and the most megabytes and CPUs that one of its nodes has."""
    rows = slurm.rows_of("sinfo", "--noheader", "--all", "--exact", f"--partition={partition}", "--format=%l|%m|%c")
    limit = max((minutes(row[0]) for row in rows), default=math.inf)
    memory_mb, cpus = (
        max((int(row[column]) for row in rows if row[column].isdigit()), default=None) for column in (1, 2)
    )
    return round(limit * 60) if math.isfinite(limit) else None, memory_mb, cpus


def parse_nodes(rows: list[list[str]]) -> list[Node]:
    # A large cluster has thousands of nodes, but few kinds.
    kinds: dict[tuple[str, ...], list[NodeKind]] = {}
    nodes = []
    for name, partition, availability, state, time_limit, features, gres_text in rows:
        # The socket lists in parentheses hold commas too, and "(null)" means none.
        gres = tuple(re.findall(r"[^,]+", re.sub(r"\([^)]*\)", "", gres_text)))
        key = (partition, time_limit, features, gres_text)
        if key not in kinds:
            kinds[key] = _kinds(partition.rstrip("*"), time_limit, features, gres)
        is_up = availability == "up"
        shown_state = state if is_up else f"down ({availability} partition)"
        nodes += [Node(name, shown_state, kind, gres, is_up, partition.endswith("*")) for kind in kinds[key]]
    return nodes


def gpu_counts(gres: Sequence[str]) -> Counter[str]:
    """Count a node's GPUs by type. GPUs with no type are counted as `any`."""
    counts = Counter[str]()
    for entry in gres:
        match = re.fullmatch(r"gpu(?::no_consume)?(?::([^:]*).*?)?:([1-9][0-9]*)", entry)
        if match:
            counts[match[1] or "any"] += int(match[2])
    return counts


def _kinds(partition: str, time_limit: str, features: str, gres: Sequence[str]) -> list[NodeKind]:
    names = tuple(feature for feature in features.split(",") if feature not in ("", "(null)"))
    without_gpu = NodeKind(partition=partition, features=names, max_time=time_limit)
    kinds = []
    for model, count in gpu_counts(gres).items():
        is_mig = bool(_MIG_PROFILE.search(model))
        kinds.append(without_gpu.replace(gpu=model, gpus_per_node=count, mig=is_mig))
    return kinds or [without_gpu]


def matches_request(kind: NodeKind, resources: Resources) -> bool:
    request = resources.gpu_request()
    if request and (kind.gpu is None or request.model not in (None, kind.gpu)):
        return False
    if request and not resources.gpus and 0 < kind.gpus_per_node < request.count:
        return False
    if resources.partition and kind.partition not in resources.partitions:
        return False
    # Only & and | of Slurm's constraint language are checked. Any other form matches every node.
    if not resources.constraint or re.search(r"[\[(*]", resources.constraint):
        return True
    return any(set(re.split("[&,]", choice)) <= set(kind.features) for choice in resources.constraint.split("|"))


def require_match(kinds: Sequence[NodeKind], resources: Resources) -> None:
    """Raise an error that says what the cluster has, unless some kind of node matches the request."""
    partitions = list(dict.fromkeys(kind.partition for kind in kinds))
    for name in resources.partitions:
        if name not in partitions:
            fix = suggest(name, partitions, otherwise=f"use one of: {', '.join(partitions)}")
            raise InputError(f"there is no partition {name!r}", fix=fix)
    if not any(matches_request(kind, resources) for kind in kinds):
        fix = f"{suggest_gpus(kinds)}; `hpcenv site show` lists their features"
        raise InputError(f"no node has what {resources} asks for", fix=fix)


def suggest_gpus(kinds: Sequence[NodeKind]) -> str:
    offers = [f"gpu:{kind.gpu}:{kind.gpus_per_node or 1} in {kind.partition}" for kind in kinds if kind.gpu]
    listed = ", ".join(dict.fromkeys(offers)).replace(":any:", ":")
    return f"ask for one of: {listed}" if offers else "this cluster lists no GPUs"


def in_service(nodes: list[Node]) -> list[Node]:
    usable = [node for node in nodes if node.in_service]
    if not usable:
        raise InputError("none of those nodes is in service", fix="see `sinfo -R`, or choose another partition with -p")
    return usable


def partition_to_ask(node: Node, request: Resources) -> str:
    """Return the node's partition, unless the request reached it by a name that only the site's filter knows."""
    if request.partition and node.kind.partition not in request.partitions:
        return request.partition
    return node.kind.partition


def request_per_node(nodes: list[Node], request: Resources) -> dict[str, Resources]:
    """Return a request for each node in service, by its name. A node in several partitions uses its first."""
    options = {key: value for key, value in request.options().items() if key != "exclude"}
    requests: dict[str, Resources] = {}
    for node in in_service(nodes):
        on_node = {"nodelist": node.name, "partition": partition_to_ask(node, request)}
        requests.setdefault(node.name, Resources.from_options(options | on_node))
    return requests
