"""The cluster's nodes, as sinfo lists them."""

import re
from dataclasses import dataclass

from hpcenv.launch import slurm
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

    @property
    def in_service(self) -> bool:
        return not _OUT_OF_SERVICE.match(self.state)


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
    for name, *middle, count in (entry.split(":") for entry in slurm.split_gres(gres) if ":" in entry):
        if name == "gpu" and count.isdigit() and int(count):
            model = next((word for word in middle if word != "no_consume"), "any")
            counts[model] = counts.get(model, 0) + int(count)
    return [
        plain.model_copy(update={"gpu": model, "gpus_per_node": count, "mig": bool(_MIG_PROFILE.search(model))})
        for model, count in counts.items()
    ] or [plain]
