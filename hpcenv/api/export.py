"""`export` and `import`: an environment as one file, for a cluster with no network."""

import dataclasses
import os
import platform
from collections.abc import Sequence
from pathlib import Path

from hpcenv.api.create import finishing_job
from hpcenv.api.environments import build_and_describe
from hpcenv.builder.archive import DESCRIPTION, IMAGE, LOCK, Description, describe_bundle, member_of
from hpcenv.builder.pipeline import refuse_idle_flags
from hpcenv.cuda import needs
from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.planner.fit import check_fit
from hpcenv.planner.targets import targets_for
from hpcenv.progress import Progress
from hpcenv.provision import downloads, space, tarball
from hpcenv.provision.conda import channels
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import squashfs
from hpcenv.provision.prefix.damage import require_intact
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import with_wheel
from hpcenv.redact import without_credentials
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.model import checked_name
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Written
from hpcenv.store import files
from hpcenv.workspace import SiteChoice, Workspace


def export_environment(
    name: str, output: str | Path, *, site: SiteChoice = None, progress: Progress | None = None
) -> Written:
    """Write the lock with its packages or, of a packed environment or a container, the image."""
    workspace = Workspace(site, progress)
    build, target = workspace.build_of(name), files.writable(Path(output), replaces=tarball.SUMS.encode())
    if build.image and build.origin == "adopted" and build.path.is_file():
        order = BuildSpec(name=name, recipe=Recipe(name=name, image=build.image.uri))
    else:
        order = workspace.required_spec(build)
    context, lock = workspace.context, workspace.builds.layout_of(name).lock(build.id)
    with context.scratch() as scratch:
        if build.image or build.pack:
            require_intact(workspace.usable_build(name), workspace.builds)
            members = {IMAGE: build.stored}
            if build.pack and (tools := build.stored.with_name(squashfs.TOOLS)).exists():
                members[squashfs.TOOLS] = tools
        else:
            # The copies are needed only until the file is written.
            passing = dataclasses.replace(context, cache=scratch, other_caches=(context.file_cache,))
            order, members = _with_files(order, build, passing)
        for package in order.recipe.pins.packages if order.recipe.pins and build.pack else ():
            if package.editable:
                workspace.progress.warn(f"{package.name} is editable, so its folder must be at the same path there")
        size = sum(path.stat().st_size for path in members.values())
        space.require([space.Need(target.parent, size, "the export", "-o")])
        description = Description(build=build, order=BuildSpec.model_validate_json(order.text()))
        texts = {DESCRIPTION: without_credentials(description.model_dump_json())}
        tarball.write(target, texts | ({LOCK: lock.read_text()} if lock.exists() else {}), members, workspace.progress)
    return Written(name=name, file=target, sha256=digest(target), size=target.stat().st_size)


def _with_files(order: BuildSpec, build: Build, context: InstallContext) -> tuple[BuildSpec, dict[str, Path]]:
    recipe, pins = order.recipe, order.recipe.pins
    assert pins is not None
    assert recipe.aim is not None
    wheels, uv = [], Uv(build.path, pins.request, recipe.aim, context)
    for package in pins.of("pip"):
        if package.editable:
            context.progress.warn(
                f"leaving out {package.name}, which is editable: copy its folder, and `hpcenv add` it"
            )
        else:
            wheels.append(with_wheel(package, uv) if package.wheel else package)
    whole = [*channels.locate(pins.of("conda"), context), *(one for one in wheels if not one.wheel)]
    downloads.fetch_all(whole, context)
    kept = (*pins.of("conda"), *wheels)
    members = {
        member_of(file): path for one in kept if (file := one.installed_file) and (path := context.find_cached(file))
    }
    request = pins.request.model_copy(update={"editable": ()})
    recipe = recipe.model_copy(
        update={"request": request, "pins": pins.model_copy(update={"request": request, "packages": kept})}
    )
    return order.model_copy(update={"recipe": recipe}), members


def import_environment(
    file: str | Path,
    *,
    name: str | None = None,
    sha256: str | None = None,
    modules: Sequence[str] | None = None,
    pack: bool = False,
    force: bool = False,
    ignore_misfit: bool = False,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Install what `export_environment` wrote, with no network. `modules` replace those of the other cluster."""
    workspace, resources, path = Workspace(site, progress), resources or Resources(), Path(os.path.abspath(file))
    profile = workspace.site
    with tarball.opened(path) as reader:
        build, order = (found := describe_bundle(reader)).build, found.order
        identity = reader.sums[DESCRIPTION]
    if sha256 and (actual := digest(path)) != sha256.lower():
        raise InputError(f"the SHA-256 sum of {file} is {actual}, not {sha256}", fix="copy it again")
    name, recipe = checked_name(name or build.name), order.recipe
    if not (profile.conda or build.image or build.pack or build.is_venv):
        raise InputError(
            f"{file} holds conda packages, and the profile {profile.name} bans conda",
            fix="make it with `hpcenv build-container`, and export that",
        )
    own = (
        (*profile.containers.modules, *(modules or ()))
        if build.image
        else recipe.modules
        if modules is None
        else modules
    )
    recipe = recipe.model_copy(update={"modules": profile.module_names(*profile.modules.always, *filter(None, own))})
    targets = targets_for(workspace, resources, gpu=build.gpu)
    check_fit(name, needs.of_build(build), targets, workspace.progress, gpu=build.gpu, refuse=not ignore_misfit)
    order = order.model_copy(
        update={
            "name": name,
            "recipe": recipe,
            "bundle": path,
            "pack": not build.image and (pack or profile.pack or build.pack is not None),
            "targets": tuple(targets),
            "ignore_misfit": ignore_misfit,
            "finish_with": None,
            "fingerprints": (identity,),
            "same_as": None,
        }
    )
    if build.architecture not in (None, platform.machine()) and not build.image:
        order = order.model_copy(update={"finish_with": finishing_job(order, workspace, resources)})
    if not (as_job or order.finish_with or profile.install_as_job):
        refuse_idle_flags(resources, "partition", "gres", "gpus", "gpus-per-node", "constraint")
    return build_and_describe(order, workspace, resources.for_install(), as_job=as_job, force=force)
