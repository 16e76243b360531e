"""Packages: as asked for, as pinned, and as installed."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from hpcenv.spec.model import FormatVersion, Line, Model

Manager = Literal["conda", "pip"]
FrameworkName = Literal["tensorflow", "pytorch", "jax"]

FRAMEWORK_PACKAGES: dict[str, FrameworkName] = {
    **dict.fromkeys(("tensorflow", "tensorflow-cpu", "tensorflow-gpu"), "tensorflow"),
    **dict.fromkeys(("torch", "pytorch", "pytorch-cpu", "pytorch-gpu"), "pytorch"),
    "jax": "jax",
}
_TITLES = {"tensorflow": "TensorFlow", "pytorch": "PyTorch", "jax": "JAX"}


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a PyPI requirement such as 'tensorflow==2.0'") from None
    return text


PipRequirement = Annotated[Line, AfterValidator(_requirement)]


def spec_name(spec: str) -> str:
    """The package that a conda spec or PyPI requirement is about."""
    return re.split(r"[^\w.-]", spec.rpartition("::")[2].strip(), maxsplit=1)[0].lower()


class Request(Model):
    """What to solve for."""

    channels: tuple[Line, ...] = ("conda-forge",)
    conda: tuple[Line, ...] = ()
    pip: tuple[PipRequirement, ...] = ()

    def named_versions(self) -> list["Package"]:
        """The packages that are asked for by version."""
        groups: dict[Manager, tuple[str, ...]] = {"conda": self.conda, "pip": self.pip}
        return [
            Package(name=spec_name(spec), version=version[1], manager=manager)
            for manager, specs in groups.items()
            for spec in specs
            if (version := re.search(r"^[\w:./-]+(?:\[.*\])?(?: *==?| ) *(\d+(?:\.\d+)*)", spec))
        ]


class Package(Model):
    name: str
    version: str
    manager: Manager


class Artifact(Package):
    """One exact file. A pin has no `url`, so that it installs through any mirror."""

    file: str
    sha256: str | None = None
    url: str | None = None
    # The rest is for conda packages alone.
    channel: str | None = None
    subdir: str | None = None
    build: str | None = None
    build_number: int | None = None
    noarch: Literal["python", "generic"] | None = None
    md5: str | None = None
    size: int | None = None
    depends: tuple[str, ...] = ()

    def summary(self) -> Package:
        return Package(name=self.name, version=self.version, manager=self.manager)


class Aim(Model):
    """The machine that a request is solved for, where that is not simply this one."""

    platform: str
    glibc: str | None = None
    cuda: str | None = None
    """The newest CUDA that its driver runs; None for a build that is to use no GPU."""
    constraints: tuple[str, ...] = ()
    """Limits on conda packages, which apply only if something needs those packages."""


class Solution(Model):
    """The exact files that satisfy a request on one platform."""

    format: FormatVersion = 1
    platform: str
    request: Request
    packages: tuple[Artifact, ...]

    def of(self, manager: Manager) -> list[Artifact]:
        return [package for package in self.packages if package.manager == manager]


class Framework(Model):
    name: FrameworkName
    version: Line

    def __str__(self) -> str:
        return f"{_TITLES[self.name]} {self.version}".strip()


def framework_among(packages: Iterable[Package]) -> Framework | None:
    """Of several, TensorFlow comes first and JAX last, since some releases of TensorFlow depend on JAX."""
    versions = {str(canonicalize_name(package.name)): package.version for package in packages}
    found = (Framework(name=name, version=versions[key]) for key, name in FRAMEWORK_PACKAGES.items() if key in versions)
    return next(found, None)
