"""`create` and `pull-container`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hpcenv.api import as_job as job_install
from hpcenv.api import installing, verifying
from hpcenv.api.catalog import describe
from hpcenv.api.installing import Order
from hpcenv.api.workspace import SiteChoice, Workspace
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.progress import Progress
from hpcenv.provision import choices, pull, references
from hpcenv.provision import modules as module_system
from hpcenv.spec.build import Build
from hpcenv.spec.model import checked_name
from hpcenv.spec.packages import Manager, Package, spec_name
from hpcenv.spec.recipe import Recipe, load_recipe, recipe_files
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Plan

CudaChoice = Literal["conda", "modules"]


def create(
    recipe: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    cuda: CudaChoice | None = None,
    solve: bool = False,
    force: bool = False,
    as_job: bool = False,
    verify: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Build a conda and pip environment, prove that its framework imports, and publish it under a name.

    `resources` are for the jobs that `as_job` and `verify` submit. A failed verification does not raise: it is in
    the result's `verification`.
    """
    workspace, resources = Workspace(site, progress), resources or Resources()
    order = _conda_order(recipe, workspace, name=name, modules=modules, cuda=cuda, solve=solve)
    # GPUs, and the partition that goes with them, are for the verification alone.
    for_gpus = verify and resources.gpu_request()
    for_install = Resources(account=resources.account, qos=resources.qos) if for_gpus else resources
    build = _obtain(order, workspace, for_install, as_job=as_job, force=force, anew=solve, verify=verify)
    if not verify:
        return describe(build, workspace)
    verification = verifying.verify_environments(
        [build.name], resources=resources, site=workspace.site, progress=progress
    )
    return describe(build, workspace).model_copy(update={"verification": verification})


def plan(
    recipe: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    cuda: CudaChoice | None = None,
    solve: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Plan:
    """What `create` would install. Uses no network and changes nothing."""
    workspace = Workspace(site, progress)
    order = _conda_order(recipe, workspace, name=name, modules=modules, cuda=cuda, solve=solve)
    settled = order.recipe
    assert settled.request is not None
    names = _planned_modules(settled, workspace, named_by_user=bool(modules))
    groups: dict[Manager, tuple[str, ...]] = {"conda": settled.request.conda, "pip": settled.request.pip}
    asked = [_as_asked(spec, manager) for manager, specs in groups.items() for spec in specs]
    return Plan(
        name=order.name,
        kind="conda",
        path=workspace.builds.root,
        pinned=settled.pins is not None,
        request=settled.request,
        cuda=settled.cuda,
        modules=names,
        packages=tuple([package.summary() for package in settled.pins.packages] if settled.pins else asked),
    )


def _planned_modules(recipe: Recipe, workspace: Workspace, *, named_by_user: bool) -> tuple[str, ...]:
    """Full names where they can be had. A plan may be made away from the cluster that its profile describes."""
    if recipe.modules and not _has_modules(workspace):
        workspace.progress.warn("the modules were not looked up, since there is no module system here")
        return recipe.modules
    try:
        setup = installing.resolve_modules(recipe, workspace)
    except InputError as error:
        if named_by_user:
            raise
        workspace.progress.warn(f"on this machine `create` would stop: {error.message}")
        return recipe.modules
    return setup.load if setup else ()


def _has_modules(workspace: Workspace) -> bool:
    return workspace.site.modules.on_login_node and module_system.find_system(workspace.site.modules) is not None


def _as_asked(spec: str, manager: Manager) -> Package:
    name = spec_name(spec)
    constraint = re.sub(r"^\[.*?\]", "", spec.rpartition("::")[2].strip()[len(name) :]).strip()
    return Package(name=name, version=constraint or "*", manager=manager)


def pull_container(
    source: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    no_https: bool = False,
    force: bool = False,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Pull the image of a recipe, or at a URI, and publish it under a name."""
    workspace = Workspace(site, progress)
    recipe, profile = _container_recipe(str(source)), workspace.site
    assert recipe.image is not None
    name, uri = checked_name(name or recipe.name), references.checked_uri(recipe.image)
    names = profile.module_names(*profile.modules.always, *profile.containers.modules, *recipe.modules, *modules)
    order = Order(
        name=name,
        recipe=recipe.model_copy(update={"image": uri, "modules": names}),
        source=pull.find_source(uri, workspace.workshop, no_https=no_https, download_mb=recipe.download_mb),
    )
    return describe(_obtain(order, workspace, resources or Resources(), as_job=as_job, force=force), workspace)


def _container_recipe(source: str) -> Recipe:
    if references.is_uri(source):
        return Recipe(name=references.default_name(references.checked_uri(source)), image=source)
    if (
        source not in recipe_files()
        and not Path(source).exists()
        and re.fullmatch(r"\w[\w./-]*:[\w.-]+|\w[\w-]*/[\w-]+", source)
    ):
        raise InputError(f"{source!r} is neither a recipe nor a URI", fix=f"for an image, write docker://{source}")
    recipe = load_recipe(source)
    if not recipe.image:
        raise InputError(f"{source} lists packages, not an image", fix=f"use `hpcenv create {source}`")
    return recipe


def _conda_order(
    source: str | Path,
    workspace: Workspace,
    *,
    name: str | None,
    modules: Sequence[str],
    cuda: CudaChoice | None,
    solve: bool,
) -> Order:
    if references.is_uri(str(source)) or (recipe := load_recipe(source)).image:
        raise InputError(f"{source} is a container image", fix=f"use `hpcenv pull-container {source}`")
    name = checked_name(name or recipe.name)
    settled = choices.settle(recipe, workspace.site, workspace.progress, modules=modules, cuda=cuda, solve=solve)
    return Order(name=name, recipe=settled)


def _obtain(
    order: Order,
    workspace: Workspace,
    resources: Resources,
    *,
    as_job: bool,
    force: bool,
    anew: bool = False,
    verify: bool = False,
) -> Build:
    in_job = job_install.is_needed(order, workspace, asked=as_job)
    if resources.options() and not in_job and not verify:
        raise InputError(
            f"{resources} describes a job, and this command would submit none",
            fix="add --as-job to install on a compute node, or leave it out",
        )
    if build := installing.reusable(order, workspace, force=force, anew=anew, try_here=not in_job):
        return build
    if not in_job:
        if slurm.on_login_node():
            workspace.progress.note(f"this is a login node, so keeping to {workspace.workshop.threads} cores")
        return installing.install(order, workspace)
    if _has_modules(workspace):
        # A wrong module should not cost a wait in the queue.
        installing.resolve_modules(order.recipe, Workspace(workspace.site))
    return job_install.install(order, workspace, resources)
