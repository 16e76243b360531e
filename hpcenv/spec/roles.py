"""Roles: groups of like tasks that run side by side in one job."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from hpcenv.spec.build import Build
from hpcenv.spec.model import Model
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
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name.lower())), "worker")


class Ports(Model):
    count: PositiveInt = 1
    first: NonNegativeInt = 0
    """With 0, any that are free."""


class Role(Model):
    """Resources are for each task."""

    name: str
    command: tuple[str, ...]
    environment: str | None = None
    build: Build | None = None
    tasks: int = 1
    cpus: int = 1
    memory_mb: int | None = None
    gpus: int = 0
    gpu_type: str | None = None
    nodes: int | None = None
    resources: Resources = Resources()
    kind: RoleKind = "worker"
    background: bool = False
    """It only serves the others, and is stopped when they have ended."""
    min_failed: int | None = 1
    min_succeeded: int | None = None
    retries: int = 0
    ports: dict[str, Ports] = {}
    variables: dict[str, str] = {}
    openpai: bool = False
    component: int = 0
    """Its component of a heterogeneous job."""
    step: tuple[str, ...] = ()
    """srun's options for one task."""

    @property
    def word(self) -> str:
        """Its name as part of a variable's."""
        return re.sub(r"\W", "_", self.name)

    @property
    def task_names(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(self.tasks)]

    @property
    def all_ports(self) -> dict[str, Ports]:
        return dict.fromkeys(("http", "master", *(["ssh"] if self.openpai else [])), Ports()) | self.ports


def problem_with(roles: Sequence[Role]) -> tuple[int, str] | None:
    """The first role that cannot be run as it stands, and why."""
    for number, role in enumerate(roles):
        earlier, counts = roles[:number], (role.min_failed or 0, role.min_succeeded or 0, role.nodes or 0)
        for wrong, why in (
            (
                not re.fullmatch(r"[A-Za-z0-9_][\w.~-]*", role.name, re.ASCII),
                "its name may hold letters, digits and _ . ~ -",
            ),
            (role.command in ((), ("",), ("bash", "-c", "")), "its command is empty"),
            (role.word in [one.word for one in earlier], "another role has that name"),
            (max(counts) > role.tasks, f"it has {role.tasks} tasks, so no rule can count {max(counts)} of them"),
            (sum(one.tasks for one in earlier) + role.tasks > MAX_TASKS, f"a job has at most {MAX_TASKS} tasks"),
            (
                not all(re.fullmatch(r"(?!ip$|node$)\w+", label, re.ASCII) for label in role.ports),
                f"the labels of ports may hold letters, digits and _: {', '.join(role.ports)}",
            ),
            (any(one.count > 100 or one.first + one.count > 65536 for one in role.ports.values()), "too many ports"),
        ):
            if wrong:
                return number, f"role {role.name}: {why}"
    return (0, "every role is in the background") if all(role.background for role in roles) else None
