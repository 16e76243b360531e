"""`lock`, `add`, `uninstall`, `upgrade`, `rollback` and `repair`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.builder import project
from hpcenv.builder.launchers import refresh_launchers
from hpcenv.builder.pipeline import InstallOptions, choose_place, install, rebuild
from hpcenv.builder.project_edit import editing_project
from hpcenv.builder.stored_proof import complete_proof
from hpcenv.builder.summary import describe
from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.planner.project import path_of
from hpcenv.planner.project_lock import own_urls
from hpcenv.planner.stored import plan_addition, plan_removal, plan_upgrade, require_asked, require_installed
from hpcenv.progress import Progress
from hpcenv.provision.prefix.integrity import find_damage
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import PackageSpec
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Manager
from hpcenv.spec.projects import lock_paths
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Written
from hpcenv.store import files
from hpcenv.store.builds import Update
from hpcenv.store.project_files import LOCK_NAME
from hpcenv.workspace import SiteChoice, Workspace


def lock(
    name: str, output: str | Path | None = None, *, site: SiteChoice = None, progress: Progress | None = None
) -> Written:
    """Return an environment's conda-lock.yml, and write it to `output` if that is given.

    For `.`, it is written in the project's folder, unless `output` is "-".
    """
    workspace = Workspace(site, progress)
    is_project, name = name == ".", workspace.name_of(name)
    path = None if output in (None, "-") else Path(output or "")
    path = path / LOCK_NAME if path and path.is_dir() else path
    link = workspace.projects.link_of(name)
    if link and is_project and (output is None or (path and path.resolve() == link.folder / LOCK_NAME)):
        with workspace.projects.changing(name, workspace.progress):
            link = workspace.projects.link_of(name) or link
            if workspace.projects.changed_files(name) or link.build != workspace.build_of(name).id:
                project.bring_up_to_date(name, link, workspace)
            path = project.write_lock(name, workspace.projects.link_of(name) or link, workspace)
        return Written(name=name, file=path, text=path.read_text())
    build = workspace.build_of(name)
    pins = workspace.required_spec(build).recipe.pins
    if pins is None:
        raise InputError(
            f"{name} is an image whose packages hpcenv did not choose, so it has no lock",
            fix=f"`hpcenv info {name}` gives its digest, and `hpcenv export` copies it",
        )
    text = workspace.builds.layout_of(name).lock(build.id).read_text()
    folder = (path.absolute().parent if path else Path()).resolve()
    inside = [
        url for url in own_urls(pins.request) if url.startswith(folder.as_uri()) and path_of(url).is_relative_to(folder)
    ]
    text = lock_paths.relative(text, folder, inside)
    if local := [
        package.name
        for package in pins.of("pip")
        if (package.url or "").startswith("file:") and f"url: {package.url}\n" in text
    ]:
        workspace.progress.warn(
            f"the lock names files on this cluster, for {', '.join(local)}; `hpcenv export` copies them"
        )
    if path is None:
        return Written(name=name, file=None, text=text)
    if not path.name.endswith(("-lock.yml", "-lock.yaml")):
        workspace.progress.warn("micromamba reads a file as a lock only if its name ends in -lock.yml")
    files.write_atomically(files.writable(path, replaces=b"\nmetadata:"), text)
    if link and link.build == build.id and path.resolve() == link.folder / LOCK_NAME:
        project.note_written(name, [str(path.resolve())], workspace)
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
    For `.`, the project's file and its lock change too.
    """
    workspace, resources = Workspace(site, progress), resources or Resources()
    build, spec = _changeable(name, workspace)
    _require_list(packages, f"add {name} scipy 'pandas<2'")
    if name == ".":
        with editing_project(workspace, resources, as_job=as_job) as editor:
            return editor.add(packages, manager)
    draft = plan_addition(spec, packages, manager, workspace)
    made = install(draft, workspace, InstallOptions(resources, as_job, update=Update(starts_from=build.id)))
    _note_file_is_unchanged(made, "add", workspace)
    return made


def uninstall(
    name: str,
    packages: Sequence[str],
    *,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Make a new build without these packages, or those that only they need. For `.`, the file and lock change too."""
    workspace, resources = Workspace(site, progress), resources or Resources()
    build, spec = _changeable(name, workspace)
    _require_list(packages, f"uninstall {name} scipy")
    if name == ".":
        with editing_project(workspace, resources, as_job=as_job) as editor:
            made = editor.uninstall(packages)
    else:
        draft = plan_removal(spec, require_asked(packages, spec.recipe, build, name), workspace)
        made = install(draft, workspace, InstallOptions(resources, as_job, update=Update(starts_from=build.id)))
        _note_file_is_unchanged(made, "uninstall", workspace)
    left = {canonicalize_name(package.name) for package in made.packages}
    for package in packages:
        if canonicalize_name(package) in left:
            workspace.progress.warn(f"{package} is still installed, because another package needs it")
    return made


def upgrade(
    name: str,
    packages: Sequence[str] = (),
    *,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Move these packages to their newest versions, even past an exact pin; or all, within what was asked for.

    For `.`, the project's lock changes too, and so does an exact pin in its file.
    """
    workspace, resources = Workspace(site, progress), resources or Resources()
    build, spec = _changeable(name, workspace)
    if packages:
        _require_list(packages, f"upgrade {name} scipy")
        require_installed(packages, build)
    if name == ".":
        with editing_project(workspace, resources, as_job=as_job) as editor:
            made = editor.upgrade(packages)
    else:
        update = Update(starts_from=build.id)
        options = InstallOptions(resources, as_job, update=update, solves_again=True, keeps_equal_build=True)
        made = install(plan_upgrade(spec, packages, workspace), workspace, options)
    moved = {canonicalize_name(change.name) for change in made.changes or ()}
    if unmoved := [package for package in packages if canonicalize_name(spec_name(package)) not in moved]:
        dated = f", as of {spec.recipe.request.as_of}" if spec.recipe.request.as_of else ""
        workspace.progress.note(f"{', '.join(unmoved)}: no newer version fits the other packages and the nodes{dated}")
    return made


def _changeable(name: str, workspace: Workspace) -> tuple[Build, PackageSpec]:
    name = workspace.name_of(name)
    workspace.builds.require_own(name)
    build = workspace.build_of(name)
    spec = workspace.required_spec(build)
    if spec.recipe.image or not isinstance(spec, PackageSpec):
        raise InputError(f"{name} is a container", fix=f"use `hpcenv build-container RECIPE --base {name} --name NEW`")
    return build, spec


def _require_list(packages: Sequence[str], example: str) -> None:
    if isinstance(packages, str) or not packages:
        raise InputError("expected a list of packages", fix=f"write `hpcenv {example}`")


def _note_file_is_unchanged(made: Environment, verb: str, workspace: Workspace) -> None:
    how = f"run `hpcenv {verb} .` in {made.project}" if made.project else "change the file that lists the packages too"
    workspace.progress.note(f"to keep this when you next run `create`, {how}")


def rollback(
    name: str,
    *,
    to: str | None = None,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Move a name back to its previous build, or `to` any of its builds. One that `clean` deleted is made again."""
    workspace, options = Workspace(site, progress), InstallOptions(resources or Resources(), as_job)
    builds, name = workspace.builds, workspace.name_of(name)
    builds.require_own(name)
    pointer, known = builds.pointer(name), {build.id: build for build in builds.finished(name)}
    earlier = [build_id for build_id in pointer.earlier if build_id in known]
    if to:
        wanted = known.get(to) or known.get(f"{name}-{to}")
        if wanted is None:
            fix = suggest(to, known, otherwise=f"use one of: {', '.join(known)}")
            raise InputError(f"{name} has no build {to!r}", fix=fix)
        earlier.append(pointer.build)
    elif earlier:
        wanted = known[earlier.pop()]
    else:
        later = [build_id for build_id in known if build_id != pointer.build]
        fix = f"choose a later one with --to {later[-1]}" if later else "`hpcenv create` or `add` makes a new build"
        raise InputError(f"{name} has no earlier build", fix=fix)
    spec = workspace.stored_spec(wanted)
    choose_place(spec.recipe if spec else Recipe(name=name), workspace.site, options)
    update = Update(starts_from=pointer.build, earlier=tuple(build_id for build_id in earlier if build_id != wanted.id))
    if damage := find_damage(wanted, builds):
        workspace.progress.note(f"making {wanted.id} again from its lock, since {damage}")
        wanted = rebuild(wanted, damage, workspace, replace(options, update=update))
    else:
        builds.point_at(wanted, update)
        refresh_launchers(name, workspace)
        complete_proof(wanted, spec, workspace)
    if (link := workspace.projects.link_of(name)) and link.build != wanted.id:
        workspace.progress.warn(
            f"the files in {link.folder} still ask for the newer packages, so their next update undoes this"
        )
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
    workspace, options = Workspace(site, progress), InstallOptions(resources or Resources(), as_job)
    builds, progress, name = workspace.builds, workspace.progress, workspace.name_of(name)
    builds.require_own(name)
    build = workspace.build_of(name)
    choose_place(workspace.required_spec(build).recipe, workspace.site, options)
    with progress.task("checking every file"):
        damage = find_damage(build, builds, "hashes")
    if not damage:
        progress.note(f"{name} is intact: no file is missing or changed")
        complete_proof(build, workspace.stored_spec(build), workspace)
        return describe(build, workspace)
    progress.note(f"{name} is damaged: {damage}")
    update = Update(starts_from=build.id, earlier=builds.pointer(name).earlier)
    made = rebuild(build, damage, workspace, replace(options, update=update))
    if (link := workspace.projects.link_of(name)) and link.build == build.id:
        workspace.projects.save(name, link.replace(build=made.id))
    if damage.changed:
        for other in builds.own_names():
            with contextlib.suppress(HpcenvError):
                if find_damage(builds.current(other), builds).changed:
                    progress.warn(f"{other} shares files that were changed: run `hpcenv repair {other}`")
    progress.note("its path is new, so render your batch scripts again")
    return describe(made, workspace)
