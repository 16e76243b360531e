"""Take conda's build of what PyPI has only as source: an extension of PyTorch, or a pin that cannot be built."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.cuda import extensions
from hpcenv.errors import InputError
from hpcenv.progress import Progress
from hpcenv.provision.conda.solve import CondaSolver
from hpcenv.provision.context import InstallContext
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact, Request, exact_version
from hpcenv.spec.recipe import PlannedRecipe

_HELD = ("python", "pytorch", "libtorch", "cuda-version")


def candidates(recipe: PlannedRecipe) -> list[str]:
    """The conda specs that could stand for PyPI requirements. One whose source the user insists on has none."""
    specs = []
    for wanted in _replaceable(recipe):
        known = extensions.known(wanted.name)
        if known and known.conda not in map(spec_name, recipe.request.conda):
            specs.append(f"{known.conda} {wanted.specifier}".strip())
    return specs


def same_version(failed: str | None, recipe: PlannedRecipe) -> str | None:
    """The conda spec to try for the NAME==VERSION whose build failed, if the recipe pins that package.

    With modules or variables there is none: the build may work once it has those, and be meant to use them.
    """
    if recipe.venv or recipe.modules or recipe.variables:
        return None
    name = canonicalize_name((failed or "").partition("==")[0])
    if extensions.known(name) or name in map(spec_name, recipe.request.conda):
        return None
    for wanted in _replaceable(recipe):
        version = exact_version(f"{wanted.name}{wanted.specifier}")
        if version and canonicalize_name(wanted.name) == name:
            return f"{name}=={version}"
    return None


def _replaceable(recipe: PlannedRecipe) -> Iterator[Requirement]:
    """The PyPI requirements, less those whose file or source the user insists on."""
    request = recipe.request
    from_source = {source.name for source in recipe.sources} | request.hashes.keys()
    for flag in request.pip_flags:
        if flag.startswith("--no-binary="):
            from_source.update(map(canonicalize_name, flag.partition("=")[2].split(",")))
    for wanted in map(Requirement, request.pip):
        if not (wanted.url or wanted.marker or from_source & {canonicalize_name(wanted.name), ":all:"}):
            yield wanted


def solve_conda(recipe: PlannedRecipe, preferred: Sequence[Artifact], context: InstallContext) -> list[Artifact]:
    """Solve the conda packages, and add each prebuilt extension that leaves Python, pytorch and CUDA as they are."""
    request = recipe.request
    packages = CondaSolver(request, recipe.aim, context, preferred, recipe.origins).solve()
    if not any(package.name == "pytorch" for package in packages):
        return packages
    held = [f"{package.name} =={package.version} {package.build}" for package in packages if package.name in _HELD]
    target = recipe.aim.replace(constraints=(*recipe.aim.constraints, *held))
    quiet = dataclasses.replace(context, progress=Progress())
    for spec in candidates(recipe):
        wider = request.replace(conda=(*request.conda, spec))
        if request.exported:
            # An export's versions are loosened on a conflict, and this one must not be.
            same = [f"{package.name} =={package.version}" for package in packages]
            wider = request.replace(conda=(*same, spec), exported=False)
        names = {package.name for package in packages}
        kept = [*packages, *(package for package in preferred if package.name not in names)]
        with contextlib.suppress(InputError), context.progress.task(f"looking for conda's {spec}"):
            packages = CondaSolver(wider, target, quiet, kept, recipe.origins).solve()
            request = wider
    return packages


def report_prebuilt(request: Request, packages: Sequence[Artifact], progress: Progress) -> None:
    versions = {package.name: package.version for package in packages}
    for name in map(spec_name, request.pip):
        known = extensions.known(name)
        if known and "pytorch" in versions and known.conda in versions.keys() - map(spec_name, request.conda):
            progress.note(
                f"taking {name} from conda, whose {known.conda} {versions[known.conda]} is built for pytorch "
                f"{versions['pytorch']}; `--no-binary {name}` among the PyPI packages builds it from source"
            )
