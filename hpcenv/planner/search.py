"""Find the release of each framework that both the nodes and the other packages allow.

The recipe is first solved with no release chosen. That shows each framework, also one that another package brings, and
the newest release that the date and the other packages allow. The planner then chooses within such limits, just as it
would if the user had written them. A release that cannot be solved, or that its companions refuse, is ruled out.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from packaging.version import Version

from hpcenv.cuda import companions, fit, needs, wheels
from hpcenv.errors import HpcenvError, InputError
from hpcenv.planner import exact, holds
from hpcenv.planner.draft import Draft, Notes
from hpcenv.planner.fit import first_failure
from hpcenv.planner.steps import Knowledge
from hpcenv.provision.prefix.forecast import Forecast
from hpcenv.provision.prefix.prebuilt import report_prebuilt
from hpcenv.provision.pypi.uv import SourceBuildError
from hpcenv.spec.build_spec import Found, PackageSpec
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES
from hpcenv.spec.packages import Artifact, Framework, Solution
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.versions import numbers, release
from hpcenv.workspace import Workspace

# Backtracking often ends at a release so old that it comes only as source, and no longer builds.
UNSOLVABLE = (InputError, SourceBuildError)
_HOLD_ROUNDS = 3
Score = tuple[int, int]


@dataclass(frozen=True)
class Candidate:
    spec: PackageSpec
    solution: Solution
    notes: Notes
    wants_gpu: bool

    @cached_property
    def requirements(self) -> needs.NodeRequirements:
        return exact.requirements_of(self.spec.recipe, self.solution)

    @cached_property
    def mismatches(self) -> list[companions.Mismatch]:
        return holds.mismatches_in(self.solution, self.requirements)

    @cached_property
    def misfits(self) -> list[str]:
        """For each target that it does not fit, the reason."""
        checks = (first_failure(self.requirements, target, gpu=self.wants_gpu) for target in self.spec.targets)
        return [check.detail for check in checks if check]

    @property
    def score(self) -> Score:
        """Higher is better: first the number of targets that it fits, and then how few companions are wrong."""
        return len(self.spec.targets) - len(self.misfits), -len(self.mismatches)

    @property
    def is_perfect(self) -> bool:
        return not (self.misfits or self.mismatches)

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.solution.of("pip")}

    @property
    def frameworks(self) -> dict[str, str]:
        """The version of each framework from PyPI that the recipe names, with torch first."""
        named = set(map(exact.name_of, self.spec.recipe.request.pip))
        present = [package for package in exact.frameworks_in(self.solution) if package.manager == "pip"]
        present.sort(key=lambda package: package.name != "torch")
        return {package.name: package.version for package in present if package.name in named}


@dataclass
class Search:
    draft: Draft
    recipe: PackageRecipe
    earlier: Solution | None
    forecast: Forecast
    workspace: Workspace
    limits: tuple[str, ...] = ()
    """Limits on the frameworks to start from."""
    conda_as_of: date | None = None

    def __post_init__(self) -> None:
        self._found: Found | None = None
        self._limits = list(self.limits)
        self._reasons = Notes()

    def run(self) -> Candidate:
        newest = self._solve_open()
        if unnamed := exact.unnamed_frameworks(newest.spec.recipe, newest.solution):
            self._name(unnamed, newest.solution)
            newest = self._solve_open()
        self._limit_to(newest)
        best = self._with_prebuilt(self._choose(newest))
        self._explain_changes(newest, best)
        self._reasons.extend(best.notes)
        if not best.misfits:
            for check in holds.doubts(best.solution, best.requirements, best.spec.targets, best.spec.recipe.modules):
                self._reasons.warn(f"{check.detail}\nfix: {check.fix}")
        return replace(best, spec=self._without_limits(best.spec), notes=self._reasons)

    def _plan(self, *limits: str, open_release: bool = False) -> tuple[PackageSpec, Notes]:
        notes, known = Notes(), Knowledge(self._found, (*self._limits, *limits), open_release)
        return with_conda_as_of(self.draft.plan(self.recipe, self.workspace, notes, known), self.conda_as_of), notes

    def _solve(self, spec: PackageSpec, notes: Notes) -> Candidate:
        wants_gpu = self.draft.options.gpu or spec.recipe.cuda is not None
        try:
            return Candidate(spec, self.forecast.solve(spec.recipe, spec.constraints, self.earlier), notes, wants_gpu)
        except InputError as error:
            with contextlib.suppress(*UNSOLVABLE):
                if older := self.forecast.older_conda_packages(spec.recipe, spec.constraints, self.earlier, error):
                    limits = [f"{name} <={version}" for name, version in older.items()]
                    spec = spec.constrained(*limits, manager="conda")
                    solution = self.forecast.solve(spec.recipe, spec.constraints, self.earlier)
                    notes.note(f"keeping conda to {', '.join(limits)}, since the PyPI packages allow no newer one")
                    return Candidate(spec, solution, notes, wants_gpu)
            raise

    def _solve_open(self) -> Candidate:
        try:
            return self._solve(*self._plan(open_release=True))
        except UNSOLVABLE:
            # The planner's choice may be of an index that has what the usual one lacks.
            with contextlib.suppress(*UNSOLVABLE):
                return self._solve(*self._plan())
            raise

    def _name(self, frameworks: list[Artifact], solution: Solution) -> None:
        conda = tuple(package.name for package in frameworks if package.manager == "conda")
        pip = tuple(exact.line_for(package, solution) for package in frameworks if package.manager == "pip")
        self._found = Found(conda=conda, pip=pip)
        self._found = self._found.replace(inputs=self._plan()[0].inputs)
        for package in frameworks:
            self._reasons.note(f"another package brings {package.name}, so it is chosen as if you had asked for it")

    def _limit_to(self, newest: Candidate) -> None:
        """Tell the planner of each framework that cannot be as new as it assumes."""
        request = self.recipe.request
        kept = {package.name: package.version for package in self.earlier.of("pip")} if self.earlier else {}
        for name, version in newest.frameworks.items():
            if numbers(release(version)) >= numbers(_planned_release(newest.spec, name)):
                continue
            self._limits.append(f"{name}<={Version(version).public}")
            if kept.get(name) != version:
                as_of = request.later.get(name, request.as_of)
                dated = f" among those published by {as_of}" if as_of else ""
                self._reasons.note(f"{_titled(name, version)} is the newest that the packages allow{dated}")

    def _choose(self, newest: Candidate) -> Candidate:
        """Solve the planner's choice, and then its next ones for as long as they may be better."""
        solved: list[Candidate] = []
        conflicts: dict[str, HpcenvError] = {}
        for spec, notes in self._plans(newest):
            name, version = _choice_in(spec, newest)
            if solved and self._estimate(spec, _best(solved)) <= _best(solved).score:
                continue
            try:
                solved.append(self._hold(self._solve(spec, notes)))
            except UNSOLVABLE as error:
                if not solved and (not version or version == release(newest.versions[name])):
                    raise
                conflicts[_titled(name, version)] = error
                self._skip_older(name, version)
                continue
            if solved[-1].is_perfect:
                break
        best = _best(solved or [self._hold(newest)])
        if solved and best is not solved[0]:
            reason = next(iter([*(mismatch.detail for mismatch in solved[0].mismatches), *solved[0].misfits]))
            self._reasons.note(f"ruled out {_titles(solved[0])}: {reason}")
        for title, conflict in list(conflicts.items())[:1]:
            if best.misfits:
                self._reasons.warn(f"{title} was tried too, but with it {conflict.message}")
            else:
                self._reasons.note(f"ruled out {title}, since the other packages cannot be installed with it")
        return best

    def _plans(self, newest: Candidate) -> Iterator[tuple[PackageSpec, Notes]]:
        """The planner's choice, and then its choice each time that the last one is ruled out."""
        spec, notes = self._plan()
        yield spec, notes
        name, version = _choice_in(spec, newest)
        if name and numbers(release(newest.versions[name])) > numbers(_planned_release(newest.spec, name)):
            # The release is newer than the tables, so the plan was for an older one than the solver took.
            version = release(newest.versions[name])
        while version and f"{name}!={version}.*" not in self._limits:
            self._limits.append(f"{name}!={version}.*")
            spec, notes = self._plan()
            name, version = _choice_in(spec, newest)
            if version:
                yield spec, notes

    def _skip_older(self, name: str, version: str) -> None:
        """Spare a solve for each older release, if the other packages allow none of them."""
        try:
            self._solve(*self._plan(f"{name}<{version}", open_release=True))
        except HpcenvError:
            self._limits.append(f"{name}>={version}")

    def _estimate(self, spec: PackageSpec, best: Candidate) -> Score:
        """The best score that a plan can get, by the tables."""
        requirements = needs.of_recipe(spec.recipe)
        provided = holds.provided_by(best.solution, requirements)
        provided = replace(provided, torch=_planned_release(spec, "torch") or provided.torch)
        wrong = {mismatch.package for mismatch in best.mismatches}
        pinned = {exact.name_of(package.name) for package in spec.recipe.request.named_versions()}
        mismatches = companions.mismatches((one for one in best.solution.packages if one.name in wrong), provided)
        stuck = [mismatch for mismatch in mismatches if mismatch.hold is None or mismatch.package in pinned]
        fitting = sum(fit.fits(requirements, target, wants_gpu=best.wants_gpu) for target in spec.targets)
        return 0 if any(mismatch.fatal for mismatch in stuck) else fitting, -len(stuck)

    def _hold(self, candidate: Candidate) -> Candidate:
        """Apply each hold that the other packages allow. The frameworks stay at their releases meanwhile."""
        fixed = [f"{name}=={release(version)}.*" for name, version in candidate.frameworks.items()]
        tried: list[holds.Hold] = []
        applied: list[holds.Hold] = []

        def apply(group: list[holds.Hold]) -> bool:
            nonlocal candidate
            spec = candidate.spec.constrained(*fixed)
            for hold in group:
                spec = spec.constrained(hold.requirement, manager=hold.manager)
            try:
                candidate = self._solve(spec, candidate.notes)
            except UNSOLVABLE:
                return False
            applied.extend(group)
            return True

        for _ in range(_HOLD_ROUNDS):
            found = holds.find_holds(candidate.solution, candidate.requirements, candidate.spec.targets)
            if candidate.spec.recipe.cuda == "conda":
                found += holds.gpu_builds(candidate.solution)
            new = [hold for hold in found if hold not in tried]
            tried += new
            if new and not apply(new):
                for hold in new:
                    apply([hold])
        versions = {package.name: package.version for package in candidate.solution.packages}
        for hold in applied:
            if version := versions.get(hold.package):
                candidate.notes.note(f"took {hold.package} {version}, since {hold.reason}")
        return candidate

    def _with_prebuilt(self, best: Candidate) -> Candidate:
        """Name what conda provides in place of a source build, and add to the spec what only solving can show."""
        recipe, conda = best.spec.recipe, best.solution.request.conda
        for spec in conda:
            if spec not in recipe.request.conda:
                reason = "PyPI has no wheel of it for this Python, and its source does not build"
                best.notes.note(f"taking {spec} from conda, since {reason}")
        report_prebuilt(recipe.request, best.solution.of("conda"), best.notes)
        return replace(best, spec=best.spec.replace(recipe=recipe.with_request(conda=conda)))

    def _explain_changes(self, newest: Candidate, best: Candidate) -> None:
        """Name the packages that the framework's release has moved."""
        before, after = newest.versions, best.versions
        named = set(map(exact.name_of, best.spec.recipe.request.pip))
        explained = {*map(exact.name_of, best.spec.constraints.pip), *FRAMEWORK_PACKAGES}
        moved = [
            f"{name} {version} (not {before[name]})"
            for name, version in after.items()
            if before.get(name, version) != version
            and name not in explained
            and (name in named or name == "triton" or companions.rows_of(name))
        ]
        if moved and best.frameworks:
            best.notes.note(f"to go with {_titles(best)}, took {', '.join(moved)}")

    def _without_limits(self, spec: PackageSpec) -> PackageSpec:
        """Move the limits out of the request, since a lock keeps that, and they are true only today."""
        constraints = spec.recipe.request.constraints
        limits = [line for line in constraints if line in self._limits]
        recipe = spec.recipe.with_request(constraints=tuple(line for line in constraints if line not in limits))
        return spec.replace(recipe=recipe, found=self._found).constrained(*limits)


def with_conda_as_of(spec: PackageSpec, as_of: date | None) -> PackageSpec:
    return spec.replace(recipe=spec.recipe.replace(aim=spec.recipe.aim.replace(as_of=as_of)))


def _best(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


def _planned_release(spec: PackageSpec, name: str) -> str:
    """The release of a PyPI framework that a plan expects. It is empty if the tables have none that is allowed."""
    request = spec.recipe.request
    lines = tuple(line for line in request.pip if exact.name_of(line) == name)
    framework = wheels.framework_of(request.replace(pip=lines)) if lines else None
    return release(framework.version) if framework else ""


def _choice_in(spec: PackageSpec, newest: Candidate) -> tuple[str, str]:
    """The framework to vary, and its release in this plan: one that the planner has moved, or else the first."""
    planned = [(name, _planned_release(spec, name)) for name in newest.frameworks]
    moved = [(name, version) for name, version in planned if version and version != release(newest.versions[name])]
    return next(iter([*moved, *planned]), ("", ""))


def _titled(name: str, version: str) -> str:
    return str(Framework(name=FRAMEWORK_PACKAGES[name], version=version))


def _titles(candidate: Candidate) -> str:
    return " and ".join(_titled(name, version) for name, version in candidate.frameworks.items())
