"""Fill a folder with a recipe's packages: its pins, or a fresh solution of its request."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.provision.conda import channels
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.conda.solve import solve_conda
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import distributions
from hpcenv.provision.pypi import venv
from hpcenv.provision.pypi.install import install_pypi
from hpcenv.provision.pypi.solve import locate_pins, solve_pypi
from hpcenv.provision.pypi.uv import Uv
from hpcenv.spec.packages import Artifact, Solution
from hpcenv.spec.recipe import PlannedRecipe

WheelBuilder = Callable[[Solution], list[Artifact]]
"""Builds a recipe's sources against the packages that it would have without them."""


def populate(
    prefix: Path,
    recipe: PlannedRecipe,
    context: InstallContext,
    *,
    earlier: Solution | None = None,
    build_wheels: WheelBuilder | None = None,
) -> Solution:
    """Return what was installed, with URLs. A fresh solution keeps to `earlier` where it can."""
    request, pins, aim = recipe.request, recipe.pins, recipe.aim
    uv = Uv(prefix, request, aim, context, recipe.origins)
    packages: list[Artifact] = []
    if recipe.venv:
        venv.create(uv, recipe.needs_python)
    elif pins:
        packages = install_conda(channels.locate(pins.of("conda"), context), prefix, aim, context)
    else:
        preferred = earlier.of("conda") if earlier else []
        solved = solve_conda(request, aim, context, preferred=preferred, origins=recipe.origins)
        packages = install_conda(solved, prefix, aim, context)

    def solution(wheels: Sequence[Artifact]) -> Solution:
        return Solution(platform=aim.platform, request=request, packages=(*packages, *wheels))

    if not (pins.of("pip") if pins else request.uses_pypi or recipe.sources):
        return solution([])
    if not distributions.site_packages(prefix):
        raise InputError("there are PyPI packages and no Python", fix="add python to the conda packages")
    if pins:
        return solution(install_pypi(locate_pins(pins.of("pip"), uv), uv))
    present = distributions.installed(prefix)
    if taken := [source.name for source in recipe.sources if source.name in present]:
        raise InputError(
            f"{taken[0]} is to be built from source, and a conda package provides it too",
            fix="take the packages that need it from PyPI instead of conda",
        )
    preferred, own = earlier.of("pip") if earlier else [], []
    if recipe.sources and build_wheels:
        preferred = solve_pypi(uv, present, preferred=preferred) if request.uses_pypi else []
        own = build_wheels(solution(preferred))
    wheels = solve_pypi(uv, present, preferred=preferred, own=own)
    return solution(install_pypi(wheels, uv) if wheels else [])
