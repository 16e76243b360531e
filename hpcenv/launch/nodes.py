"""Read the cluster's nodes. This is the only file that runs sinfo."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hpcenv.errors import InputError, suggest
from hpcenv.launch import slurm
from hpcenv.spec.resources import Resources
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


def list_nodes() -> list[Node]:
    """List the nodes, in the site's order of partitions. Raises ProcessError if sinfo gives no answer."""
    return parse_nodes(slurm.rows_of("sinfo", "--noheader", "--Node", "--sort=#P,N", "--format=%N|%P|%a|%T|%l|%f|%G"))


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
    if resources.partition and kind.partition not in resources.partition.split(","):
        return False
    # Only & and | of Slurm's constraint language are checked. Any other form matches every node.
    if not resources.constraint or re.search(r"[\[(*]", resources.constraint):
        return True
    return any(set(re.split("[&,]", choice)) <= set(kind.features) for choice in resources.constraint.split("|"))


def require_match(kinds: Sequence[NodeKind], resources: Resources) -> None:
    """Raise an error that says what the cluster has, unless some kind of node matches the request."""
    partitions = list(dict.fromkeys(kind.partition for kind in kinds))
    for name in (resources.partition or "").split(","):
        if name and name not in partitions:
            fix = suggest(name, partitions, otherwise=f"use one of: {', '.join(partitions)}")
            raise InputError(f"there is no partition {name!r}", fix=fix)
    if not any(matches_request(kind, resources) for kind in kinds):
        fix = f"{suggest_gpus(kinds)}; `hpcenv site show` lists their features"
        raise InputError(f"no node has what {resources} asks for", fix=fix)


def suggest_gpus(kinds: Sequence[NodeKind]) -> str:
    offers = [f"gpu:{kind.gpu}:{kind.gpus_per_node or 1} in {kind.partition}" for kind in kinds if kind.gpu]
    listed = ", ".join(dict.fromkeys(offers)).replace(":any:", ":")
    return f"ask for one of: {listed}" if offers else "this cluster lists no GPUs"


def matching_nodes(resources: Resources) -> list[Node]:
    """List the nodes that a request could run on, by its partition, GPUs, constraint, --nodelist and --exclude."""
    if not slurm.is_installed():
        raise InputError("this needs Slurm, and there is none here", fix="run it on the cluster's login node")
    nodes = sorted(list_nodes(), key=lambda node: node.name)
    require_match([node.kind for node in nodes], resources)
    excluded = slurm.expand_hosts(resources.options().get("exclude"))
    nodes = [node for node in nodes if node.name not in excluded and matches_request(node.kind, resources)]
    if wanted := slurm.expand_hosts(resources.options().get("nodelist")):
        nodes = [node for node in nodes if node.name in wanted]
    if not nodes:
        raise InputError(f"no node is left by {resources}", fix="check the names against `sinfo -N`")
    return nodes


def in_service(nodes: list[Node]) -> list[Node]:
    usable = [node for node in nodes if node.in_service]
    if not usable:
        raise InputError("none of those nodes is in service", fix="see `sinfo -R`, or choose another partition with -p")
    return usable


def request_per_node(nodes: list[Node], request: Resources) -> dict[str, Resources]:
    """Return a request for each node in service, by its name. A node in several partitions uses its first."""
    options = {key: value for key, value in request.options().items() if key != "exclude"}
    requests: dict[str, Resources] = {}
    for node in in_service(nodes):
        on_node = {"nodelist": node.name, "partition": node.kind.partition}
        requests.setdefault(node.name, Resources.from_options(options | on_node))
    return requests
