"""The unpacked packages that builds are hard links into: check space for them, check them, and delete them.

rattler's are in conda/, and uv's in uv/. For each, packages/KEY/ holds its bytecode, and `sound.json`, which is
written when its files are known to be intact.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.provision import space
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix.contents import InstalledPackage, has_listed_hash
from hpcenv.provision.prefix.integrity import Stats
from hpcenv.spec.packages import Artifact
from hpcenv.store import files

# From the packages of TensorFlow 2.0 with JupyterLab, rounded down so that what would fit is not refused.
_UNPACKED = 3.5
_BYTES_PER_FILE, _MAX_FILES, _FILES_PER_FOLDER = 5000, 1200, 10
_USUAL_SIZE = 500_000


class CorruptCacheError(HpcenvError):
    """Cached packages were damaged, and have been deleted. Installing again downloads them again."""

    def __init__(self, names: Iterable[str]) -> None:
        message = f"the cache's copies of {', '.join(sorted(names))} had been changed or deleted"
        super().__init__(message, fix="run the command again")


def entry(package: InstalledPackage, context: InstallContext) -> Path:
    return context.cache / "packages" / package.key


def conda_folder(package: Artifact, context: InstallContext) -> Path:
    return context.cache / "conda" / f"{package.name}-{package.version}-{package.build}"


def unpacked_wheels(context: InstallContext) -> Iterator[tuple[str, str, Path]]:
    """The name, version and folder of each wheel in uv's cache. Call `forget_deleted_wheels` after deleting one."""
    for info in (context.cache / "uv").glob("archive-v*/*/*-*.dist-info"):
        name, version = info.stem.split("-", 1)
        yield canonicalize_name(name), version, info.parent


def require_room(packages: Sequence[Artifact], prefix: Path, context: InstallContext) -> None:
    """Fail before a download that cannot fit. Linked files take no space, and only their folders take inodes."""
    folder = context.cache / "packages"
    folder.mkdir(parents=True, exist_ok=True)
    if packages and packages[0].manager == "pip":
        wheels = {(name, version) for name, version, _ in unpacked_wheels(context)}
        new = [package for package in packages if (package.name, package.version) not in wheels]
    else:
        new = [package for package in packages if not conda_folder(package, context).is_dir()]
    setting = "storage.node_local" if prefix.parent.name.startswith("hpcenv-0") else "storage.builds"
    for_build = _estimate(packages, prefix, "the build", setting)
    if context.cache.stat().st_dev == prefix.stat().st_dev:
        for_build = replace(for_build, size=0, inodes=for_build.inodes // _FILES_PER_FOLDER)
    space.require([_estimate(new, folder, "the packages", "HPCENV_CACHE"), for_build])


def _estimate(packages: Sequence[Artifact], folder: Path, purpose: str, setting: str) -> space.Need:
    sizes = [package.size or _USUAL_SIZE for package in packages]
    inodes = sum(min(size // _BYTES_PER_FILE, _MAX_FILES) + 5 for size in sizes)
    return space.Need(folder, int(sum(sizes) * _UNPACKED), purpose, setting, inodes)


def evict(packages: Collection[InstalledPackage], context: InstallContext) -> None:
    evict_wheels({(package.name, package.version) for package in packages if package.manager == "pip"}, context)
    for package in packages:
        if package.manager == "conda":
            delete_tree(context.cache / "conda" / package.key)
        delete_tree(entry(package, context))


def evict_wheels(wanted: Collection[tuple[str, str]], context: InstallContext) -> None:
    for name, version, folder in list(unpacked_wheels(context)):
        if (name, version) in wanted:
            delete_tree(folder)
    forget_deleted_wheels(context)


def forget_deleted_wheels(context: InstallContext) -> None:
    """Make uv unpack these again. For a wheel from a local file, it does not notice that the folder is gone."""
    for record in (context.cache / "uv").glob("wheels-v*/*/*/*/*.rev"):
        link_to_folder = record.with_suffix("")
        if not link_to_folder.exists():
            record.unlink(missing_ok=True)


def evict_incomplete(packages: Iterable[Artifact], context: InstallContext) -> list[str]:
    """Delete the conda packages that have lost files, as in a purge of scratch, and return their names."""
    names = []
    for package in packages:
        folder = conda_folder(package, context)
        if folder.is_dir() and not _is_complete(folder):
            delete_tree(folder)
            names.append(package.name)
    return names


def _is_complete(folder: Path) -> bool:
    info = folder / "info"
    try:
        if (info / "paths.json").exists():
            paths = [row["_path"] for row in json.loads((info / "paths.json").read_bytes())["paths"]]
        else:
            paths = (info / "files").read_text().splitlines()
    except (OSError, ValueError):
        return False
    return all(os.path.lexists(folder / path) for path in [*paths, "info/index.json"])


def check_files(prefix: Path, packages: list[InstalledPackage], stats: Stats, context: InstallContext) -> None:
    """Raise CorruptCacheError if a new build got files that were edited through another build, or deleted."""
    corrupt = []
    for package in packages:
        stamp = entry(package, context) / "sound.json"
        try:
            checked_at, always_wrong = stamp.stat().st_mtime_ns, set(json.loads(stamp.read_bytes()))
        except (OSError, ValueError):
            checked_at, always_wrong = None, set()
        suspect, wrong = False, []
        for path, (size, sha256) in package.files.items():
            status = stats.get(path)
            edited = status and sha256 and checked_at and status.st_nlink > 1 and status.st_mtime_ns > checked_at
            if path not in always_wrong and (status is None or edited or size not in (None, status.st_size)):
                suspect = True
                # A file that lies behind a link to a folder has no stats.
                if not (has_listed_hash(prefix, path, packages) if status else os.path.exists(prefix / path)):
                    wrong.append(path)
        if checked_at and wrong:
            corrupt.append(package)
        elif checked_at is None or suspect:
            # A file that is wrong at the first check was changed by the package itself, as by a post-link script.
            with contextlib.suppress(OSError):
                files.write_atomically(stamp, json.dumps(sorted({*always_wrong, *wrong})), durable=False)
    if corrupt:
        evict(corrupt, context)
        raise CorruptCacheError(package.name for package in corrupt)
