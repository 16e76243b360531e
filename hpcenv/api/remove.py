"""`remove` and `clean`."""

import os

from hpcenv.builder import cleanup
from hpcenv.builder.launchers import delete_launchers
from hpcenv.errors import HpcenvError
from hpcenv.launch.job import builds_in_use
from hpcenv.progress import Progress
from hpcenv.spec.results import Cleaning, Removal
from hpcenv.store import owner
from hpcenv.workspace import SiteChoice, Workspace


def remove(name: str, *, site: SiteChoice = None, progress: Progress | None = None) -> Removal:
    """Delete an environment and its builds, except those that a job still uses. Its reports stay.

    An adopted one only loses its name.
    """
    workspace = Workspace(site, progress)
    builds = workspace.builds
    claims = [claim for claim in builds.claims(name) if not builds.is_under_way(claim)]
    if not builds.owns(name) and not claims:
        if under_way := builds.claims(name):
            raise HpcenvError(
                f"{name} is still being made, by a process on {under_way[0].owner.partition(' ')[0]}",
                fix=f"stop that command; if it has died, run this there, or here in {owner.SILENT_MINUTES} minutes",
            )
        builds.require_own(name)
    in_use = builds_in_use([claim.id for claim in claims], workspace.jobs)
    delete_launchers(name, workspace)
    builds.unpublish(name)
    unused = [claim for claim in claims if claim.id not in in_use]
    with workspace.progress.task(f"deleting {name}"):
        for claim in unused:
            builds.delete(claim)
    kept = tuple(claim.folder for claim in claims if claim.id in in_use)
    return Removal(name=name, deleted=tuple(claim.folder for claim in unused), kept=kept)


def clean(
    *, keep_cache: bool = False, dry_run: bool = False, site: SiteChoice = None, progress: Progress | None = None
) -> Cleaning:
    """Free the builds, wheels and cached packages that no name or live job uses.

    An earlier build keeps its lock, from which `rollback` makes it again.
    """
    workspace = Workspace(site, progress)
    builds, progress = workspace.builds, workspace.progress
    uses = cleanup.sort_builds(workspace)
    wheels, cached = [], []
    if uses.under_way:
        progress.note(f"leaving the cache alone, since {uses.under_way[0].name} is being made")
    else:
        used = cleanup.packages_of([*uses.current, *uses.busy], workspace)
        wheels = cleanup.unused_files(workspace.layout.wheels, used + cleanup.packages_of(uses.earlier, workspace))
        cached = [] if keep_cache else cleanup.unused_in_cache(used, workspace.context)
    folders = sorted(claim.folder for claim in (*uses.earlier, *uses.unused) if os.path.isdir(claim.folder))
    with progress.task("measuring what is unused"):
        size, inodes = cleanup.space_freed([*folders, *wheels, *cached])
    if not dry_run:
        with progress.task("deleting it"):
            for claim in uses.earlier:
                builds.delete_files(claim)
            for claim in uses.unused:
                builds.delete(claim)
            cleanup.delete_cached([*wheels, *cached], workspace)
    return Cleaning(
        dry_run=dry_run,
        deleted=(*folders, *wheels),
        kept=tuple(claim.folder for claim in uses.busy),
        cached_packages=sum(folder.parent.name not in ("packages", "pulls") for folder in cached),
        freed_bytes=size,
        freed_inodes=inodes,
    )
