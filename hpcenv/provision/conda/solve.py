"""Solve a request for conda packages. What cannot be had is named, with its line, or in an export gives way."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import space
from hpcenv.provision.conda import channels
from hpcenv.provision.conda.install import NETWORK_FIX, ask_rattler
from hpcenv.provision.context import InstallContext, WorkerError
from hpcenv.redact import without_credentials
from hpcenv.spec.conda_spec import CondaSpec, spec_name, with_channel
from hpcenv.spec.frameworks import (
    CONDA_VARIANTS,
    FRAMEWORK_PACKAGES,
    PYPI_NAMES,
)
from hpcenv.spec.packages import Artifact, Request, SolveTarget, exact_version
from hpcenv.spec.versions import major, release

_ROUNDS = 30
_ESSENTIAL = ("python", "cudatoolkit", "cudnn", "pytorch-cuda", *CONDA_VARIANTS, *FRAMEWORK_PACKAGES)


def solve_conda(
    request: Request,
    aim: SolveTarget,
    context: InstallContext,
    *,
    preferred: Sequence[Artifact],
    origins: Mapping[str, str],
) -> list[Artifact]:
    """`preferred` packages are kept where the request allows."""
    try:
        with context.progress.task("solving conda packages"):
            return _Solver(request, aim, context, preferred, origins).solve()
    except WorkerError as error:
        said = _excerpt(error.message)
        if error.kind == "InvalidMatchSpecError":
            raise InputError(f"a conda package is miswritten: {said}", fix="write it as `numpy=1.19`") from None
        raise space.shortage_in(said) or HpcenvError(
            f"cannot read the conda channel: {said}", fix=NETWORK_FIX
        ) from None


def _excerpt(message: str) -> str:
    return "\n".join(line[:200] for line in message.strip().splitlines()[:12])


def _looser(spec: str) -> list[str]:
    """The same version in any build, then any patch of its release. Python and the framework go no further."""
    pin = CondaSpec.parse(spec)
    if not pin.version:
        return []
    versions = [pin.version, release(pin.version)]
    if pin.name not in _ESSENTIAL:
        versions += [str(major(pin.version)), ""]
    forms = list(dict.fromkeys(map(pin.at_version, versions)))
    return forms if pin.build else forms[1:]


@dataclass
class _Solver:
    request: Request
    aim: SolveTarget
    context: InstallContext
    preferred: Sequence[Artifact]
    origins: Mapping[str, str]
    specs: dict[str, str] = field(init=False)
    """What each spec of the request has become."""

    def __post_init__(self) -> None:
        self.specs = {spec: spec for spec in self.request.conda}
        named = filter(None, (CondaSpec.parse(spec).channel for spec in self.specs))
        self._name_of = {channels.url_of(name, self.context): name for name in [*self.request.channels, *named]}

    def solve(self) -> list[Artifact]:
        # A package that is pinned under pip: may come from conda too, as another's dependency.
        lines = (line for line in self.request.pip if ";" not in line)
        wishes = [f"{spec_name(line)}=={version}" for line in lines if (version := exact_version(line))]
        wishes = [wish for wish in wishes if re.fullmatch(r"[\w.-]+==[\d.]+", wish)]
        if wishes and isinstance(found := self._attempt(wishes, strict=True), list):
            return found
        conflict = found = self._attempt([], strict=True)
        if isinstance(conflict, str) and self._replace_missing():
            found = self._attempt([], strict=True)
        several = len(self._name_of) > 1
        if isinstance(found, str) and several:
            self.context.progress.note("letting later channels supply what earlier ones cannot, as conda does")
            found = self._attempt([], strict=False)
        for _ in range(_ROUNDS):
            if isinstance(found, str) and self.request.exported and self._loosen(found):
                found = self._attempt([], strict=not several)
        if isinstance(found, str):
            raise self._conflict(found)
        versions = {package.name: package.version for package in found}
        for asked, spec in self.specs.items():
            name, was = spec_name(spec), CondaSpec.parse(asked)
            if spec != asked and was.version and (was.build or was.version != versions.get(name)):
                same = release(was.version) == release(versions.get(name, ""))
                say = self.context.progress.note if same else self.context.progress.warn
                say(f"{self._where(asked)}took {name} {versions.get(name)}, since {asked} cannot be had here")
        return found

    def _qualified(self, spec: str) -> str:
        channel = CondaSpec.parse(spec).channel
        return with_channel(spec, channels.url_of(channel, self.context)) if channel else spec

    def _ask(self, verb: str, specs: Sequence[str], **more: Any) -> Any:
        question: dict[str, Any] = {"channels": list(self._name_of), "specs": list(map(self._qualified, specs))}
        cache = self.context.cache / "repodata"
        if any(without_credentials(url) != url for url in self._name_of):
            # rattler keeps each index's URL beside it, password and all.
            cache = self.context.cache / f"repodata-{os.geteuid()}"
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        question |= {"platform": self.aim.platform, "cache": cache}
        return ask_rattler(verb, question | more, self.context)

    def _attempt(self, wishes: list[str], *, strict: bool) -> list[Artifact] | str:
        """The packages, or the solver's account of the conflict."""
        usable = [one for one in self.preferred if one.subdir in (self.aim.platform, "noarch") and one.depends]
        preferred = [
            one for one in channels.locate(usable, self.context) if (one.url or "").startswith((*self._name_of,))
        ]
        try:
            answer = self._ask(
                "solve",
                list(self.specs.values()),
                glibc=self.aim.glibc or platform.libc_ver()[1],
                cuda=self.aim.cuda,
                constraints=[*self.aim.constraints, *wishes],
                preferred=[package.model_dump() for package in preferred],
                strict=strict,
            )
        except WorkerError as error:
            if error.kind != "SolverError":
                raise
            return error.message
        name_of = {without_credentials(url): name for url, name in self._name_of.items()}
        for fields in answer:
            fields["channel"] = name_of.get(without_credentials(fields["channel"]).rstrip("/"), fields["channel"])
        return sorted((Artifact(**fields) for fields in answer), key=lambda package: package.name)

    def _where(self, spec: str) -> str:
        where = self.origins.get(canonicalize_name(spec_name(spec)))
        return f"{where}: " if where else ""

    def _replace_missing(self) -> bool:
        """Whether any spec gave way. Fails on those that nothing in the channels matches."""
        forms = {spec: [spec, *(_looser(spec) if self.request.exported else ())] for spec in self.specs}
        names = [spec_name(spec) for spec in self.specs]
        offered = set(self._ask("offered", [*(form for group in forms.values() for form in group), *names]))
        chosen = {spec: [one for one in group if self._qualified(one) in offered] for spec, group in forms.items()}
        if missing := [spec for spec, group in chosen.items() if not group]:
            raise self._missing(missing, offered)
        self.specs = {spec: group[0] for spec, group in chosen.items()}
        return any(spec != form for spec, form in self.specs.items())

    def _missing(self, missing: list[str], offered: set[str]) -> InputError:
        places = " or ".join(self.request.channels)
        lines = [f"{self._where(spec)}{spec!r} is not on {CondaSpec.parse(spec).channel or places}" for spec in missing]
        first = CondaSpec.parse(missing[0])
        for_pip = PYPI_NAMES.get(first.name, first.name) + (f"=={first.version}" if first.version else "")
        other = (
            "choose another version" if first.name in offered else "check its spelling, or add the channel that has it"
        )
        fix = f"{other}; or, if it is on PyPI, move it under pip: as {for_pip!r}"
        return InputError("\n".join(lines), fix=fix)

    def _blamed(self, conflict: str) -> list[str]:
        """The request's own specs are at the top level of the solver's tree, or are what a branch runs into."""
        tops = re.findall(
            r"^(?:[├└]─ |.*Cannot solve the request because of: |.*conflicts with )(\S+)", conflict, re.MULTILINE
        )
        tops += re.findall(r"([\w.-]+) .*for which no candidates", conflict)
        return [spec for spec in self.specs if spec_name(spec) in map(spec_name, tops)]

    def _loosen(self, conflict: str) -> bool:
        """Loosen by one step those that the conflict names. The essential ones give way only if no other can."""
        looser = {spec: forms[0] for spec in self._blamed(conflict) if (forms := _looser(self.specs[spec]))}
        self.specs |= {spec: form for spec, form in looser.items() if spec_name(spec) not in _ESSENTIAL} or looser
        return bool(looser)

    def _conflict(self, conflict: str) -> InputError:
        lines = [f"{self._where(spec)}asks for {spec}" for spec in self._blamed(conflict) if self._where(spec)]
        return InputError(
            "\n".join(["the conda packages cannot be installed together:", *lines, _excerpt(conflict)]),
            fix="loosen or remove the version of one of the packages above",
        )
