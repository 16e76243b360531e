"""Plan a build from a stored spec: with more, fewer or newer packages, or on another cluster."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.cuda import extensions, needs
from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.planner.containers import container_modules
from hpcenv.planner.draft import Draft, draft_environment
from hpcenv.planner.exact import frameworks_in
from hpcenv.planner.fit import check_fit
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.targets import targets_for
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec, PackageSpec
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES
from hpcenv.spec.model import checked_name
from hpcenv.spec.packages import Manager, Solution, framework_among, repository_and_revision
from hpcenv.spec.projects.environment import add_conda
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.resources import Resources
from hpcenv.workspace import Workspace

_EXACT = re.compile(r"\s*(?<![<>!~=,])={1,3}\s*\d[^,\s]*\s*$")


def plan_addition(spec: PackageSpec, packages: Sequence[str], manager: Manager | None, workspace: Workspace) -> Draft:
    """Plan the same environment with these packages added, or in place of those of the same name."""
    managers = [manager or choose_manager(package, spec.recipe, workspace.progress) for package in packages]
    additions = list(zip(packages, managers, strict=True))
    recipes = [_with_additions(spec.recipe, additions)]
    if spec.asked:
        unchosen = spec.recipe.replace(request=spec.asked)
        recipes.append(_with_additions(unchosen, additions))
        if any(_name(package) in FRAMEWORK_PACKAGES for package in packages):
            # What hpcenv added for the old release is of no use to another.
            recipes.pop(0)
    return _draft_update(spec, recipes, workspace)


def plan_removal(spec: PackageSpec, names: Collection[str], workspace: Workspace) -> Draft:
    """Plan the same environment without these packages, and without what only they needed."""

    def others(lines: Sequence[str]) -> tuple[str, ...]:
        return tuple(line for line in lines if _name(line) not in names)

    is_framework = any(name in FRAMEWORK_PACKAGES for name in names)
    recipe = spec.recipe.replace(request=spec.asked) if is_framework and spec.asked else spec.recipe
    request, packages = recipe.request, recipe.pins.packages if recipe.pins else ()
    places = [package.url if package.editable else package.built_from for package in packages if package.name in names]
    folders = {(place or "").partition(", ")[0].removeprefix("file://") for place in places}

    repositories = {package.repository for package in packages if package.commit and package.name in names}

    def elsewhere(urls: Sequence[str]) -> tuple[str, ...]:
        others = [url for url in urls if url.partition("[")[0].removeprefix("file://") not in folders]
        return tuple(url for url in others if repository_and_revision(url)[0] not in repositories)

    recipe = recipe.with_request(
        conda=others(request.conda),
        pip=others(request.pip),
        direct=elsewhere(request.direct),
        editable=elsewhere(request.editable),
    )
    recipe = recipe.replace(sources=tuple(source for source in recipe.sources if _name(source.name) not in names))
    if is_framework:
        recipe = recipe.replace(framework=None, cuda=None)
    return _draft_update(spec, [recipe.replace(pins=None, origins={}, foreign=False)], workspace)


def plan_upgrade(spec: PackageSpec, packages: Sequence[str], workspace: Workspace) -> Draft:
    """Plan the newest versions of these packages, even past their exact pins; or of all, within what was asked for."""
    names = {_name(package) for package in packages}
    moves_framework = not names or not names.isdisjoint(FRAMEWORK_PACKAGES)
    recipe: PackageRecipe = spec.recipe.replace(request=spec.asked) if spec.asked and moves_framework else spec.recipe
    pins, request = spec.recipe.pins, recipe.request
    lines: dict[str, tuple[str, Manager]] = {_name(line): (line, "conda") for line in request.conda}
    lines |= {_name(line): (line, "pip") for line in request.pip}
    changes: list[tuple[str, Manager]] = []
    for package in packages:
        line, manager = lines.get(_name(package), ("", "pip"))
        if canonicalize_name(package) != _name(package):
            changes.append((package, manager if line else choose_manager(package, spec.recipe, workspace.progress)))
        elif exact_pin(line):
            changes.append((unpinned(line), manager))
    recipe = _with_additions(recipe, changes)
    constraints = tuple(line for line in recipe.request.constraints if _name(line) not in names)
    hashes = {name: sums for name, sums in recipe.request.hashes.items() if name not in names}
    recipe = recipe.with_request(constraints=constraints, hashes=hashes)
    if moves_framework and recipe.framework:
        recipe = recipe.replace(framework=framework_among(recipe.request.named_versions()))
    kept = without_packages(pins, names) if pins and names else None
    return _draft_update(spec, [recipe.replace(preferred=kept)], workspace, solve=not names)


def without_packages(solution: Solution, names: Collection[str]) -> Solution:
    return solution.replace(packages=tuple(one for one in solution.packages if _name(one.name) not in names))


def exact_pin(line: str) -> bool:
    return _EXACT.search(line.partition(";")[0]) is not None


def unpinned(line: str) -> str:
    requirement, semicolon, marker = line.partition(";")
    return _EXACT.sub("", requirement) + semicolon + marker


def require_installed(packages: Sequence[str], build: Build) -> None:
    installed = [_name(package.name) for package in build.packages]
    for package in packages:
        if _name(package) not in installed:
            fix = suggest(_name(package), installed, otherwise=f"`hpcenv info {build.name}` lists its packages")
            raise InputError(f"{build.name} has no package {spec_name(package) or package}", fix=fix)


def require_asked(packages: Sequence[str], recipe: PackageRecipe, build: Build, where: str) -> list[str]:
    """Return the packages' names. One that only another package needs cannot be removed by itself."""
    asked = {_name(line) for line in (*recipe.request.conda, *recipe.request.pip)}
    own = recipe.pins.packages if recipe.pins else ()
    asked |= {package.name for package in own if package.editable or package.built_from or package.commit}
    for package in packages:
        if _name(package) not in asked:
            require_installed([package], build)
            fix = "uninstall the package that needs it, and it goes too"
            raise InputError(f"{where} does not ask for {package}: it comes with another package", fix=fix)
    return [_name(package) for package in packages]


def _draft_update(
    spec: PackageSpec, recipes: list[PackageRecipe], workspace: Workspace, *, solve: bool = False
) -> Draft:
    options = CreateOptions(
        Resources(),
        solve=solve,
        name=spec.name,
        pack=spec.pack,
        ignore_misfit=spec.ignore_misfit,
        known_targets=spec.targets,
        first_framework=not (spec.recipe.framework or (spec.recipe.pins and frameworks_in(spec.recipe.pins))),
    )
    try:
        draft = draft_environment(recipes[0], workspace, options)
    except HpcenvError:
        if len(recipes) == 1:
            raise
        recipes.pop(0)
        draft = draft_environment(recipes[0], workspace, options)
    return replace(draft, spec=draft.spec.replace(finish_with=spec.finish_with), recipes=tuple(recipes))


def _with_additions(recipe: PackageRecipe, additions: Sequence[tuple[str, Manager]]) -> PackageRecipe:
    request, added = recipe.request, Project(Path())
    added.indexes, added.pip_flags = request.indexes, list(request.pip_flags)
    for package, manager in additions:
        if manager == "conda":
            add_conda(added, package, "the command line")
        else:
            add_line(added, package, "the command line", Path())
    replaced = {_name(package) for package in (*added.conda, *added.pip)}

    def others(specs: Sequence[str]) -> tuple[str, ...]:
        return tuple(spec for spec in specs if _name(spec) not in replaced)

    return recipe.with_request(
        conda=(*others(request.conda), *added.conda),
        pip=(*others(request.pip), *added.pip),
        constraints=others(request.constraints),
        hashes={name: sums for name, sums in request.hashes.items() if name not in replaced},
        indexes=added.indexes,
        pip_flags=tuple(added.pip_flags),
        direct=(*request.direct, *added.direct),
        editable=(*request.editable, *added.editable),
    ).replace(pins=None, origins={}, notes=tuple(added.notes), foreign=False)


def _name(spec: str) -> str:
    return canonicalize_name(spec_name(spec))


def choose_manager(package: str, recipe: PackageRecipe, progress: Progress) -> Manager:
    """Where the environment has this package now, or else where it has most of its others."""
    installed = {_name(pin.name): pin.manager for pin in recipe.pins.packages} if recipe.pins else {}
    installed |= dict.fromkeys(map(_name, recipe.request.conda), "conda")
    installed |= dict.fromkeys(map(_name, recipe.request.pip), "pip")
    only_python_is_conda = set(map(spec_name, recipe.request.conda)) <= {"python", "pip"}
    manager: Manager = "pip" if recipe.venv or (recipe.request.uses_pypi and only_python_is_conda) else "conda"
    manager = installed.get(_name(package), manager)
    if package.startswith((".", "-")) or any(sign in package for sign in "/[@"):
        manager = "pip"
    elif extensions.known(spec_name(package)) and _name(package) not in map(_name, recipe.request.conda):
        # conda's build would bring its own pytorch. It is still taken where it goes with this one.
        manager = "pip"
    progress.note(f"taking {package} from {'PyPI' if manager == 'pip' else 'conda'}; --conda and --pip choose")
    return manager


def plan_import(
    spec: BuildSpec, build: Build, workspace: Workspace, options: CreateOptions, *, keep_modules: bool
) -> BuildSpec:
    """Fit the spec of another cluster's build to this site. `spec.bundle` is the export."""
    site, name = workspace.site, checked_name(options.name or build.name)
    if not (site.conda or build.image or build.pack or build.is_venv):
        raise InputError(
            f"{spec.bundle} holds conda packages, and the profile {site.name} bans conda",
            fix="make it with `hpcenv build-container`, and export that",
        )
    if build.image:
        modules = container_modules(site, *options.modules)
    else:
        modules = site.module_names(*site.modules.always, *(spec.recipe.modules if keep_modules else options.modules))
    targets = targets_for(workspace, options.resources, gpu=build.gpu)
    check_fit(name, needs.of_build(build), targets, workspace.progress, gpu=build.gpu, refuse=not options.ignore_misfit)
    return spec.replace(
        name=name,
        recipe=spec.recipe.replace(modules=modules),
        pack=not build.image and (options.pack or site.pack or build.pack is not None),
        targets=tuple(targets),
        ignore_misfit=options.ignore_misfit,
        finish_with=None,
        same_as=None,
    )
