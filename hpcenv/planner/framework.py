"""Find a recipe's framework, and choose the release of it that fits the targets."""

from collections.abc import Sequence

from hpcenv.cuda import fit, needs, tables, wheels
from hpcenv.planner.cuda import limit_cudnn_wheel
from hpcenv.planner.fit import first_failure
from hpcenv.progress import Progress
from hpcenv.spec.packages import Framework, framework_among
from hpcenv.spec.recipe import PackageRecipe, PlannedRecipe
from hpcenv.spec.target import Target
from hpcenv.spec.versions import at_least


def infer_framework(recipe: PackageRecipe) -> PackageRecipe:
    """Fill in the framework and the source of CUDA that the packages imply. The packages overrule `framework:`."""
    framework = framework_among(recipe.locks[0].packages) if recipe.locks else None
    if framework is None:
        recipe = recipe.replace(request=wheels.with_implied_torch(recipe.request))
        framework = wheels.framework_of(recipe.request) or recipe.framework
    return recipe.replace(framework=framework, cuda=recipe.cuda or wheels.cuda_source_of(recipe.request))


def choose_release(recipe: PlannedRecipe, targets: Sequence[Target], progress: Progress) -> PlannedRecipe:
    """Take the newest release of a PyPI framework that the recipe allows, unless an older one fits more targets."""
    wheel = wheels.framework_requirement(recipe.request)
    newest = needs.of_recipe(limit_cudnn_wheel(recipe, targets, Progress()))
    failures = [check for target in targets if (check := first_failure(newest, target, gpu=bool(recipe.cuda)))]
    # The tables are of x86-64 wheels, and older ones for ARM may have no CUDA at all.
    if wheel and failures and all(target.architecture in (None, "x86_64") for target in targets):
        older = wheels.allowed_frameworks(recipe.request)[1:]
        choices = [_held_to(recipe, wheel.name, release) for release in older if _has_cuda(recipe, release)]
        best = max(choices, key=lambda choice: _score(choice, targets), default=recipe)
        if _score(best, targets)[0] > len(targets) - len(failures):
            progress.note(f"chose {best.framework} rather than {recipe.framework}: {failures[0].detail}")
            recipe = best
    return limit_cudnn_wheel(recipe, targets, progress)


def _has_cuda(recipe: PlannedRecipe, release: Framework) -> bool:
    """False if the recipe takes CUDA from wheels, and this release's wheel brings none."""
    stack = tables.stack_for(release)
    return recipe.cuda != "pip" or bool(stack and stack.takes_cudnn)


def _held_to(recipe: PlannedRecipe, package: str, release: Framework) -> PlannedRecipe:
    limits = [f"{package}=={release.version}.*"]
    if release.name == "pytorch" and not at_least(release.version, "2.3"):
        # These wheels were built against NumPy 1, and do not say so.
        limits.append("numpy<2")
    return recipe.with_request(pip=(*recipe.request.pip, *limits)).replace(framework=release)


def _score(recipe: PlannedRecipe, targets: Sequence[Target]) -> tuple[int, int]:
    """How many targets the recipe fits, and how many of those it surely has GPU kernels for."""
    requirements = needs.of_recipe(limit_cudnn_wheel(recipe, targets, Progress()))
    fitting = with_kernels = 0
    for target in targets:
        checks = fit.checks(requirements, target, wants_gpu=bool(recipe.cuda))
        if all(check.status != "fail" for check in checks):
            fitting += 1
            with_kernels += all(check.status == "pass" for check in checks if check.id == "gpu-kernels")
    return fitting, with_kernels
