"""What there is: environments and recipes."""

from datetime import datetime
from typing import Any, Literal

from hpcenv.api.workspace import SiteChoice, Workspace
from hpcenv.errors import HpcenvError
from hpcenv.launch.running import builds_in_use
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.recipe import load_recipe, recipe_files
from hpcenv.spec.report import Report
from hpcenv.spec.results import Environment, EnvironmentSummary, Listing, RecipeListing, RecipeSummary, Removal, Verdict


def _verdict(build: Build, workspace: Workspace) -> Verdict | None:
    report = workspace.reports.latest(build.name, among=[claim.id for claim in workspace.builds.claims(build.name)])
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
    return {
        **{
            key: getattr(build, key)
            for key in ("name", "kind", "path", "created", "recipe", "framework", "gpu", "cuda")
        },
        "present": build.witness.exists(),
        "build": build.id,
        "modules": build.modules.load if build.modules else (),
        "lock": None if build.image or build.origin != "built" else workspace.layout.lock(build.id),
        "image": build.image.uri if build.image else None,
        "adopted": build.origin == "adopted",
        "verdict": _verdict(build, workspace),
        "digest": build.image.digest if build.image else None,
    }


def describe(build: Build, workspace: Workspace) -> Environment:
    return Environment(
        **_summary(build, workspace),
        packages=build.packages,
        last_report=workspace.reports.latest(build.name, among=[build.id]),
    )


def info(name: str, *, site: SiteChoice = None) -> Environment:
    """One environment, with its packages and its latest report."""
    workspace = Workspace(site)
    return describe(workspace.build_of(name), workspace)


def list_environments(*, site: SiteChoice = None) -> Listing:
    """Every environment. One whose record cannot be read is among the `problems`."""
    workspace = Workspace(site)
    environments, problems = [], []
    for name in workspace.layout.all_names():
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
            recipes.append(RecipeSummary(name=name, kind=recipe.kind, description=recipe.description, file=path))
        except HpcenvError as error:
            problems.append(f"{error.message}; {error.fix}")
    return RecipeListing(recipes=tuple(recipes), problems=tuple(problems))


def remove(name: str, *, site: SiteChoice = None, progress: Progress | None = None) -> Removal:
    """Delete an environment and its builds, except those that a job still uses. Its reports stay.

    An adopted one only loses its name.
    """
    workspace = Workspace(site, progress)
    builds = workspace.builds
    claims = [claim for claim in builds.claims(name) if not builds.is_under_way(claim)]
    if not builds.exists(name) and not claims:
        if under_way := builds.claims(name):
            raise HpcenvError(
                f"{name} is still being made, by a process on {under_way[0].owner.partition(' ')[0]}",
                fix="stop that command, or if it has died, run this one on that machine",
            )
        raise builds.unknown(name)
    in_use = builds_in_use([claim.id for claim in claims], workspace.jobs)
    builds.unpublish(name)
    unused = [claim for claim in claims if claim.id not in in_use]
    with workspace.progress.task(f"deleting {name}"):
        for claim in unused:
            builds.delete(claim)
    kept = tuple(claim.folder for claim in claims if claim.id in in_use)
    return Removal(name=name, deleted=tuple(claim.folder for claim in unused), kept=kept)
