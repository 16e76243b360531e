"""Roles: groups of identical tasks that run side by side in one job."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from hpcenv.spec.build import Build
from hpcenv.spec.model import Line, Model, VariableName
from hpcenv.spec.resources import Resources

MAX_TASKS = 1000
RoleKind = Literal["chief", "worker", "ps", "evaluator", "other"]
_KINDS: dict[RoleKind, str] = {
    "ps": r"(ps|pserver|param(eter)?)([_-]?servers?)?",
    "chief": r"chief|master",
    "evaluator": r"eval(uator)?",
    "other": r"tensorboard|jupyter|monitor",
}


def kind_of(name: str) -> RoleKind:
    for kind, pattern in _KINDS.items():
        if re.fullmatch(pattern, name.lower()):
            return kind
    return "worker"


class Ports(Model):
    count: PositiveInt = 1
    first: NonNegativeInt = 0
    """0 means any free ports."""


class RoleSettings(Model):
    """The keys that a role has in a job file too. Its resources are for each task."""

    environment: Line | None = None
    cpus: PositiveInt = 1
    gpus: NonNegativeInt = 0
    gpu_type: Line | None = None
    nodes: PositiveInt | None = None
    resources: Resources = Resources()
    retries: NonNegativeInt = 0
    variables: dict[VariableName, str] = {}


class Role(RoleSettings):
    """A command that runs as one or more tasks."""

    name: str
    command: tuple[str, ...]
    build: Build | None = None
    tasks: int = 1
    memory_mb: int | None = None
    kind: RoleKind = "worker"
    background: bool = False
    """Whether it only serves the other roles, and is stopped when they have ended."""
    min_failed: int | None = 1
    min_succeeded: int | None = None
    ports: dict[str, Ports] = {}
    openpai: bool = False
    component: int = 0
    """Its component of a heterogeneous job."""
    step: tuple[str, ...] = ()
    """srun's options for one task."""

    @property
    def word(self) -> str:
        """The role's name, in a form that can be part of a variable's name."""
        return re.sub(r"\W", "_", self.name)

    @property
    def task_names(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(self.tasks)]

    @property
    def all_ports(self) -> dict[str, Ports]:
        labels = ("http", "master", "ssh") if self.openpai else ("http", "master")
        return dict.fromkeys(labels, Ports()) | self.ports


def problem_with(roles: Sequence[Role]) -> tuple[int, str] | None:
    """Return the index of the first role that cannot run, and the reason."""
    for index, role in enumerate(roles):
        earlier = roles[:index]
        count = max(role.min_failed or 0, role.min_succeeded or 0, role.nodes or 0)
        if not re.fullmatch(r"[A-Za-z0-9_][\w.~-]*", role.name, re.ASCII):
            return index, f"role {role.name}: its name may hold letters, digits and _ . ~ -"
        if role.command in ((), ("",), ("bash", "-c", "")):
            return index, f"role {role.name}: its command is empty"
        if any(other.word == role.word for other in earlier):
            return index, f"role {role.name}: another role has that name"
        if count > role.tasks:
            return index, f"role {role.name}: it has {role.tasks} tasks, so no rule can count {count} of them"
        if sum(other.tasks for other in earlier) + role.tasks > MAX_TASKS:
            return index, f"role {role.name}: a job has at most {MAX_TASKS} tasks"
        if not all(re.fullmatch(r"(?!ip$|node$)\w+", label, re.ASCII) for label in role.ports):
            return index, f"role {role.name}: labels of ports may hold letters, digits and _: {', '.join(role.ports)}"
        if any(ports.count > 100 or ports.first + ports.count > 65536 for ports in role.ports.values()):
            return index, f"role {role.name}: too many ports"
    return (0, "every role is in the background") if roles and all(role.background for role in roles) else None
