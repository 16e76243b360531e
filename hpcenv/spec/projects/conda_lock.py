"""Read conda-lock.yml. conda-lock has a reader too, but importing it would slow a warm `create` by a sixth."""

import re
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from pydantic import AliasPath, Field, StringConstraints, ValidationError

from hpcenv.spec.document import Document
from hpcenv.spec.model import FormatVersion, Line, Model, OpenModel, VariableName
from hpcenv.spec.packages import Artifact, Manager, Request
from hpcenv.spec.projects.conda_lists import add_locks, artifact_at
from hpcenv.spec.projects.project import Project

_ORIGIN_KEY = ("metadata", "custom_metadata", "hpcenv")
_Token = Annotated[str, StringConstraints(pattern=r"^\w[\w.+!-]*$")]


class Origin(Model):
    """What hpcenv's own locks keep under `custom_metadata`, so that they can recreate the whole environment."""

    format: FormatVersion = 1
    name: Line
    request: Request
    cuda: Literal["conda", "pip", "modules"] | None = None
    modules: tuple[Line, ...] = ()
    variables: dict[VariableName, Line] = {}
    channels: dict[Line, Line] = {}
    """The name of the channel at each URL, so that another site can use its own mirror."""
    built: dict[Line, Line] = {}
    editable: tuple[Line, ...] = ()


class _Hash(OpenModel):
    md5: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")] | None = None
    sha256: Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})?$")] | None = None


class _Entry(OpenModel):
    name: _Token
    version: _Token
    manager: Manager
    platform: _Token
    url: Line
    hash: _Hash = _Hash()
    dependencies: dict[str, str] = {}
    category: str = "main"

    @property
    def lacks_hash(self) -> bool:
        return not (self.hash.md5 or self.hash.sha256 or self.url.startswith("file:"))


class _Lock(OpenModel):
    version: Literal["1"] = "1"
    origin: str = Field("", validation_alias=AliasPath(*_ORIGIN_KEY))
    package: tuple[_Entry, ...]


def read(project: Project, document: Document) -> None:
    lock = document.validate(_Lock)
    origin = _origin(document, lock.origin)
    by_platform: dict[str, dict[tuple[str, str], Artifact]] = {}
    for index, entry in enumerate(lock.package):
        where = document.where(("package", index))
        # `conda-lock install` also installs development packages, but not extras.
        if entry.category in ("main", "dev"):
            artifact = _conda(entry, where, origin) if entry.manager == "conda" else _pip(entry, origin)
            by_platform.setdefault(entry.platform, {})[entry.manager, artifact.name] = artifact
            project.record_origin(entry.name, where)
    if not by_platform:
        raise document.error(("package",), "the lock lists no packages", fix="run `conda-lock` again")
    if unhashed := [entry.name for entry in lock.package if entry.lacks_hash]:
        project.note(f"there is no hash to check for {', '.join(dict.fromkeys(unhashed))}")
    if extras := sorted({entry.category for entry in lock.package} - {"main", "dev"}):
        project.note(f"left out the categories {', '.join(extras)}")
    add_locks(project, {platform: list(packages.values()) for platform, packages in by_platform.items()})
    if origin:
        project.title, project.locked_request = origin.name, origin.request
        project.settings = origin.model_dump(include={"cuda", "modules", "variables"})


def _origin(document: Document, text: str) -> Origin | None:
    try:
        return Origin.model_validate_json(text) if text else None
    except ValidationError:
        message = "hpcenv's part of this lock is damaged, or from a newer hpcenv"
        fix = "upgrade hpcenv, or delete that key to install only the packages"
        raise document.error(_ORIGIN_KEY, message, fix=fix) from None


def _conda(entry: _Entry, where: str, origin: Origin | None) -> Artifact:
    artifact = artifact_at(entry.url, where, md5=entry.hash.md5, sha256=entry.hash.sha256 or None)
    depends = tuple(f"{name} {limit}".strip().removesuffix(" *") for name, limit in entry.dependencies.items())
    channel_names = origin.channels if origin else {}
    channel = channel_names.get(artifact.channel or "", artifact.channel)
    return artifact.replace(depends=depends, channel=channel)


def _pip(entry: _Entry, origin: Origin | None) -> Artifact:
    commit = re.search(r"@([0-9a-f]{40})(#|$)", entry.url) if entry.url.startswith("git+") else None
    name = canonicalize_name(entry.name)
    return Artifact(
        name=name,
        version=entry.version,
        manager="pip",
        file=unquote(urlsplit(entry.url).path).rpartition("/")[2],
        url=entry.url,
        sha256=entry.hash.sha256 if len(entry.hash.sha256 or "") == 64 else None,
        md5=entry.hash.md5,
        commit=commit[1] if commit else None,
        editable=bool(origin and name in origin.editable),
        built_from=origin.built.get(name) if origin else None,
    )
