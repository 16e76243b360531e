"""`create`, and its dry run."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from hpcenv.api.environments import build_and_describe
from hpcenv.builder.pipeline import has_modules, refuse_idle_flags
from hpcenv.cuda import needs
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.planner.cuda import check_cuda_modules
from hpcenv.planner.fit import check_fit
from hpcenv.planner.releases import find_recipe
from hpcenv.planner.steps import CreateOptions, plan_recipe
from hpcenv.progress import Progress
from hpcenv.provision import git
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.container import references
from hpcenv.provision.downloads import local_path
from hpcenv.redact import without_credentials
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.model import checked_name, day
from hpcenv.spec.packages import Manager, Package, Request
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment, Plan
from hpcenv.spec.target import Target
from hpcenv.workspace import SiteChoice, Workspace

CudaChoice = Literal["conda", "modules"]


def create(
    recipe: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    cuda: CudaChoice | None = None,
    python: str | None = None,
    as_of: date | str | None = None,
    pack: bool = False,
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
    wishes = CreateOptions(resources, target, modules, cuda, solve, python)
    order = _conda_order(_recipe(recipe, as_of), workspace, wishes, name, pack=pack, ignore_misfit=ignore_misfit)
    assert order.recipe.aim is not None
    if order.recipe.aim.platform != this_platform():
        order = order.model_copy(update={"finish_with": finishing_job(order, workspace, resources)})
    if not (as_job or verify or order.finish_with or workspace.site.install_as_job):
        refuse_idle_flags(resources, "partition", "gres", "gpus", "gpus-per-node", "constraint")
    made = build_and_describe(order, workspace, resources.for_install(), as_job=as_job, force=force)
    if not verify:
        return made
    from hpcenv.api.environments import info
    from hpcenv.api.verify import verify_environments

    verification = verify_environments([made.name], resources=resources, site=workspace.site, progress=progress)
    return info(made.name, site=workspace.site).model_copy(
        update={"verification": verification, "changes": made.changes}
    )


def finishing_job(order: BuildSpec, workspace: Workspace, asked: Resources) -> Resources:
    from hpcenv.builder.job import INSTALL_RESOURCES

    if not slurm.is_installed():
        raise InputError(
            "a build for another architecture is finished in a job, and there is no Slurm here",
            fix="run this on that cluster's login node, or add --dry-run",
        )
    target = order.targets[0]
    there = Resources(partition=next(iter(target.partitions), None), job_name=f"hpcenv-finish-{order.name}")
    if target.has_gpu:
        there = there.model_copy(update={"gres": ":".join(filter(None, ["gpu", target.gres_type, "1"]))})
    return workspace.site.apply(asked.over(there).over(Resources(time="20"))).over(INSTALL_RESOURCES)


def plan(
    recipe: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    cuda: CudaChoice | None = None,
    python: str | None = None,
    as_of: date | str | None = None,
    pack: bool = False,
    solve: bool = False,
    resources: Resources | None = None,
    target: Target | None = None,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Plan:
    """What `create` would install. Uses no network and changes nothing."""
    workspace = Workspace(site, progress)
    wishes = CreateOptions(resources or Resources(), target, modules, cuda, solve, python)
    order = _conda_order(_recipe(recipe, as_of), workspace, wishes, name, pack=pack, ignore_misfit=ignore_misfit)
    settled = order.recipe
    assert settled.request is not None
    assert settled.aim is not None
    request = Request.model_validate_json(without_credentials(settled.request.model_dump_json()))
    groups: dict[Manager, tuple[str, ...]] = {"conda": request.conda, "pip": request.pip}
    asked = [_as_asked(spec, manager) for manager, specs in groups.items() for spec in specs]
    asked += [Package(name=url, version="*", manager="pip") for url in request.direct]
    asked += [Package(name=url, version="editable", manager="pip") for url in request.editable]
    asked += [Package(name=source.name, version="from source", manager="pip") for source in settled.sources]
    return Plan(
        name=order.name,
        kind="conda",
        path=workspace.builds.root,
        pinned=settled.pins is not None,
        request=request,
        packed=order.pack,
        sources=tuple(source.name for source in settled.sources),
        aim=settled.aim,
        cuda=settled.cuda,
        modules=_planned_modules(settled, workspace, named_by_user=bool(modules)),
        packages=tuple([package.summary() for package in settled.pins.packages] if settled.pins else asked),
    )


def _planned_modules(recipe: Recipe, workspace: Workspace, *, named_by_user: bool) -> tuple[str, ...]:
    """Full names where they can be had. A plan may be made away from the cluster that its profile describes."""
    from hpcenv.builder.publish import resolve_modules

    if recipe.modules and not has_modules(workspace):
        workspace.progress.warn("the modules were not looked up, since there is no module system here")
        return recipe.modules
    try:
        setup = resolve_modules(recipe, workspace)
    except InputError as error:
        if named_by_user:
            raise
        workspace.progress.warn(f"on this machine `create` would stop: {error.message}")
        return recipe.modules
    return setup.load if setup else ()


def _as_asked(spec: str, manager: Manager) -> Package:
    name = spec_name(spec)
    constraint = re.sub(r"^\[.*?\]", "", CondaSpec.parse(spec).constraint).strip()
    return Package(name=name, version=constraint or "*", manager=manager)


def _recipe(source: str | Path, as_of: date | str | None) -> Recipe:
    if references.is_uri(str(source)):
        raise InputError(f"{source} is a container image", fix=f"use `hpcenv pull-container {source}`")
    if (recipe := find_recipe(source)).image:
        raise InputError(f"{source} is a container image", fix=f"use `hpcenv {recipe.command} {source}`")
    return dated(recipe, as_of)


def dated(recipe: Recipe, as_of: date | str | None) -> Recipe:
    try:
        return recipe.with_request(as_of=day(as_of)) if as_of and recipe.request else recipe
    except ValueError as error:
        raise InputError(f"--as-of {error}", fix="write it as YEAR-MONTH-DAY") from None


def fingerprints(recipe: Recipe) -> tuple[str, ...]:
    """Of the user's files that go into a build. An editable folder counts only for what it says it needs."""
    if recipe.request is None or recipe.pins:
        return ()

    def path(url: str) -> Path:
        return local_path(re.sub(r"\[.*\]$", "", url))

    copied = [*map(path, recipe.request.local_urls()), *filter(None, (source.path for source in recipe.sources))]
    listed = [
        path(url) / name for url in recipe.request.editable for name in ("pyproject.toml", "setup.py", "setup.cfg")
    ]
    return tuple(git.fingerprint(one) for one in (*copied, *listed) if one.exists())


def _conda_order(
    recipe: Recipe, workspace: Workspace, wishes: CreateOptions, name: str | None, *, pack: bool, ignore_misfit: bool
) -> BuildSpec:
    name = checked_name(name or recipe.name)
    settled, targets = plan_recipe(recipe, workspace, wishes)
    check_cuda_modules(settled, settled.modules, workspace.site)
    gpu = wishes.gpu or settled.cuda is not None
    check_fit(name, needs.of_recipe(settled), targets, workspace.progress, gpu=gpu, refuse=not ignore_misfit)
    if workspace.site.pack and not pack:
        workspace.progress.note(f"packing it into one file, as the profile {workspace.site.name} requires")
    return BuildSpec(
        name=name,
        recipe=settled,
        pack=pack or workspace.site.pack,
        targets=tuple(targets),
        ignore_misfit=ignore_misfit,
        afresh=wishes.solve,
        fingerprints=fingerprints(settled),
    )
