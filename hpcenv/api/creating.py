"""`create`, and its dry run."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hpcenv.api import as_job as job_install
from hpcenv.api import fitting, installing, verifying
from hpcenv.api.catalog import describe
from hpcenv.api.fitting import Wishes
from hpcenv.api.installing import Order
from hpcenv.api.ordering import has_modules, obtain, refuse_idle_flags
from hpcenv.api.workspace import SiteChoice, Workspace
from hpcenv.cuda import needs
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.progress import Progress
from hpcenv.provision import choices, references
from hpcenv.provision.conda import this_platform
from hpcenv.provision.releases import find_recipe
from hpcenv.spec.model import checked_name
from hpcenv.spec.packages import Manager, Package, spec_name
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Plan
from hpcenv.spec.target import Target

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
    target: Target | None = None,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Build a conda and pip environment, prove that its framework imports, and publish it under a name.

    It is solved for `target`, or else for the nodes that `resources` could land on. Those are also the resources of
    the jobs that `as_job` and `verify` submit. A failed verification does not raise: see the result's `verification`.
    """
    workspace, resources = Workspace(site, progress), resources or Resources()
    order = _conda_order(recipe, workspace, Wishes(resources, target, modules, cuda, solve), name, ignore_misfit)
    # GPUs, and the partition that goes with them, are no use to an install.
    for_install = Resources(account=resources.account, qos=resources.qos) if resources.gpu_request() else resources
    assert order.recipe.aim is not None
    if order.recipe.aim.platform != this_platform():
        order = order.model_copy(update={"finish_with": _finishing_job(order, workspace, resources)})
    if not (as_job or verify or order.finish_with or workspace.site.install_as_job):
        refuse_idle_flags(resources, "partition", "gres", "gpus", "gpus-per-node", "constraint")
    build = obtain(order, workspace, for_install, as_job=as_job, force=force, anew=solve)
    if not verify:
        return describe(build, workspace)
    verification = verifying.verify_environments(
        [build.name], resources=resources, site=workspace.site, progress=progress
    )
    return describe(build, workspace).model_copy(update={"verification": verification})


def _finishing_job(order: Order, workspace: Workspace, asked: Resources) -> Resources:
    if not slurm.is_installed():
        raise InputError(
            "a build for another architecture is finished in a job, and there is no Slurm here",
            fix="run this on that cluster's login node, or add --dry-run",
        )
    target = order.targets[0]
    there = Resources(partition=next(iter(target.partitions), None), job_name=f"hpcenv-finish-{order.name}")
    if target.has_gpu:
        there = there.model_copy(update={"gres": ":".join(filter(None, ["gpu", target.gres_type, "1"]))})
    return workspace.site.apply(asked.over(there).over(Resources(time="20"))).over(job_install.DEFAULTS)


def plan(
    recipe: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    cuda: CudaChoice | None = None,
    solve: bool = False,
    resources: Resources | None = None,
    target: Target | None = None,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Plan:
    """What `create` would install. Uses no network and changes nothing."""
    workspace, wishes = Workspace(site, progress), Wishes(resources or Resources(), target, modules, cuda, solve)
    order = _conda_order(recipe, workspace, wishes, name, ignore_misfit)
    settled = order.recipe
    assert settled.request is not None
    assert settled.aim is not None
    groups: dict[Manager, tuple[str, ...]] = {"conda": settled.request.conda, "pip": settled.request.pip}
    asked = [_as_asked(spec, manager) for manager, specs in groups.items() for spec in specs]
    return Plan(
        name=order.name,
        kind="conda",
        path=workspace.builds.root,
        pinned=settled.pins is not None,
        request=settled.request,
        aim=settled.aim,
        cuda=settled.cuda,
        modules=_planned_modules(settled, workspace, named_by_user=bool(modules)),
        packages=tuple([package.summary() for package in settled.pins.packages] if settled.pins else asked),
    )


def _planned_modules(recipe: Recipe, workspace: Workspace, *, named_by_user: bool) -> tuple[str, ...]:
    """Full names where they can be had. A plan may be made away from the cluster that its profile describes."""
    if recipe.modules and not has_modules(workspace):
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


def _as_asked(spec: str, manager: Manager) -> Package:
    name = spec_name(spec)
    constraint = re.sub(r"^\[.*?\]", "", spec.rpartition("::")[2].strip()[len(name) :]).strip()
    return Package(name=name, version=constraint or "*", manager=manager)


def _conda_order(
    source: str | Path, workspace: Workspace, wishes: Wishes, name: str | None, ignore_misfit: bool
) -> Order:
    if references.is_uri(str(source)) or (recipe := find_recipe(source)).image:
        raise InputError(f"{source} is a container image", fix=f"use `hpcenv pull-container {source}`")
    name = checked_name(name or recipe.name)
    settled, targets = fitting.settle(recipe, workspace, wishes)
    choices.refuse_misfits(settled, settled.modules, workspace.site)
    gpu = wishes.gpu or settled.cuda is not None
    fitting.weigh(name, needs.of_recipe(settled), targets, workspace.progress, gpu=gpu, refuse=not ignore_misfit)
    return Order(name=name, recipe=settled, targets=tuple(targets), ignore_misfit=ignore_misfit)
