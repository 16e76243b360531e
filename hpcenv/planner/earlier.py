"""What an earlier build means for a new plan: which versions to keep, and whether it will do as it is."""

from hpcenv.cuda import extensions, fit, needs
from hpcenv.errors import HpcenvError
from hpcenv.planner.draft import Draft
from hpcenv.planner.exact import name_of, requirements_of
from hpcenv.planner.steps import Knowledge
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import PackageSpec
from hpcenv.spec.packages import Request, Solution
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.target import Machine, Target
from hpcenv.workspace import Workspace


def earlier_recipe(spec: PackageSpec, workspace: Workspace) -> Recipe | None:
    """The recipe and pins of the build that this one updates."""
    if spec.afresh or spec.recipe.pins:
        return None
    try:
        return workspace.required_spec(workspace.builds.current(spec.name)).recipe
    except HpcenvError:
        return None


def kept_versions(spec: PackageSpec, workspace: Workspace) -> Solution | None:
    """The versions that an update keeps: those of the packages whose own line has not changed."""
    if spec.recipe.preferred and not spec.afresh:
        return _without_other_revisions(spec.recipe.preferred, spec.recipe.request)
    request, earlier = spec.recipe.request, earlier_recipe(spec, workspace)
    pins = earlier.pins if earlier else None
    if pins is None or pins.request.as_of != request.as_of:
        return None
    edited_lines = {*request.conda, *request.pip} - {*pins.request.conda, *pins.request.pip}
    edited = set(map(name_of, edited_lines))
    kept = tuple(package for package in pins.packages if name_of(package.name) not in edited)
    return _without_other_revisions(pins.replace(packages=kept), request)


def _without_other_revisions(solution: Solution, request: Request) -> Solution:
    """A commit stays only while the same branch or tag is asked for."""
    before, now = solution.request.git_revisions(), request.git_revisions()
    moved = {repository for repository in {*before, *now} if before.get(repository) != now.get(repository)}
    kept = [package for package in solution.packages if not (package.commit and package.repository in moved)]
    return solution.replace(packages=tuple(kept))


def plan_for_build(build: Build, draft: Draft, workspace: Workspace) -> PackageSpec:
    """The draft's spec, planned again with the frameworks that this build got only as dependencies."""
    if len(build.frameworks) <= bool(draft.spec.recipe.framework):
        return draft.spec
    stored = workspace.stored_spec(build)
    if not (stored and stored.found):
        return draft.spec
    return draft.plan(draft.recipes[0], workspace, Progress(), Knowledge(stored.found)).replace(found=stored.found)


def why_unsuitable(build: Build, spec: PackageSpec, workspace: Workspace, *, gpu: bool) -> str | None:
    """Why a build must be solved again, though it has the draft's hash. That leaves out what only solving finds."""
    if spec.found and spec.found.inputs != spec.inputs:
        return f"its {build.framework} was chosen for other nodes"
    if reason := _lacks_kernels(build, spec, workspace):
        return reason
    gpu = gpu or spec.recipe.cuda is not None
    if not build.framework or all(fit.fits(needs.of_build(build), target, wants_gpu=gpu) for target in spec.targets):
        return None
    stored = workspace.stored_spec(build)
    if stored is None:
        return None
    requirements = requirements_of(stored.recipe)
    misfits = [target for target in spec.targets if not fit.fits(requirements, target, wants_gpu=gpu)]
    fits_none = len(misfits) == len(spec.targets) and not spec.ignore_misfit
    for target in misfits:
        if fits_none or _facts(target) not in map(_facts, stored.targets):
            return f"its {build.framework} does not fit {target.name}"
    return None


def _lacks_kernels(build: Build, spec: PackageSpec, workspace: Workspace) -> str | None:
    """Whether an extension was compiled for other GPUs than a new target has."""
    capabilities = {target.compute_cap for target in spec.targets if target.compute_cap}
    stored = workspace.stored_spec(build) if capabilities and build.gpu else None
    if not (stored and stored.recipe.pins):
        return None
    for capability in sorted(capabilities - {target.compute_cap for target in stored.targets}):
        for package in stored.recipe.pins.packages:
            if package.gpus and not extensions.runs_on(package.gpus, capability):
                return f"its {package.name} was not compiled for compute capability {capability}"
    return None


def _facts(target: Target) -> dict[str, object]:
    return target.model_dump(include={*Machine.model_fields, "has_gpu"})
