"""Packages: as asked for, as pinned, and as installed."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, StringConstraints

from hpcenv.spec.conda_spec import CondaSpec
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES, FRAMEWORKS, FrameworkName
from hpcenv.spec.model import FormatVersion, Line, Model

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Manager = Literal["conda", "pip"]


def repository_and_revision(url: str) -> tuple[str, str]:
    """Split pip's git+URL@REVISION. The repository's URL has no user or password."""
    parts = urlsplit(url.removeprefix("git+"))
    path, _, revision = parts.path.partition("@")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}", revision


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a PyPI requirement such as 'tensorflow==2.0'") from None
    return text


PipRequirement = Annotated[Line, AfterValidator(_requirement)]


def exact_version(requirement: str) -> str | None:
    """The one version that a PyPI requirement allows, if it names one."""
    for specifier in Requirement(requirement).specifier:
        if specifier.operator in ("==", "===") and "*" not in specifier.version:
            return specifier.version
    return None


class Indexes(Model):
    """Where PyPI packages are looked for. `${VARIABLES}` in these are filled in only when they are used."""

    default: Line | None = None
    extra: tuple[Line, ...] = ()
    only: dict[Line, Line] = {}
    """For a package, the one index that it comes from, and that no other package may come from."""
    find_links: tuple[Line, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[Line, ...] = ()
    pytorch: Annotated[str, StringConstraints(pattern=r"^\w[\w.]*$")] | None = None
    """The one of PyTorch's own indexes that hpcenv chose, such as cu126. Each site's profile gives its address."""


class Request(Model):
    """What to solve for."""

    channels: tuple[Line, ...] = ("conda-forge",)
    conda: tuple[Line, ...] = ()
    pip: tuple[PipRequirement, ...] = ()
    direct: tuple[Line, ...] = ()
    """URLs of repositories, archives and folders, whose packages' names are not given."""
    editable: tuple[Line, ...] = ()
    """`file://` URLs of folders that are used in place, not copied."""
    constraints: tuple[PipRequirement, ...] = ()
    overrides: tuple[PipRequirement, ...] = ()
    hashes: dict[str, tuple[str, ...]] = {}
    """For each PyPI package that has any, the SHA-256 sums of the files that are allowed."""
    indexes: Indexes = Indexes()
    pip_flags: tuple[Line, ...] = ()
    """Any of --pre, --no-deps, --no-binary=NAME and --only-binary=NAME."""
    as_of: date | None = None
    exported: bool = False
    """The conda versions come from an export, so one that is not available may be changed."""
    cpu: bool = False
    """CPU builds are wanted, whatever GPUs the nodes have."""
    no_isolation: tuple[Line, ...] = ()
    """PyPI packages that are built against the environment's own packages. `:all:` stands for every one."""
    build_requires: dict[Line, tuple[PipRequirement, ...]] = {}
    """For a PyPI package, what its build needs beyond what it declares."""
    later: dict[Line, date] = {}
    """PyPI packages that may be newer than `as_of`, each with its own last day."""

    @property
    def uses_pypi(self) -> bool:
        return bool(self.pip or self.direct or self.editable)

    def local_urls(self) -> list[str]:
        """The files and folders that are copied into a build, and may change afterwards."""
        urls = [*self.direct, *(Requirement(line).url or "" for line in self.pip if "@" in line)]
        return [url for url in urls if url.startswith("file:")]

    def git_revisions(self) -> dict[str, str]:
        """The branch, tag or commit that is asked for in each repository. It is empty for the default branch."""
        urls = [match[0] for line in (*self.pip, *self.direct) if (match := re.search(r"git\+\S+", line))]
        return dict(map(repository_and_revision, urls))

    def named_versions(self) -> list["Package"]:
        """The packages that are asked for by version."""
        groups: dict[Manager, tuple[str, ...]] = {"conda": self.conda, "pip": self.pip}
        packages = []
        for manager, specs in groups.items():
            for spec in map(CondaSpec.parse, specs):
                if spec.named_version:
                    packages.append(Package(name=spec.name, version=spec.named_version, manager=manager))
        return packages


class Package(Model):
    name: str
    version: str
    manager: Manager


class File(Model):
    """A file, identified by its name and contents."""

    file: Annotated[str, StringConstraints(pattern=r"^[^/.][^/]*$")]
    sha256: Sha256


class Artifact(Package):
    """One exact file. A pin has no `url`, so that it installs through any mirror."""

    file: str
    sha256: Sha256 | None = None
    url: str | None = None
    commit: str | None = None
    """Set for a package from git, whose `url` ends in it."""
    editable: bool = False
    built_from: str | None = None
    """For a wheel that hpcenv built and keeps, its source and settings in words."""
    wheel: File | None = None
    """What was built from a source archive or a commit."""
    built_against: str | None = None
    """For a wheel that was built against the environment's own packages, which ones, in words."""
    gpus: tuple[str, ...] = ()
    """The TORCH_CUDA_ARCH_LIST of such a wheel."""
    # The rest is only for conda packages.
    channel: str | None = None
    subdir: str | None = None
    build: str | None = None
    build_number: int | None = None
    noarch: Literal["python", "generic"] | None = None
    md5: str | None = None
    size: int | None = None
    depends: tuple[str, ...] = ()

    @property
    def installed_file(self) -> File | None:
        return self.wheel or (File(file=self.file, sha256=self.sha256) if self.sha256 else None)

    @property
    def repository(self) -> str:
        """Of a package from git."""
        return repository_and_revision(self.url or "")[0]

    def summary(self) -> Package:
        return Package(name=self.name, version=self.version, manager=self.manager)


class Constraints(Model):
    """hpcenv's own limits on versions. Each applies only if something needs that package."""

    conda: tuple[Line, ...] = ()
    pip: tuple[PipRequirement, ...] = ()


class SolveTarget(Model):
    """The machine that a request is solved for, where that is not simply this one."""

    platform: str
    glibc: str | None = None
    cuda: str | None = None
    """The newest CUDA that its driver runs; None for a build that is to use no GPU."""
    constraints: tuple[str, ...] = ()
    """Limits on conda packages, which apply only if something needs those packages."""
    as_of: date | None = None
    """Leave out the conda packages that were built after this day."""


class Solution(Model):
    """The exact files that satisfy a request on one platform."""

    format: FormatVersion = 1
    platform: str
    request: Request
    packages: tuple[Artifact, ...]

    def of(self, manager: Manager) -> list[Artifact]:
        return [package for package in self.packages if package.manager == manager]


class Change(Model):
    """How one package differs between two builds. One that was added has no `before`; one removed, no `after`."""

    name: str
    manager: Manager
    before: str | None
    after: str | None


def changes(before: Iterable[Package], after: Iterable[Package]) -> tuple[Change, ...]:
    old = {(package.name, package.manager): package for package in before}
    new = {(package.name, package.manager): package for package in after}
    result = []
    for name, manager in sorted(old.keys() | new.keys()):
        was, now = old.get((name, manager)), new.get((name, manager))
        labels = [package.version if package else None for package in (was, now)]
        if labels[0] == labels[1] and isinstance(was, Artifact) and isinstance(now, Artifact):
            labels = [version_in_detail(was), version_in_detail(now)]
        if labels[0] != labels[1]:
            result.append(Change(name=name, manager=manager, before=labels[0], after=labels[1]))
    return tuple(result)


def version_in_detail(package: Package) -> str:
    """The version and, where the exact file is known, its build or the start of its commit or hash."""
    if not isinstance(package, Artifact):
        return package.version
    return f"{package.version} {package.build or (package.commit or package.sha256 or '')[:8]}".strip()


class Framework(Model):
    name: FrameworkName
    version: Line

    def __str__(self) -> str:
        return f"{FRAMEWORKS[self.name].title} {self.version}".strip()


def framework_among(packages: Iterable[Package]) -> Framework | None:
    """The framework among these packages. Of several, it is the first in the table of frameworks."""
    return next(iter(frameworks_among(packages)), None)


def frameworks_among(packages: Iterable[Package]) -> list[Framework]:
    """Every framework among these packages, in the order of the table of frameworks."""
    versions = {str(canonicalize_name(package.name)): package.version for package in packages}
    frameworks: dict[FrameworkName, Framework] = {}
    for package, name in FRAMEWORK_PACKAGES.items():
        if package in versions:
            frameworks.setdefault(name, Framework(name=name, version=versions[package]))
    return list(frameworks.values())
