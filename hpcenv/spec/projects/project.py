"""What a project's files ask for, as it is gathered line by line."""

import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Indexes, Request, Solution

_GENERIC = re.compile(r"(environment|env|requirements|pyproject|uv|conda|conda-lock|spec-file|explicit|conda-linux-.*)")


@dataclass
class Project:
    path: Path
    title: str | None = None
    channels: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    direct: list[str] = field(default_factory=list)
    editable: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    indexes: Indexes = field(default_factory=Indexes)
    pip_flags: list[str] = field(default_factory=list)
    as_of: date | None = None
    exported: bool = False
    needs_python: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    made_on: str | None = None
    """Windows or macOS, where the file says so."""
    locks: list[Solution] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    """The keys of a recipe that hpcenv's own locks carry."""
    stated: Request | None = None
    """The request that hpcenv's own locks carry."""
    notes: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        stem = re.sub(r"(\.conda|[.-])-?lock$", "", self.path.stem) if self.path.stem != "conda-lock" else "conda"
        name = self.title or (self.path.absolute().parent.name if _GENERIC.fullmatch(stem) else stem)
        return re.sub(r"[^A-Za-z0-9_.+-]", "_", name.rpartition("/")[2]).lstrip("_.+-")[:64] or "environment"

    def seen(self, spec: str, where: str) -> None:
        self.origins.setdefault(canonicalize_name(spec_name(spec)), where)

    def note(self, where: str, change: str) -> None:
        self.notes.append(f"{where}: {change}")

    def note_about(self, spec: str, change: str) -> None:
        self.note(self.origins.get(canonicalize_name(spec_name(spec)), str(self.path)), change)

    def add_index(self, kind: str, place: str) -> None:
        known = getattr(self.indexes, kind)
        self.indexes = self.indexes.model_copy(update={kind: tuple(dict.fromkeys([*known, place]))})

    def request(self) -> Request:
        lists = ("conda", "pip", "direct", "editable", "constraints", "overrides", "pip_flags")
        if self.stated and self.locks:
            return self.stated
        return Request(
            channels=tuple(dict.fromkeys(self.channels)) or Request().channels,
            hashes=self.hashes,
            indexes=self.indexes,
            as_of=self.as_of,
            exported=self.exported,
            **{key: tuple(dict.fromkeys(getattr(self, key))) for key in lists},
        )
