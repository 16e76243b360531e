"""`remove` and `clean`."""

import os
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcenv.builder.launchers import delete_launchers
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.launch.job import builds_in_use
from hpcenv.progress import Progress
from hpcenv.provision.file_cache import FileCache
from hpcenv.provision.prefix import package_cache
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.packages import Artifact
from hpcenv.spec.results import Cleaning, Removal
from hpcenv.store import files, owner
from hpcenv.store.builds import Claim
from hpcenv.workspace import SiteChoice, Workspace

_A_WEEK = 7 * 24 * 3600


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
    builds, claims = workspace.builds, workspace.builds.claims()
    under_way = [claim for claim in claims if builds.is_under_way(claim)]
    pointers = {name: builds.own_pointer(name) for name in workspace.layout.all_names()}
    # Of a name that cannot be read, any build may be the current one.
    named = [one for one in claims if one.name in pointers and ((p := pointers[one.name]) is None or p.build == one.id)]
    in_use = builds_in_use([claim.id for claim in claims], workspace.jobs)
    busy = [claim for claim in claims if claim not in named and (claim.id in in_use or claim in under_way)]
    idle = [claim for claim in claims if claim not in named and claim not in busy]
    history = {build for pointer in pointers.values() if pointer for build in pointer.earlier}
    remembered = [claim for claim in idle if claim.id in history]
    wheels, cached = [], []
    if under_way:
        workspace.progress.note(f"leaving the cache alone, since {under_way[0].name} is being made")
    else:
        wheels = [*_unused_on(FileCache(workspace.layout.wheels), _packages([*named, *busy, *remembered], workspace))]
        cached = [] if keep_cache else [*_unused_in_cache(_packages([*named, *busy], workspace), workspace)]
    folders = [claim.folder for claim in idle if os.path.isdir(claim.folder)]
    with workspace.progress.task("measuring what is unused"):
        size, inodes = _freed([*folders, *wheels, *cached])
    if not dry_run:
        with workspace.progress.task("deleting it"):
            for claim in idle:
                (builds.delete_files if claim in remembered else builds.delete)(claim)
            for folder in (*wheels, *cached):
                delete_tree(folder)
            _drop_dangling(workspace.layout.wheels, workspace.context.file_cache.root)
    return Cleaning(
        dry_run=dry_run,
        deleted=(*folders, *wheels),
        kept=tuple(claim.folder for claim in busy),
        cached_packages=sum(folder.parent.name not in ("packages", "pulls") for folder in cached),
        freed_bytes=size,
        freed_inodes=inodes,
    )


def _packages(claims: Iterable[Claim], workspace: Workspace) -> list[Artifact]:
    found: list[Artifact] = []
    for claim in claims:
        if (path := workspace.layout.order(claim.id)).exists():
            pins = files.load(path, BuildSpec, fix=f"make {claim.name} again with --force, or remove it").recipe.pins
            found += pins.packages if pins else ()
    return found


def _unused_on(shelf: FileCache, used: list[Artifact]) -> Iterator[Path]:
    sums = {one.sha256 for one in used} | {one.wheel.sha256 for one in used if one.wheel}
    return (folder for folder in _folders(shelf.root, "[0-9a-f]" * 64) if folder.name not in sums)


def _folders(parent: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(parent.glob(pattern)) if path.is_dir() and not path.is_symlink()]


def _unused_in_cache(used: list[Artifact], workspace: Workspace) -> Iterator[Path]:
    context = workspace.context
    conda = {package_cache.conda_folder(one, context).name for one in used if one.manager == "conda"}
    wheels = {(one.name, one.version) for one in used if one.manager == "pip"}
    # Only what is surely a package, in case HPCENV_CACHE is a folder that other programs use too.
    yield from (
        one for one in _folders(context.cache / "conda", "*-*-*") if one.name not in conda and (one / "info").is_dir()
    )
    yield from {folder for *wheel, folder in package_cache.unpacked_wheels(context) if tuple(wheel) not in wheels}
    keys = conda | {f"{name}-{version}" for name, version in wheels}
    entries = _folders(context.cache / "packages", "*-*-*")
    yield from (one for one in entries if one.name.partition("-pypi_")[0] not in keys and (one / "sound.json").exists())
    yield from _unused_on(context.file_cache, used)
    # Left by a command that was killed.
    yield from (
        one for one in _folders(context.cache / "pulls", "hpcenv-*") if one.stat().st_mtime < time.time() - _A_WEEK
    )


def _drop_dangling(*shelves: Path) -> None:
    for link in (path for shelf in shelves for path in shelf.glob("*") if path.is_symlink() and not path.exists()):
        link.unlink(missing_ok=True)


def _freed(folders: Iterable[Path]) -> tuple[int, int]:
    """Bytes and inodes. A file is freed only with its last link."""
    seen, size, inodes = Counter[tuple[int, int]](), 0, 0
    for parent, subfolders, names in (level for folder in folders for level in os.walk(folder)):
        links = [name for name in subfolders if os.path.islink(f"{parent}/{name}")]
        for status in (os.lstat(f"{parent}/{name}") for name in (".", *names, *links)):
            seen[status.st_dev, status.st_ino] += 1
            if stat.S_ISDIR(status.st_mode) or seen[status.st_dev, status.st_ino] == status.st_nlink:
                size, inodes = size + status.st_blocks * 512, inodes + 1
    return size, inodes
