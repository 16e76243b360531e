"""Take conda-forge's build of a pinned torch whose wheel on PyPI does not fit. Before 1.13 that is for CUDA 10.2."""

from collections.abc import Iterator, Sequence

from hpcenv.cuda import companions, wheels
from hpcenv.planner import candidates, pytorch_channels, torch_builds
from hpcenv.planner.cuda import choose_cuda_version
from hpcenv.planner.exact import name_of
from hpcenv.planner.python import named_python
from hpcenv.progress import Progress
from hpcenv.spec.packages import Artifact, Framework, Request, Solution
from hpcenv.spec.recipe import PlannedRecipe
from hpcenv.spec.site import Site
from hpcenv.spec.target import Target
from hpcenv.spec.torch_indexes import requirements_on
from hpcenv.spec.versions import at_least

_MOVED = ("torch", "torchvision")
_BUILD = "*cuda112*"
# That build has no kernels from this compute capability on. The driver would have to compile them all from PTX.
_TOO_NEW = "9.0"


def take_if_it_fits(
    recipe: PlannedRecipe, targets: Sequence[Target], site: Site, progress: Progress, pythons: Sequence[str]
) -> PlannedRecipe:
    """The recipe with torch and torchvision from conda, if that fits more targets. `pythons` may replace its Python."""
    if not _may_move(recipe, site):
        return recipe
    served = [target for target in targets if not (target.compute_cap and at_least(target.compute_cap, _TOO_NEW))]
    best = candidates.best(recipe, _conda_builds(recipe, pythons), served)
    if best is recipe:
        return recipe
    added = [spec for spec in best.request.conda if spec not in recipe.request.conda]
    reason = candidates.failures(recipe, served)[0].detail
    progress.note(f"taking conda-forge's {', '.join(added)}, since PyPI's {recipe.framework} does not fit: {reason}")
    return choose_cuda_version(best, targets, progress)


def unnamed_companions(recipe: PlannedRecipe, solution: Solution) -> list[Artifact]:
    """The wheels for PyPI's torch that other packages bring, if torch is conda's. They must be planned as if named."""
    if not any(spec.endswith(_BUILD) for spec in recipe.request.conda):
        return []
    named = set(map(name_of, recipe.request.pip))
    return [wheel for wheel in solution.of("pip") if _is_built_against_torch(wheel.name) and wheel.name not in named]


def _is_built_against_torch(name: str) -> bool:
    """Such a wheel from PyPI does not load with conda's pytorch."""
    return any(row.torch for row in companions.rows_of(name))


def _may_move(recipe: PlannedRecipe, site: Site) -> bool:
    request = recipe.request
    if recipe.venv or recipe.pins or recipe.cuda != "pip" or recipe.aim.platform != "linux-64":
        return False
    if "conda-forge" not in request.channels or {"pytorch", "torchvision"} & set(map(name_of, request.conda)):
        return False
    # PyTorch's own index comes first, and a file that names a build keeps it.
    if torch_builds.obstacle(recipe, site) != torch_builds.switched_off(site):
        return False
    if any(line.url or line.marker for line in requirements_on(request, _MOVED)):
        return False
    rest = _without_torch(request)
    if any(_is_built_against_torch(name_of(line)) for line in rest.pip):
        return False
    if wheels.framework_requirement(rest) or not requirements_on(request, ("torch",)):
        return False
    # The constraints may be those of a search, which has later releases still to try.
    return len(wheels.allowed_releases(request.replace(conda=(), constraints=()), "torch")) == 1


def _conda_builds(recipe: PlannedRecipe, pythons: Sequence[str]) -> Iterator[PlannedRecipe]:
    """The recipe with each build that it allows, the newest first."""
    request = recipe.request
    for row in reversed(pytorch_channels.gpu_builds()):
        if not _allows(request, "torch", row["pytorch"]):
            continue
        specs, built_for = [f"pytorch={row['pytorch']}={_BUILD}"], row.get("pythons", [])
        if requirements_on(request, ("torchvision",)):
            if not _allows(request, "torchvision", row["torchvision"]):
                continue
            specs.append(f"torchvision={row['torchvision']}={_BUILD}")
            built_for = row.get("torchvision_pythons", [])
        conda = _with_python(request, built_for, pythons)
        if conda is not None:
            moved = _without_torch(request).replace(conda=(*conda, *specs))
            framework = Framework(name="pytorch", version=row["pytorch"])
            yield recipe.replace(request=moved, framework=framework, cuda="conda")


def _allows(request: Request, name: str, version: str) -> bool:
    return all(line.specifier.contains(version) for line in requirements_on(request, (name,), limits=True))


def _without_torch(request: Request) -> Request:
    return request.replace(pip=tuple(line for line in request.pip if name_of(line) not in _MOVED))


def _with_python(request: Request, built_for: Sequence[str], allowed: Sequence[str]) -> tuple[str, ...] | None:
    """The conda specs, with a Python that the build is for. None if the recipe allows no such Python."""
    if named_python(request) in built_for:
        return request.conda
    for python in allowed:
        if python in built_for:
            return (f"python={python}", *(spec for spec in request.conda if name_of(spec) != "python"))
    return None
