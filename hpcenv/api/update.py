"""`lock`, `add`, `rollback` and `repair`: what can be done with a build's lock."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.api.create import fingerprints
from hpcenv.api.environments import build_and_describe, describe
from hpcenv.builder.launchers import refresh_launchers
from hpcenv.builder.pipeline import make, refuse_idle_flags
from hpcenv.cuda import needs
from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.launch.job import builds_in_use
from hpcenv.planner.fit import check_fit
from hpcenv.planner.steps import CreateOptions, plan_recipe
from hpcenv.progress import Progress
from hpcenv.provision.prefix import contents, integrity, package_cache
from hpcenv.provision.prefix.damage import find_damage
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Manager
from hpcenv.spec.projects.environment import add_conda
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Written
from hpcenv.store import files
from hpcenv.workspace import SiteChoice, Workspace


def lock(
    name: str, output: str | Path | None = None, *, site: SiteChoice = None, progress: Progress | None = None
) -> Written:
    """An environment's conda-lock.yml, which is also written to `output`."""
    workspace = Workspace(site, progress)
    build = workspace.build_of(name)
    pins = workspace.required_spec(build).recipe.pins
    if pins is None:
        raise InputError(
            f"{name} is an image whose packages hpcenv did not choose, so it has no lock",
            fix=f"`hpcenv info {name}` gives its digest, and `hpcenv export` copies it",
        )
    if local := [one.name for one in pins.of("pip") if (one.url or "").startswith("file:")]:
        workspace.progress.warn(
            f"the lock names files on this cluster, for {', '.join(local)}; `hpcenv export` copies them"
        )
    text = workspace.builds.layout_of(name).lock(build.id).read_text()
    if output is None:
        return Written(name=name, file=None, text=text)
    path = Path(output, "conda-lock.yml") if Path(output).is_dir() else Path(output)
    if not path.name.endswith(("-lock.yml", "-lock.yaml")):
        workspace.progress.warn("micromamba takes a file for a lock only if its name ends in -lock.yml")
    files.write_atomically(files.writable(path, replaces=b"\nmetadata:"), text)
    return Written(name=name, file=path.absolute(), text=text)


def add(
    name: str,
    packages: Sequence[str],
    *,
    manager: Manager | None = None,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Make a new build with more packages, or other versions of some, and change as few of the rest as possible.

    Unless `manager` says, each comes from where the environment has it now, or else from where it has most others.
    """
    workspace, resources = _workspace(name, site, progress, resources, as_job=as_job)
    build = workspace.build_of(name)
    order = workspace.required_spec(build)
    if build.image:
        raise InputError(f"{name} is a container", fix=f"use `hpcenv build-container RECIPE --base {name} --name NEW`")
    if isinstance(packages, str) or not packages:
        raise InputError("expected a list of packages", fix=f"write `hpcenv add {name} scipy 'pandas<2'`")
    recipe = _with_packages(order.recipe, packages, manager, workspace)
    recipe, targets = plan_recipe(recipe, workspace, CreateOptions(Resources(), known=order.targets))
    refuse = not order.ignore_misfit
    check_fit(name, needs.of_recipe(recipe), targets, workspace.progress, gpu=recipe.cuda is not None, refuse=refuse)
    changed = {"recipe": recipe, "same_as": None, "fingerprints": fingerprints(recipe)}
    order = order.model_copy(update=changed | {"pack": order.pack or workspace.site.pack})
    made = build_and_describe(order, workspace, resources, as_job=as_job, force=False)
    workspace.progress.note("to keep this when you next run `create`, add it to the file that lists the packages too")
    return made


def _name(spec: str) -> str:
    return canonicalize_name(spec_name(spec))


def _with_packages(recipe: Recipe, packages: Sequence[str], manager: Manager | None, workspace: Workspace) -> Recipe:
    request, added = recipe.request, Project(Path())
    assert request is not None
    assert recipe.pins is not None
    added.indexes, added.pip_flags = request.indexes, list(request.pip_flags)
    held = {_name(package.name): package.manager for package in recipe.pins.packages}
    for_pip = recipe.venv or (request.uses_pypi and {*map(spec_name, request.conda)} <= {"python", "pip"})
    for spec in packages:
        only_pip = any(sign in spec for sign in ("/", "[", "@")) or spec.startswith((".", "-"))
        chosen = manager or ("pip" if only_pip else held.get(_name(spec)) or ("pip" if for_pip else "conda"))
        if manager is None:
            workspace.progress.note(
                f"taking {spec} from {'PyPI' if chosen == 'pip' else 'conda'}; --conda and --pip choose"
            )
        if chosen == "conda":
            add_conda(added, spec, "the command line")
        else:
            add_line(added, spec, "the command line", Path())
    names = {*map(_name, added.conda), *map(_name, added.pip)}

    def others(specs: Sequence[str]) -> list[str]:
        return [spec for spec in specs if _name(spec) not in names]

    return recipe.with_request(
        conda=(*others(request.conda), *added.conda),
        pip=(*others(request.pip), *added.pip),
        constraints=tuple(others(request.constraints)),
        hashes={name: sums for name, sums in request.hashes.items() if name not in names},
        indexes=added.indexes,
        pip_flags=tuple(added.pip_flags),
        direct=(*request.direct, *added.direct),
        editable=(*request.editable, *added.editable),
    ).model_copy(update={"pins": None, "origins": {}, "notes": tuple(added.notes), "foreign": False})


def _workspace(
    name: str, site: SiteChoice, progress: Progress | None, resources: Resources | None, *, as_job: bool
) -> tuple[Workspace, Resources]:
    workspace, resources = Workspace(site, progress), resources or Resources()
    workspace.builds.require_own(name)
    if not (as_job or workspace.site.install_as_job):
        refuse_idle_flags(resources)
    return workspace, resources


def rollback(
    name: str,
    *,
    to: str | None = None,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Move a name back to its previous build, or `to` any of its builds. One that was cleaned away is made again."""
    workspace, resources = _workspace(name, site, progress, resources, as_job=as_job)
    builds = workspace.builds
    pointer, known = builds.pointer(name), {build.id: build for build in builds.finished(name)}
    earlier = [one for one in pointer.earlier if one in known]
    if to is None and not earlier:
        others = [one for one in known if one != pointer.build]
        fix = (
            f"choose a later one with --to {others[-1]}" if others else "`hpcenv create` or `hpcenv add` makes another"
        )
        raise InputError(f"{name} has no earlier build", fix=fix)
    wanted = known.get(to or earlier.pop()) or known.get(f"{name}-{to}")
    if wanted is None:
        raise InputError(
            f"{name} has no build {to!r}", fix=suggest(to or "", known, otherwise=f"use one of: {', '.join(known)}")
        )
    earlier += [pointer.build] if to else []
    if found := find_damage(wanted, workspace.builds):
        workspace.progress.note(f"making {wanted.id} again from its lock, since {found}")
        wanted = _remade(wanted, found, workspace, resources, as_job=as_job)
    builds.point_at(wanted, earlier=earlier)
    refresh_launchers(wanted, workspace)
    return describe(wanted, workspace, before=known.get(pointer.build))


def repair(
    name: str,
    *,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Check every file against its hash and, if any is missing or changed, make the build again from its lock."""
    workspace, resources = _workspace(name, site, progress, resources, as_job=as_job)
    build = workspace.build_of(name)
    workspace.required_spec(build)
    with workspace.progress.task("checking every file"):
        found = find_damage(build, workspace.builds, "hashes")
    if not found:
        workspace.progress.note(f"{name} is whole: no file is missing or changed")
        return describe(build, workspace)
    workspace.progress.note(f"{name} is damaged: {found}")
    earlier = workspace.builds.pointer(name).earlier
    made = _remade(build, found, workspace, resources, as_job=as_job)
    workspace.builds.point_at(made, earlier=earlier)
    for other in workspace.layout.all_names() if found.changed else ():
        with contextlib.suppress(HpcenvError):
            if find_damage(workspace.builds.current(other), workspace.builds).changed:
                workspace.progress.warn(
                    f"{other} has changed files too, as builds share them: run `hpcenv repair {other}`"
                )
    workspace.progress.note("its path is new, so render your batch scripts again")
    return describe(made, workspace)


def _remade(
    build: Build, found: integrity.Damage, workspace: Workspace, resources: Resources, *, as_job: bool
) -> Build:
    """A build in place of a damaged one, which is deleted unless a job is bound to it."""
    order: BuildSpec = workspace.required_spec(build)
    if order.definition:
        raise HpcenvError(
            f"{build.name} was built from a definition file, which no lock can stand in for",
            fix=f"run `hpcenv build-container {order.definition} --name {build.name}`",
        )
    if found.changed and not (build.image or build.pack):
        # The cache's copy is the same file.
        with contextlib.suppress(OSError, ValueError):
            holders = (one for one in contents.installed_packages(build.path) if one.files.keys() & found.changed)
            package_cache.evict(holders, workspace.context)
    if order.source and order.source.digest is None and build.image and not order.recipe.request:
        workspace.progress.warn(f"pulling {order.source.uri} as it is now, which may not be as it was")
    order = order.model_copy(update={"pack": order.pack or (workspace.site.pack and not build.image)})
    made = make(order, workspace, resources, as_job=as_job)
    if found.changed and not (made.image or made.pack):
        integrity.accept(made.path, workspace.layout.files(made.id))
    if not builds_in_use([build.id], workspace.jobs):
        for claim in workspace.builds.claims(build.name):
            if claim.id == build.id:
                workspace.builds.delete(claim)
    return made
