"""Make an environment from a project, keep it up to date with the project's files, and write the project's lock."""

import os
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.builder.attempts import install_recipe
from hpcenv.builder.pipeline import InstallOptions
from hpcenv.launch import slurm
from hpcenv.planner import project_lock
from hpcenv.planner.checkout import Checkout, is_usual_source, load, read_checkout
from hpcenv.planner.options import CreateOptions
from hpcenv.spec.project_link import CreateFlags, ProjectLink
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment
from hpcenv.store import files, project_files
from hpcenv.store.builds import Update
from hpcenv.workspace import Workspace


def create_options(checkout: Checkout, flags: CreateFlags, *, solve: bool) -> CreateOptions:
    # A lock that was made with these flags has applied them already.
    is_applied = bool(checkout.recipe.locks and checkout.recipe.locked_source) and not solve
    python, cpu = (None, False) if is_applied else (checkout.choices.python, checkout.choices.cpu)
    return CreateOptions(
        flags.resources, flags.target, flags.modules, flags.cuda, solve, python, checkout.name, flags.pack,
        flags.ignore_misfit, cpu=cpu,
    )  # fmt: skip


def install_checkout(
    checkout: Checkout,
    flags: CreateFlags,
    workspace: Workspace,
    *,
    solve: bool = False,
    force: bool = False,
    verifies: bool = False,
    upgrades: bool = False,
    update: Update | None = None,
) -> Environment:
    # Taken first, so that an edit during the install makes the result stale.
    checksums = {path: project_files.checksum(path) for path in checkout.files}
    recipe = checkout.recipe
    is_from_lock = bool(recipe.locks or recipe.preferred) or any(map(project_files.is_lock, recipe.files))
    options = InstallOptions(
        flags.resources, flags.as_job, force, flags_name_targets=True, verifies=verifies, update=update,
        solves_again=upgrades, keeps_equal_build=upgrades or is_from_lock,
    )  # fmt: skip
    made = install_recipe(recipe, workspace, create_options(checkout, flags, solve=solve), options)
    if not workspace.builds.owns(made.name):
        return made
    if checkout.source is None or checkout.folder is None:
        workspace.projects.forget(made.name)
        return made.replace(project=None, stale=False)
    earlier = workspace.projects.link_of(made.name)
    if earlier and earlier.folder != checkout.folder and earlier.source.exists():
        workspace.progress.warn(f"{made.name} was made from {earlier.source}, and is now made from {checkout.source}")
    resources = flags.resources if flags.as_job or not verifies else _for_targets(flags)
    link = ProjectLink(
        folder=checkout.folder,
        source=checkout.source,
        is_usual=is_usual_source(checkout.source),
        created=earlier.created if earlier and earlier.folder == checkout.folder else datetime.now(UTC),
        build=made.build,
        files=checksums,
        is_settled=not (recipe.stale_lock or recipe.sources or recipe.request.local_urls()),
        flags=flags.replace(packages=checkout.choices, resources=resources),
    )
    workspace.projects.save(made.name, link)
    if link.is_usual and (first := workspace.projects.name_in(link.folder)) != made.name:
        workspace.progress.note(f"in {link.folder}, `.` still means {first}")
    return made.replace(project=link.folder, stale=False)


def _for_targets(flags: CreateFlags) -> Resources:
    """Leave out the Slurm flags that were only for the job of `--verify`."""
    names = ("partition", "gres", "gpus", "gpus-per-node", "constraint")
    return Resources.from_options({name: value for name, value in flags.resources.options().items() if name in names})


def checkout_of(name: str, link: ProjectLink, workspace: Workspace) -> Checkout:
    return read_checkout(os.path.relpath(link.source), name, link.flags.packages, workspace, solve=False, locked=False)


def bring_up_to_date(name: str, link: ProjectLink, workspace: Workspace) -> Environment:
    made = install_checkout(checkout_of(name, link, workspace), link.flags, workspace)
    if made.changes:
        lines = [f"{one.name} {one.after}" if one.after else f"no {one.name}" for one in made.changes]
        workspace.progress.note(f"{name} now has {', '.join(lines[:12])}{', ...' if lines[12:] else ''}")
    return made


def update_if_changed(name: str, workspace: Workspace) -> None:
    link, changed = workspace.projects.link_of(name), workspace.projects.changed_files(name)
    # A node may have no network, and the tasks of an array would all update it at once.
    if link and changed and not slurm.in_job():
        workspace.progress.note(f"updating {name}, since {os.path.relpath(changed[0])} has changed")
        bring_up_to_date(name, link, workspace)


def lock_for(name: str, link: ProjectLink, workspace: Workspace) -> str:
    """The lock of a project's environment, to be kept in its folder."""
    from hpcenv.provision.lockfile import lock_text

    recipe = workspace.required_spec(workspace.build_of(name)).recipe
    assert recipe.pins is not None
    usual = link.folder if link.is_usual else link.source
    source = project_lock.describe_source(load(usual, link.flags.packages), link.folder, link.flags.packages)
    # The names of modules that the profile adds are this cluster's.
    modules = tuple(module for module in recipe.modules if module not in workspace.site.modules.always)
    urls = project_lock.own_urls(recipe.pins.request)
    return lock_text(
        recipe.name, recipe.replace(modules=modules), recipe.pins, source=source, folder=link.folder, urls=urls
    )


def write_lock(name: str, link: ProjectLink, workspace: Workspace) -> Path:
    path = files.writable(link.folder / project_files.LOCK_NAME, replaces=b"\nmetadata:")
    files.write_atomically(path, lock_for(name, link, workspace))
    note_written(name, [str(link.folder / project_files.LOCK_NAME)], workspace)
    return path


def note_written(name: str, paths: list[str], workspace: Workspace) -> None:
    """Record that hpcenv itself has changed these files, to say what the environment has already."""
    if link := workspace.projects.link_of(name):
        checksums = {path: project_files.checksum(path) for path in paths}
        workspace.projects.save(name, link.replace(files=link.files | checksums))
