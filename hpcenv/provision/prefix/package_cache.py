"""The unpacked packages that builds are hard links into: their room, their soundness and their removal.

rattler's are in conda/, and uv's in uv/. For each, packages/KEY/ holds its bytecode, and `sound.json`, which is
written when its files are known to be as they came.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.provision import space
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import contents
from hpcenv.provision.prefix.contents import InstalledPackage
from hpcenv.provision.prefix.integrity import Stats
from hpcenv.spec.packages import Artifact
from hpcenv.store import files

# From the packages of TensorFlow 2.0 with JupyterLab, rounded down so that what would fit is not refused.
_UNPACKED = 3.5
_BYTES_A_FILE, _MOST_FILES, _FILES_A_FOLDER = 5000, 1200, 10
_USUAL_SIZE = 500_000


class CorruptCacheError(HpcenvError):
    """Cached packages were not as they came, and have been thrown out. Installing again fetches them afresh."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(
            f"the cache's copies of {', '.join(sorted(names))} had been changed or purged", fix="run the command again"
        )


def entry(package: InstalledPackage, context: InstallContext) -> Path:
    return context.cache / "packages" / package.key


def conda_folder(package: Artifact, context: InstallContext) -> Path:
    return context.cache / "conda" / f"{package.name}-{package.version}-{package.build}"


def unpacked_wheels(context: InstallContext) -> Iterator[tuple[str, str, Path]]:
    """The name, version and folder of each. uv fetches one again if it finds the folder gone."""
    for info in (context.cache / "uv").glob("archive-v*/*/*-*.dist-info"):
        name, version = info.stem.split("-", 1)
        yield canonicalize_name(name), version, info.parent


def holds(package: Artifact, context: InstallContext) -> bool:
    return conda_folder(package, context).is_dir()


def require_room(packages: Sequence[Artifact], prefix: Path, context: InstallContext) -> None:
    """Fail before a download that cannot fit. Files that are linked take no room, and no inodes but for folders."""
    (folder := context.cache / "packages").mkdir(parents=True, exist_ok=True)
    wheels = {found[:2] for found in unpacked_wheels(context)} if packages and packages[0].manager == "pip" else set()
    new = [one for one in packages if not holds(one, context) and (one.name, one.version) not in wheels]

    def need(group: Sequence[Artifact]) -> tuple[int, int]:
        sizes = [one.size or _USUAL_SIZE for one in group]
        return int(sum(sizes) * _UNPACKED), sum(min(size // _BYTES_A_FILE, _MOST_FILES) + 5 for size in sizes)

    (size, inodes), (whole_size, whole_inodes) = need(new), need(packages)
    if context.cache.stat().st_dev == prefix.stat().st_dev:
        whole_size, whole_inodes = 0, whole_inodes // _FILES_A_FOLDER
    space.require(
        [
            space.Need(folder, size, "the packages", "HPCENV_CACHE", inodes),
            space.Need(
                prefix,
                whole_size,
                "the build",
                "storage.node_local" if prefix.parent.name.startswith("hpcenv-0") else "storage.builds",
                whole_inodes,
            ),
        ]
    )


def evict(packages: Iterable[InstalledPackage], context: InstallContext) -> None:
    packages = list(packages)
    evict_wheels({(one.name, one.version) for one in packages if one.manager == "pip"}, context)
    for package in packages:
        if package.manager == "conda":
            delete_tree(context.cache / "conda" / package.key)
        delete_tree(entry(package, context))


def evict_wheels(wanted: Collection[tuple[str, str]], context: InstallContext) -> None:
    for name, version, folder in list(unpacked_wheels(context)):
        if (name, version) in wanted:
            delete_tree(folder)


def evict_incomplete(packages: Iterable[Artifact], context: InstallContext) -> list[str]:
    """Throw out the conda packages that have lost files, as in a purge of scratch, and name them."""
    names = []
    for package in packages:
        if (folder := conda_folder(package, context)).is_dir() and not _is_whole(folder):
            delete_tree(folder)
            names.append(package.name)
    return names


def _is_whole(folder: Path) -> bool:
    info = folder / "info"
    try:
        if (info / "paths.json").exists():
            paths = [one["_path"] for one in json.loads((info / "paths.json").read_bytes())["paths"]]
        else:
            paths = (info / "files").read_text().splitlines()
    except (OSError, ValueError):
        return False
    return all(os.path.lexists(folder / path) for path in [*paths, "info/index.json"])


def audit(prefix: Path, packages: list[InstalledPackage], stats: Stats, context: InstallContext) -> None:
    """Raise Spoilt if a new build got files that someone had edited through another build, or that were purged."""
    spoilt = []
    for package in packages:
        stamp = entry(package, context) / "sound.json"
        try:
            since, odd = stamp.stat().st_mtime_ns, set(json.loads(stamp.read_bytes()))
        except (OSError, ValueError):
            since, odd = None, set()
        doubtful = [
            path
            for path, (size, sha256) in package.files.items()
            if (status := stats.get(path)) is None
            or size not in (None, status.st_size)
            or (sha256 and since and status.st_nlink > 1 and status.st_mtime_ns > since)
        ]
        wrong = [path for path in doubtful if path not in odd and not _is_right(prefix, path, packages, stats)]
        if since and wrong:
            spoilt.append(package)
        elif since is None or set(doubtful) - odd:
            # What is wrong at first sight is the package's own doing, as by a post-link script.
            with contextlib.suppress(OSError):
                files.write_atomically(stamp, json.dumps(sorted({*odd, *wrong})), durable=False)
    if spoilt:
        evict(spoilt, context)
        raise CorruptCacheError(package.name for package in spoilt)


def _is_right(prefix: Path, path: str, packages: list[InstalledPackage], stats: Stats) -> bool:
    if path not in stats:
        # Such as one that lies behind a link to a folder.
        return os.path.exists(prefix / path)
    return contents.is_as_claimed(prefix, path, packages)
