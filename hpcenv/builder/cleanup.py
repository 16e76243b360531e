"""Find the builds, wheels and cached packages that nothing uses."""

import os
import stat
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hpcenv.files import delete_tree
from hpcenv.launch.job import builds_in_use
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import package_cache
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.packages import Artifact
from hpcenv.store import files
from hpcenv.store.builds import Claim
from hpcenv.workspace import Workspace

_A_WEEK = 7 * 24 * 3600


class BuildUses(NamedTuple):
    under_way: list[Claim]
    """Still being made. Each is also current or busy."""
    current: list[Claim]
    busy: list[Claim]
    earlier: list[Claim]
    """Idle, but `rollback` can go back to them."""
    unused: list[Claim]


def sort_builds(workspace: Workspace) -> BuildUses:
    builds, claims = workspace.builds, workspace.builds.claims()
    uses = BuildUses([claim for claim in claims if builds.is_under_way(claim)], [], [], [], [])
    pointers = {name: builds.own_pointer(name) for name in workspace.layout.all_names()}
    in_jobs = builds_in_use([claim.id for claim in claims], workspace.jobs)
    for claim in claims:
        pointer = pointers.get(claim.name)
        # Of a name that cannot be read, any build may be the current one.
        if claim.name in pointers and (pointer is None or pointer.build == claim.id):
            uses.current.append(claim)
        elif claim.id in in_jobs or claim in uses.under_way:
            uses.busy.append(claim)
        elif pointer and claim.id in pointer.earlier:
            uses.earlier.append(claim)
        else:
            uses.unused.append(claim)
    return uses


def unused_in_cache(used: list[Artifact], context: InstallContext) -> list[Path]:
    """Only folders that are surely packages count, in case other programs use HPCENV_CACHE too."""
    conda = {package_cache.conda_folder(package, context).name for package in used if package.manager == "conda"}
    wheels = {f"{package.name}-{package.version}" for package in used if package.manager == "pip"}
    unused = set(unused_files(context.file_cache.root, used))
    for folder in _folders(context.cache / "conda", "*-*-*"):
        if folder.name not in conda and (folder / "info").is_dir():
            unused.add(folder)
    for name, version, folder in package_cache.unpacked_wheels(context):
        if f"{name}-{version}" not in wheels:
            unused.add(folder)
    for folder in _folders(context.cache / "packages", "*-*-*"):
        if folder.name.partition("-pypi_")[0] not in conda | wheels and (folder / "sound.json").exists():
            unused.add(folder)
    # These were left by commands that were killed.
    for folder in _folders(context.cache / "pulls", "hpcenv-*"):
        if folder.stat().st_mtime < time.time() - _A_WEEK:
            unused.add(folder)
    return sorted(unused)


def delete_cached(folders: Iterable[Path], workspace: Workspace) -> None:
    """Delete these, and then the links that name a deleted file by its inputs."""
    for folder in folders:
        delete_tree(folder)
    for path in (*workspace.layout.wheels.glob("*"), *workspace.context.file_cache.root.glob("*")):
        if path.is_symlink() and not path.exists():
            path.unlink(missing_ok=True)


def space_freed(folders: Iterable[Path]) -> tuple[int, int]:
    """The bytes and inodes that deleting these would free. A file is freed only with its last link."""
    links_seen, size, inodes = Counter[tuple[int, int]](), 0, 0
    for folder in folders:
        for parent, subfolders, names in os.walk(folder):
            links = [name for name in subfolders if os.path.islink(f"{parent}/{name}")]
            for name in (".", *names, *links):
                status = os.lstat(f"{parent}/{name}")
                links_seen[status.st_dev, status.st_ino] += 1
                if stat.S_ISDIR(status.st_mode) or links_seen[status.st_dev, status.st_ino] == status.st_nlink:
                    size += status.st_blocks * 512
                    inodes += 1
    return size, inodes


def packages_of(claims: Iterable[Claim], workspace: Workspace) -> list[Artifact]:
    packages: list[Artifact] = []
    for claim in claims:
        if (path := workspace.layout.order(claim.id)).exists():
            pins = files.load(path, BuildSpec, fix=f"make {claim.name} again with --force, or remove it").recipe.pins
            packages += pins.packages if pins else ()
    return packages


def unused_files(file_cache: Path, used: list[Artifact]) -> list[Path]:
    sums = {package.sha256 for package in used} | {package.wheel.sha256 for package in used if package.wheel}
    return [folder for folder in _folders(file_cache, "[0-9a-f]" * 64) if folder.name not in sums]


def _folders(parent: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(parent.glob(pattern)) if path.is_dir() and not path.is_symlink()]
