"""`remove` and `clean`."""

from pathlib import Path

from hpcenv.builder import cleanup
from hpcenv.builder.deletion import delete_withdrawn, withdraw_unused
from hpcenv.builder.editor import unused_archives
from hpcenv.builder.interpreter import delete_interpreter
from hpcenv.builder.launchers import delete_launchers, refresh_stale_launchers
from hpcenv.builder.usage import Usage
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.progress import Progress
from hpcenv.spec.results import Cleaning, Removal
from hpcenv.store import owner
from hpcenv.store.claims import is_copy
from hpcenv.workspace import SiteChoice, Workspace


def remove(name: str, *, site: SiteChoice = None, progress: Progress | None = None) -> Removal:
    """Delete an environment and its builds, except those that a job or a process still uses. Its reports stay.

    An adopted one only loses its name.
    """
    workspace = Workspace(site, progress)
    name = workspace.name_of(name)
    builds, progress = workspace.builds, workspace.progress
    begun = builds.claims(name)
    under_way = [claim for claim in begun if builds.is_under_way(claim)]
    claims = [claim for claim in begun if claim not in under_way]
    host = under_way[0].owner.partition(" ")[0] if under_way else None
    if not builds.owns(name) and not claims:
        if under_way:
            raise HpcenvError(
                f"{name} is still being made, by a process on {host}",
                fix=f"stop that command; if it has died, run this there, or here in {owner.SILENT_MINUTES} minutes",
            )
        builds.require_own(name)
    usage = Usage(claims, workspace)
    with builds.turn(name):
        delete_launchers(name, workspace)
        builds.unpublish(name)
        workspace.projects.forget(name)
        delete_interpreter(name, workspace)
    if under_way:
        progress.warn(f"a process on {host} is making a new build of {name}; if it is `create`, the name will be back")
    for job_id in usage.jobs_that_need(name):
        progress.warn(f"job {job_id} will fail if {name} does not exist when it starts")
    folders = {claim.id: builds.folders(claim) for claim in claims}
    kept = withdraw_unused(claims, usage, workspace)
    unused = [claim for claim in claims if claim.id not in kept]
    with progress.task(f"deleting {name}"):
        for claim in unused:
            if is_copy(claim, workspace.layout):
                progress.note(f"leaving {claim.folder}, which belongs to the store that this one was copied from")
            delete_withdrawn(claim, workspace)
    deleted = tuple(folder for claim in unused for folder in folders[claim.id])
    reasons = {claim.folder: kept[claim.id] for claim in claims if claim.id in kept}
    return Removal(name=name, deleted=deleted, kept=tuple(reasons), reasons=reasons)


def clean(
    *, keep_cache: bool = False, dry_run: bool = False, site: SiteChoice = None, progress: Progress | None = None
) -> Cleaning:
    """Free the builds, wheels and cached packages that no name, job or process uses.

    An earlier build keeps its lock, from which `rollback` makes it again.
    """
    workspace = Workspace(site, progress)
    builds, progress = workspace.builds, workspace.progress
    build_ids = builds.claimed_ids()
    under_way, claims = cleanup.unnamed_builds(workspace)
    folders = {claim.id: builds.folders(claim) for claim in claims}
    # This may take minutes, so it comes before the questions whose answers must be fresh.
    with progress.task("measuring what is unused"):
        measured = cleanup.measure(folder for own in folders.values() for folder in own)
    for name in () if dry_run else {claim.name for claim in claims if folders[claim.id]}:
        refresh_stale_launchers(name, workspace)
    usage = Usage(claims, workspace)
    if dry_run:
        kept = {claim.id: reason for claim in claims if (reason := usage.reason_to_keep(claim))}
    else:
        kept = withdraw_unused(claims, usage, workspace)
    unused = [claim for claim in claims if claim.id not in kept]
    wheels: list[Path] = []
    cached: list[Path] = []
    if under_way:
        progress.note(f"leaving the cache alone, since {under_way[0].name} is being made")
    else:
        wheels, cached = cleanup.unused_packages(build_ids, unused, workspace, keep_cache=keep_cache)
    archives = [] if keep_cache else unused_archives(workspace)
    measured |= cleanup.measure(archives)
    if wheels or cached:
        with progress.task("measuring the unused packages"):
            measured |= cleanup.measure([*wheels, *cached])
    if not dry_run:
        with progress.task("deleting it"):
            for claim in unused:
                delete_withdrawn(claim, workspace)
            for folder in archives:
                delete_tree(folder)
            gone = cleanup.delete_cached([*wheels, *cached], build_ids, workspace)
        wheels, cached = [path for path in wheels if path in gone], [path for path in cached if path in gone]
    deleted = (*sorted(folder for claim in unused for folder in folders[claim.id]), *wheels, *archives)
    size, inodes = cleanup.space_freed(measured[folder] for folder in (*deleted, *cached))
    reasons = {claim.folder: "it is being installed" for claim in under_way}
    reasons |= {claim.folder: kept[claim.id] for claim in claims if claim.id in kept}
    return Cleaning(
        dry_run=dry_run,
        deleted=deleted,
        kept=tuple(reasons),
        reasons=reasons,
        cached_packages=sum(folder.parent.name not in ("packages", "pulls") for folder in cached),
        freed_bytes=size,
        freed_inodes=inodes,
    )
