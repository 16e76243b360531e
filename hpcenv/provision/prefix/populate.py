"""Fill a folder with a recipe's packages: its pins, or a new solution of its request."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hpcenv import process
from hpcenv.errors import InputError
from hpcenv.provision.conda import channels
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import contents, paths
from hpcenv.provision.prefix.compilers import with_compilers
from hpcenv.provision.prefix.prebuilt import report_prebuilt, solve_conda
from hpcenv.provision.pypi.install import Extensions, install_pypi, uninstall
from hpcenv.provision.pypi.solve import locate_pins, solve_pypi
from hpcenv.provision.pypi.unbuilt import correct_metadata
from hpcenv.provision.pypi.uv import Uv
from hpcenv.spec.packages import Artifact, Constraints, Solution
from hpcenv.spec.recipe import PlannedRecipe
from hpcenv.spec.source import SourceBuild

# A wheel may require more than its source showed, and what it requires may in turn have to be built.
_ROUNDS = 4


def populate(
    prefix: Path,
    recipe: PlannedRecipe,
    context: InstallContext,
    *,
    earlier: Solution | None = None,
    constraints: Constraints | None = None,
    solved: Solution | None = None,
    accept: Callable[[Solution], None] | None = None,
    build_wheel: Callable[[SourceBuild, Solution], Artifact] | None = None,
    extensions: Extensions | None = None,
) -> Solution:
    """Install the packages, and return them with their URLs. A new solution stays close to `earlier`.

    `solved` is what the planner foresaw. Its conda packages are taken as they are, and its PyPI packages are solved
    once more with the real Python. `accept` may refuse the result, before the wheels are downloaded.
    """
    limited = with_constraints(recipe, constraints or Constraints())
    request, pins, target = recipe.request, recipe.pins, limited.aim
    earlier_conda = earlier.of("conda") if earlier else []
    earlier = solved or earlier or Solution(platform=target.platform, request=request, packages=())
    uv = Uv(prefix, limited.request, target, context, recipe.origins, build_variables=recipe.variables)
    packages: list[Artifact] = []
    if not recipe.venv:
        paths.check_prefix(prefix, _setting_for(prefix, context))
    if recipe.venv:
        create_venv(uv, recipe.needs_python)
    elif pins:
        packages = install_conda(channels.locate(pins.of("conda"), context), prefix, target.platform, context)
    elif solved:
        packages = install_conda(
            with_compilers(limited, solved, earlier_conda, context), prefix, target.platform, context
        )
    else:
        chosen = solve_conda(limited.replace(request=request), earlier.of("conda"), context)
        packages = install_conda(chosen, prefix, target.platform, context)

    def solution(wheels: Sequence[Artifact]) -> Solution:
        return Solution(platform=target.platform, request=request, packages=(*packages, *wheels))

    if not (pins.of("pip") if pins else request.uses_pypi or recipe.sources):
        return solution([])
    if not contents.site_packages(prefix):
        raise no_python_error()
    if pins:
        return solution(install_pypi(locate_pins(pins.of("pip"), uv), uv, extensions, packages))
    present = contents.python_distributions(prefix)
    if not solved:
        report_prebuilt(request, packages, context.progress)
    for source in recipe.sources:
        if source.name in present:
            message = f"{source.name} is to be built from source, and a conda package provides it too"
            raise InputError(message, fix="take the packages that need it from PyPI instead of conda")
    preferred = earlier.of("pip")
    built = []
    if recipe.sources and build_wheel:
        preferred = solve_pypi(uv, present, preferred=preferred) if request.uses_pypi else []
        built = [build_wheel(source, solution(preferred)) for source in recipe.sources]
    installed: list[Artifact] = []
    for _ in range(_ROUNDS):
        is_foreseen = solved and not (present or built or installed) and _is_final(solved, uv)
        wheels = preferred if is_foreseen else solve_pypi(uv, present, preferred=preferred, own=built)
        if accept:
            accept(solution(wheels))
        if installed:
            uninstall([package.name for package in installed], uv)
        preferred = installed = install_pypi(wheels, uv, extensions, packages)
        if not correct_metadata(wheels, installed, uv):
            return solution(installed)
    raise InputError(
        "a package that is built from source requires something else each time that it is built",
        fix="list its requirements beside it, with their versions",
    )


def _is_final(solved: Solution, uv: Uv) -> bool:
    """Tell whether the real Python would choose the same files as the planner did, if conda provides none."""
    wheels = solved.of("pip")
    versions = {wheel.name: wheel.version for wheel in wheels}
    # A limit may have been added since then, to mend an import.
    limits = [Requirement(line) for line in uv.request.constraints if line not in solved.request.constraints]
    is_within = all(limit.specifier.contains(versions[limit.name]) for limit in limits if limit.name in versions)
    is_free_threaded = any(
        (package.build or "").endswith("t") for package in solved.packages if package.name == "python"
    )
    are_wheels = all(wheel.editable or (wheel.file.endswith(".whl") and wheel.sha256) for wheel in wheels)
    return uv.python_runs and solved.request.pip == uv.request.pip and is_within and are_wheels and not is_free_threaded


def with_constraints(recipe: PlannedRecipe, constraints: Constraints) -> PlannedRecipe:
    aim = recipe.aim.replace(constraints=(*recipe.aim.constraints, *constraints.conda))
    return recipe.with_request(constraints=(*recipe.request.constraints, *constraints.pip)).replace(aim=aim)


def no_python_error() -> InputError:
    return InputError("there are PyPI packages and no Python", fix="add python to the conda packages")


def _setting_for(prefix: Path, context: InstallContext) -> str:
    if re.fullmatch(r"hpcenv-\d{10}", prefix.parent.name):
        return "storage.node_local in the site profile"
    if prefix.parent.parent == context.tmp and prefix.parent.name.startswith("hpcenv-"):
        return "TMPDIR, or storage.tmp in the site profile,"
    return paths.BUILDS_SETTING


def create_venv(uv: Uv, python_spec: str | None) -> None:
    """Make a venv on a module's Python, for a site that does not allow conda."""
    context = uv.context
    path = context.variables.get("PATH") or os.environ.get("PATH")
    python = shutil.which("python3", path=path) or shutil.which("python", path=path)
    fix = "give a module of the right Python with --module, or change the version that the file asks for"
    if python is None:
        raise InputError(f"the modules {' '.join(context.modules)} put no python3 on PATH", fix=fix)
    code = "import platform; print(platform.python_version())"
    result = context.run([python, "-c", code], variables=context.variables)
    if result.returncode != 0:
        raise InputError(f"{python} does not start:\n{process.tail(result.stderr)}", fix=fix)
    version = result.stdout.strip()
    # A site has one patch of each release, and an export names another.
    if python_spec and not SpecifierSet(re.sub(r"==(\d+\.\d+)\S*", r"==\1.*", python_spec)).contains(version):
        raise InputError(f"Python {python_spec} is asked for, and {python} is {version}", fix=fix)
    with context.scratch() as scratch:
        uv.run("venv", "--allow-existing", f"--python={python}", uv.prefix, scratch=scratch)
