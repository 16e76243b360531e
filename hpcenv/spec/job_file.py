"""A job file: roles, each with its command, environment and resources."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt, model_validator

from hpcenv import folders
from hpcenv.spec.document import Document
from hpcenv.spec.model import FormatVersion, Line, Model, VariableName
from hpcenv.spec.resources import Memory, Resources, megabytes
from hpcenv.spec.roles import Ports, Role, RoleKind, RoleSettings, kind_of, problem_with

ServiceName = Literal["jupyter", "tensorboard", "vscode"]


def _as_arguments(command: Any) -> Any:
    return ("bash", "-c", command) if isinstance(command, str) else command


class _RoleEntry(RoleSettings):
    command: Annotated[tuple[str, ...], BeforeValidator(_as_arguments, json_schema_input_type=str | list[str])]
    tasks: PositiveInt = 1
    memory: Memory | None = None
    kind: RoleKind | None = None
    background: bool | None = None
    min_failed: NonNegativeInt = 1
    min_succeeded: NonNegativeInt = 0
    ports: dict[Line, PositiveInt] = {}


class _JobSettings(Model):
    environment: Line | None = None
    resources: Resources = Resources()
    variables: dict[VariableName, str] = {}
    retries: NonNegativeInt = 0
    serve: ServiceName | None = None
    logdir: Line | None = None


class JobFile(_JobSettings):
    format: FormatVersion = 1
    name: Line | None = None
    description: str = ""
    files: tuple[Line, ...] = ()
    stage: tuple[Line, ...] = ()
    roles: dict[Line, _RoleEntry] = {}

    @model_validator(mode="after")
    def _has_work(self) -> "JobFile":
        if bool(self.roles) == bool(self.serve):
            raise ValueError("a job file needs either `roles` or `serve`")
        return self


class JobPlan(_JobSettings):
    """What a job file asks for, whether it is hpcenv's own kind or OpenPAI's."""

    name: str
    roles: tuple[Role, ...] = ()
    secrets: dict[str, str] = {}
    files: tuple[Path, ...] = ()
    stage: tuple[Path, ...] = ()
    binds: tuple[Path, ...] = ()
    """Folders to mount. Those that do not exist are made before the job starts."""
    warnings: tuple[str, ...] = ()
    obstacles: tuple[tuple[str, str], ...] = ()
    """The problems that stop it from running at this site, each with its fix. A dry run only warns about them."""


def read(document: Document) -> JobPlan:
    file = document.validate(JobFile)
    roles = [_role(name, entry, file) for name, entry in file.roles.items()]
    if problem := problem_with(roles):
        raise document.error(("roles", roles[problem[0]].name), problem[1], fix="correct that role")
    same = {key: getattr(file, key) for key in _JobSettings.model_fields}
    files, stage = _paths(document, "files", file.files), _paths(document, "stage", file.stage)
    return JobPlan(name=file.name or document.path.stem, roles=tuple(roles), files=files, stage=stage, **same)


def _paths(document: Document, key: str, texts: tuple[str, ...]) -> tuple[Path, ...]:
    paths: dict[str, Path] = {}
    for index, text in enumerate(texts):
        path = folders.expand(document.path.parent / os.path.expanduser(os.path.expandvars(text)))
        if not path.exists():
            raise document.error((key, index), f"there is no {path}", fix="give it relative to the job file")
        if path.name in paths:
            raise document.error((key, index), f"two of these are called {path.name}", fix="list their folders")
        paths[path.name] = path
    return tuple(paths.values())


def _role(name: str, entry: _RoleEntry, file: JobFile) -> Role:
    kind = entry.kind or kind_of(name)
    all_kinds = {other.kind or kind_of(key) for key, other in file.roles.items()}
    serves_others = kind in ("ps", "other") and ("chief" in all_kinds or "worker" in all_kinds)
    settings = {key: getattr(entry, key) for key in ("command", "tasks", *RoleSettings.model_fields)}
    settings["environment"] = entry.environment or file.environment
    return Role(
        name=name,
        memory_mb=megabytes(entry.memory) if entry.memory else None,
        kind=kind,
        background=serves_others if entry.background is None else entry.background,
        min_failed=entry.min_failed or None,
        min_succeeded=entry.min_succeeded or None,
        ports={label: Ports(count=count) for label, count in entry.ports.items()},
        **settings,
    )
