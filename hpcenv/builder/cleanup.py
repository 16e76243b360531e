"""Find the builds, wheels and cached packages that nothing uses."""

import contextlib
import itertools
import os
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import package_cache
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.packages import Artifact
from hpcenv.store import files
from hpcenv.store.claims import Claim
from hpcenv.workspace import Workspace

_A_WEEK = 7 * 24 * 3600


def unnamed_builds(workspace: Workspace) -> tuple[list[Claim], list[Claim]]:
    """The builds that no name points at: those that are still being made, and the rest."""
    builds, names = workspace.builds, workspace.layout.names
    claims = builds.claims()
    if claims and not names.is_dir():
        raise HpcenvError(
            f"{names} is missing, so hpcenv cannot tell which builds have a name",
            fix="restore that folder; or, if every build may be deleted, make an empty one",
        )
    under_way = [claim for claim in claims if builds.is_under_way(claim)]
    pointers = {name: builds.own_pointer(name) for name in builds.own_names()}
    unnamed = []
    for claim in claims:
        pointer = pointers.get(claim.name)
        # Of a name that cannot be read, any build may be the current one.
        may_be_current = claim.name in pointers and (pointer is None or pointer.build == claim.id)
        if not may_be_current and claim not in under_way:
            unnamed.append(claim)
    return under_way, unnamed


def unused_packages(
    build_ids: set[str], unused: Sequence[Claim], workspace: Workspace, *, keep_cache: bool
) -> tuple[list[Path], list[Path]]:
    """The built wheels and the cached packages that the builds need no more, once the `unused` ones are deleted."""
    for_rollback = []
    for claim in unused:
        pointer = workspace.builds.own_pointer(claim.name)
        if pointer and claim.id in pointer.earlier:
            for_rollback.append(claim.id)
    try:
        used = _packages_of(build_ids - {claim.id for claim in unused}, workspace)
        wheels = unused_files(workspace.layout.wheels, used + _packages_of(for_rollback, workspace))
    except HpcenvError as error:
        workspace.progress.warn(f"leaving the cache and the built wheels alone, since {error.message}; {error.fix}")
        return [], []
    return wheels, [] if keep_cache else unused_in_cache(used, workspace.context)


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


def delete_cached(folders: Iterable[Path], build_ids: set[str], workspace: Workspace) -> set[Path]:
    """Delete these, and then the links that name a deleted file by its inputs. Returns those that it deleted.

    It stops if a build is begun that is not among `build_ids`, since that may need any of them.
    """
    deleted = set()
    for folder in folders:
        if workspace.builds.claimed_ids() - build_ids:
            workspace.progress.note("leaving the rest of the cache alone, since another command has begun a build")
            break
        delete_tree(folder)
        deleted.add(folder)
    package_cache.forget_deleted_wheels(workspace.context)
    for path in (*workspace.layout.wheels.glob("*"), *workspace.context.file_cache.root.glob("*")):
        if path.is_symlink() and not path.exists():
            path.unlink(missing_ok=True)
    return deleted


class FileUse(NamedTuple):
    device: int
    inode: int
    links: int
    size: int


def measure(folders: Iterable[Path]) -> dict[Path, list[FileUse]]:
    return {folder: list(_files_in(folder)) for folder in folders}


def space_freed(measured: Iterable[list[FileUse]]) -> tuple[int, int]:
    """The bytes and inodes that deleting these frees. A file is freed only with its last link."""
    links_seen = Counter(itertools.chain.from_iterable(measured))
    freed = [file.size for file, count in links_seen.items() if count == file.links]
    return sum(freed), len(freed)


def _files_in(folder: Path) -> Iterator[FileUse]:
    for parent, subfolders, names in os.walk(folder):
        links = [name for name in subfolders if os.path.islink(f"{parent}/{name}")]
        for name in (".", *names, *links):
            # Another command may be deleting it.
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(f"{parent}/{name}")
                count = 1 if stat.S_ISDIR(status.st_mode) else status.st_nlink
                yield FileUse(status.st_dev, status.st_ino, count, status.st_blocks * 512)


def _packages_of(build_ids: Iterable[str], workspace: Workspace) -> list[Artifact]:
    packages: list[Artifact] = []
    for build_id in build_ids:
        path, fix = workspace.layout.order(build_id), f"make {build_id.rpartition('-')[0]} again with --force"
        try:
            path.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise HpcenvError(f"cannot read {path}: {error.strerror}", fix="check its permissions") from None
        pins = files.load(path, BuildSpec, fix=fix).recipe.pins
        packages += pins.packages if pins else ()
    return packages


def unused_files(file_cache: Path, used: list[Artifact]) -> list[Path]:
    sums = {package.sha256 for package in used} | {package.wheel.sha256 for package in used if package.wheel}
    return [folder for folder in _folders(file_cache, "[0-9a-f]" * 64) if folder.name not in sums]


def _folders(parent: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(parent.glob(pattern)) if path.is_dir() and not path.is_symlink()]
