"""What there is: environments and recipes."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from hpcenv.builder.external import resolve_site_modules
from hpcenv.builder.launchers import refresh_launchers
from hpcenv.builder.pipeline import get_or_build
from hpcenv.errors import HpcenvError, InputError
from hpcenv.progress import Progress
from hpcenv.provision import existing
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.model import checked_name
from hpcenv.spec.packages import Package, changes, framework_among
from hpcenv.spec.recipe import load_recipe, recipe_files
from hpcenv.spec.report import Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import (
    BuildSummary,
    Environment,
    EnvironmentSummary,
    Listing,
    RecipeListing,
    RecipeSummary,
    Verdict,
)
from hpcenv.store.reports import Reports
from hpcenv.workspace import SiteChoice, Workspace


def adopt(
    name: str,
    *,
    prefix: str | Path | None = None,
    image: str | Path | None = None,
    modules: Sequence[str] = (),
    force: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Give a name to an existing conda environment, venv or image. Its files are never changed, moved or deleted."""
    workspace = Workspace(site, progress)
    profile, builds, path = workspace.site, workspace.builds, Path(prefix or image or "").absolute()
    if bool(prefix) == bool(image):
        raise InputError("adopt needs one thing to name", fix="give either --prefix DIR or --image FILE")
    if builds.exists(checked_name(name)) and not force and builds.current(name).recipe != str(path):
        raise InputError(f"{name} is already an environment", fix="choose another name, or replace it with --force")
    if path.resolve().is_relative_to(builds.root.resolve()):
        raise InputError(f"{path} is one of hpcenv's own builds", fix="use it by the name that `hpcenv list` shows")
    setup = resolve_site_modules(
        workspace, *profile.modules.always, *(profile.containers.modules if image else ()), *modules
    )
    with builds.begin(name, job_id=None) as claim:
        if image:
            build = existing.of_image(path, claim.id, profile.containers.runtime, setup, workspace.context)
        else:
            build = existing.of_prefix(path, claim.id, setup)
            if build.framework and not framework_among(build.packages):
                raise InputError(
                    f"{path} gets {build.framework} through PYTHONPATH, which an environment with a name shuts out",
                    fix="use `hpcenv verify --prefix` on it instead, or install the framework in it",
                )
        build = build.model_copy(update={"origin": "adopted", "recipe": str(path)})
        builds.publish(build, activation=activation_script(build))
    refresh_launchers(build, workspace)
    return describe(build, workspace)


def _latest(name: str, ids: list[str], workspace: Workspace) -> Report | None:
    """The user's own report or, of a shared environment, its owner's."""
    owners = Reports(workspace.builds.layout_of(name))
    return workspace.reports.latest(name, among=ids) or owners.latest(name, among=ids)


def _verdict(build: Build, workspace: Workspace) -> Verdict | None:
    ids = [build.id, *(claim.id for claim in workspace.builds.claims(build.name))]
    report = _latest(build.name, ids, workspace)
    if report is None:
        return None
    stale = None
    if report.build != build.id or _changed_since(build, report.created):
        stale = "the build has changed"
    elif build.gpu and (driver := _later_driver(report, workspace)) not in (None, report.driver_version):
        stale = f"the driver is now {driver}"
    device: Literal["GPU", "CPU"] = "GPU" if report.gpus_used else "CPU"
    trained = report.metrics.accuracy is not None
    return Verdict(
        ok=report.ok, created=report.created, node=report.node, device=device if trained else None, stale=stale
    )


def _changed_since(build: Build, moment: datetime) -> bool:
    """An adopted environment is the user's to change, and an install touches these."""
    if build.origin != "adopted":
        return False
    places = [build.path] if build.image else [*build.path.glob("lib/python*/site-packages"), build.path / "conda-meta"]
    return any(one.stat().st_mtime > moment.timestamp() for one in places if one.exists())


def _later_driver(report: Report, workspace: Workspace) -> str | None:
    """The driver last seen since the report: on its node or, failing that, on any with the same GPU."""
    own = workspace.observations.history(report.node or "").known()
    if own and own.driver != report.driver_version:
        return own.driver
    if not (own and own.gpu):
        return None
    alike = [one for one in workspace.observations.known().values() if one.gpu == own.gpu]
    # The nodes of one `verify --each-node` may differ without anything having changed.
    later = [one for one in alike if one.created > report.created and one.source == "probe"]
    return max(later, key=lambda one: one.created).driver if later else None


def _summary(build: Build, workspace: Workspace) -> dict[str, Any]:
    layout = workspace.builds.layout_of(build.name)
    return {
        **{key: getattr(build, key) for key in ("name", "kind", "created", "recipe", "framework", "gpu", "cuda")},
        "path": build.stored,
        "packed": build.pack is not None,
        "shared": None if layout is workspace.layout else layout.home,
        "present": build.witness.exists(),
        "build": build.id,
        "modules": build.modules.load if build.modules else (),
        "lock": layout.lock(build.id) if layout.lock(build.id).exists() else None,
        "image": build.image.uri if build.image else None,
        "adopted": build.origin == "adopted",
        "verdict": _verdict(build, workspace),
        "digest": build.image.digest if build.image else None,
    }


def _packages(build: Build, workspace: Workspace) -> Sequence[Package]:
    order = workspace.stored_spec(build)
    return order.recipe.pins.packages if order and order.recipe.pins and not build.image else build.packages


def describe(build: Build, workspace: Workspace, *, before: Build | None = None) -> Environment:
    """`before` is the build that had the name until now."""
    moved = before and before.id != build.id
    builds = (
        BuildSummary(build=one.id, created=one.created, present=one.witness.exists(), current=one.id == build.id)
        for one in workspace.builds.finished(build.name)
    )
    return Environment(
        **_summary(build, workspace),
        packages=build.packages,
        activation=workspace.builds.layout_of(build.name).activation(build.id),
        builds=tuple(builds),
        changes=changes(_packages(before, workspace), _packages(build, workspace)) if before and moved else None,
        last_report=_latest(build.name, [build.id], workspace),
    )


def info(name: str, *, site: SiteChoice = None) -> Environment:
    """One environment, with its packages and its latest report."""
    workspace = Workspace(site)
    return describe(workspace.build_of(name), workspace)


def list_environments(*, site: SiteChoice = None) -> Listing:
    """Every environment. One whose record cannot be read is among the `problems`."""
    workspace = Workspace(site)
    environments, problems = [], []
    for name in workspace.builds.names():
        try:
            environments.append(EnvironmentSummary(**_summary(workspace.builds.current(name), workspace)))
        except HpcenvError as error:
            problems.append(f"{error.message}; {error.fix}")
    return Listing(environments=tuple(environments), problems=tuple(problems))


def list_recipes() -> RecipeListing:
    """The recipes of the user, the site and hpcenv."""
    recipes, problems = [], []
    for name, path in sorted(recipe_files().items()):
        try:
            recipe = load_recipe(name)
            about = recipe.model_dump(include={"description"}) | {"kind": recipe.kind, "command": recipe.command}
            recipes.append(RecipeSummary(name=name, file=path, **about))
        except HpcenvError as error:
            problems.append(f"{error.message}; {error.fix}")
    return RecipeListing(recipes=tuple(recipes), problems=tuple(problems))


def build_and_describe(
    order: BuildSpec, workspace: Workspace, resources: Resources, *, as_job: bool, force: bool
) -> Environment:
    before = None
    with contextlib.suppress(HpcenvError):
        before = workspace.builds.current(order.name)
    return describe(get_or_build(order, workspace, resources, as_job=as_job, force=force), workspace, before=before)
