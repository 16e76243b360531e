"""The cluster's nodes, as sinfo lists them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hpcenv.errors import InputError, ProcessError, suggest
from hpcenv.launch import slurm
from hpcenv.launch.slurm import ask
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.target import NodeKind


@dataclass(frozen=True)
class Node:
    """A node in one of its partitions, with one of its types of GPU."""

    name: str
    state: str
    kind: NodeKind

    @property
    def in_service(self) -> bool:
        return not _OUT_OF_SERVICE.match(self.state)


def matches_request(kind: NodeKind, resources: Resources) -> bool:
    request = resources.gpu_request()
    if request and (kind.gpu is None or request.model not in (None, kind.gpu)):
        return False
    if request and not resources.gpus and 0 < kind.gpus_per_node < request.count:
        return False
    if resources.partition and kind.partition not in resources.partition.split(","):
        return False
    # Of Slurm's constraint language, only `&` and `|` are weighed; any other form rules nothing out.
    if not resources.constraint or re.search(r"[\[(*]", resources.constraint):
        return True
    return any(set(re.split("[&,]", choice)) <= set(kind.features) for choice in resources.constraint.split("|"))


def require_match(kinds: Sequence[NodeKind], resources: Resources) -> None:
    partitions = list(dict.fromkeys(kind.partition for kind in kinds))
    for name in (resources.partition or "").split(","):
        if name and name not in partitions:
            fix = suggest(name, partitions, otherwise=f"use one of: {', '.join(partitions)}")
            raise InputError(f"there is no partition {name!r}", fix=fix)
    if not any(matches_request(kind, resources) for kind in kinds):
        offers = dict.fromkeys(
            f"gpu:{k.gpu}:{k.gpus_per_node or 1} in {k.partition}".replace(":any", "") for k in kinds if k.gpu
        )
        fix = f"ask for one of: {', '.join(offers)}" if offers else "this cluster lists no GPUs"
        raise InputError(f"no node has what {resources} asks for", fix=f"{fix}; `hpcenv site show` has their features")


def matching_nodes(resources: Resources) -> list[Node]:
    """The nodes that a request could land on, by its partition, GPUs, constraint, --nodelist and --exclude."""
    if not slurm.is_installed():
        raise InputError("this needs Slurm, and there is none here", fix="run it on the cluster's login node")
    every, options = list_nodes(), resources.options()
    require_match([node.kind for node in every], resources)
    only, without = (slurm.expand_hosts(options.get(key) or "") for key in ("nodelist", "exclude"))
    named = [node for node in every if node.name not in without and (not only or node.name in only)]
    if not (chosen := [node for node in named if matches_request(node.kind, resources)]):
        raise InputError(f"no node is left by {resources}", fix="check the names against `sinfo -N`")
    return chosen


# Marks such as * (not responding) and ~ (powered down) follow the state.
_OUT_OF_SERVICE = re.compile(r"down|drain|drng|fail|maint|future|inval|unk|reboot|.*\*")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


def list_nodes() -> list[Node]:
    """Raises ProcessError if sinfo is closed to users or the controller does not answer."""
    return parse_nodes(slurm.ask("sinfo", "--noheader", "--Node", "--format=%N|%R|%a|%T|%l|%f|%G"))


def parse_nodes(rows: list[list[str]]) -> list[Node]:
    kinds: dict[tuple[str, ...], list[NodeKind]] = {}
    nodes = []
    for name, partition, available, state, *rest in rows:
        key = (partition, *rest)
        if key not in kinds:
            kinds[key] = _kinds(*key)
        nodes += [
            Node(name, state if available == "up" else f"down ({available} partition)", one) for one in kinds[key]
        ]
    return nodes


def _kinds(partition: str, limit: str, features: str, gres: str) -> list[NodeKind]:
    named = tuple(feature for feature in features.split(",") if feature not in ("", "(null)"))
    plain = NodeKind(partition=partition, features=named, max_time=limit)
    counts: dict[str, int] = {}
    for name, *middle, count in (entry.split(":") for entry in split_gres(gres) if ":" in entry):
        if name == "gpu" and count.isdigit() and int(count):
            model = next((word for word in middle if word != "no_consume"), "any")
            counts[model] = counts.get(model, 0) + int(count)
    return [
        plain.model_copy(update={"gpu": model, "gpus_per_node": count, "mig": bool(_MIG_PROFILE.search(model))})
        for model, count in counts.items()
    ] or [plain]


@dataclass(frozen=True)
class NodeGroup:
    """The nodes of one partition that are alike."""

    partition: str
    up: bool
    max_minutes: float
    gres: tuple[str, ...]


def node_groups() -> list[NodeGroup]:
    """Empty if sinfo is closed to users."""
    try:
        rows = ask("sinfo", "--noheader", "--format=%R|%a|%l|%G")
    except ProcessError:
        return []
    return [NodeGroup(name, state == "up", minutes(limit), split_gres(gres)) for name, state, limit, gres in rows]


def partition_sizes() -> tuple[dict[str, int], str]:
    """How many nodes each partition has, and which is the default. Empty if sinfo is closed to users."""
    try:
        rows = ask("sinfo", "--noheader", "--format=%P|%D")
    except ProcessError:
        return {}, ""
    default = next((name[:-1] for name, _ in rows if name.endswith("*")), "")
    return {name.rstrip("*"): int(count) for name, count in rows if count.isdigit()}, default


def split_gres(text: str) -> tuple[str, ...]:
    # The socket lists in parentheses hold commas too, and "(null)" means none.
    return tuple(entry for entry in re.sub(r"\([^)]*\)", "", text).split(",") if entry)
