"""Make a build's files read-only, record them, and find later what has been purged or changed."""

import contextlib
import json
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpcenv.provision.prefix import contents
from hpcenv.provision.prefix.distributions import site_packages
from hpcenv.store import files

Depth = Literal["folders", "files", "hashes"]
Stats = dict[str, os.stat_result]


def seal(prefix: Path) -> Stats:
    """Turn editors away, since files are hard links into the cache. Returns what there is, less bytecode."""
    found, pending = {}, [""]
    while pending:
        folder = pending.pop()
        with os.scandir(f"{prefix}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{folder}{entry.name}/")
                    continue
                # Python may be writing bytecode meanwhile, through files that last a moment.
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode) and status.st_mode & 0o222:
                        os.chmod(entry.path, status.st_mode & ~0o222)
                    if not folder.endswith("__pycache__/"):
                        found[folder + entry.name] = status
    return found


def save(path: Path, prefix: Path, stats: Stats) -> None:
    """Two lines of JSON: each folder's time, and then each file's size and time."""
    folders: dict[str, list[tuple[str, int, int]]] = {}
    for file, status in stats.items():
        folder, _, name = file.rpartition("/")
        folders.setdefault(folder, []).append((name, status.st_size, status.st_mtime_ns))
    sites = [os.path.relpath(site, prefix.resolve()) for site in site_packages(prefix)]
    times = {folder: os.stat(f"{prefix}/{folder}").st_mtime_ns for folder in (*folders, *sites)}
    _write(path, {"format": 1, "times": times, "odd": []}, json.dumps(folders, separators=(",", ":")))


def _write(path: Path, head: dict[str, Any], body: str) -> None:
    files.write_atomically(path, f"{json.dumps(head)}\n{body}")


@dataclass
class Damage:
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.missing or self.changed or self.added)

    def __str__(self) -> str:
        kinds = {"missing": self.missing, "changed": self.changed, "added by hand": self.added}
        return "; ".join(
            f"{paths[0]} is {kind}" if len(paths) == 1 else f"{len(paths):,} files are {kind}, such as {paths[0]}"
            for kind, paths in kinds.items()
            if paths
        )


def _has_time(folder: str, mtime: int) -> bool:
    try:
        return os.stat(folder).st_mtime_ns == mtime
    except OSError:
        return False


def examine(prefix: Path, record: Path, depth: Depth) -> Damage:
    """Compare a build with its record.

    At the depth of `folders`, only those whose time has changed are looked into, which finds all but an edit in place.
    At that of `files`, a file is read if its size or time has changed. At that of `hashes`, every file is read.
    """
    try:
        head, _, body = record.read_text().partition("\n")
        recorded = json.loads(head)
        suspect = [
            folder
            for folder, mtime in recorded["times"].items()
            if depth != "folders" or not _has_time(f"{prefix}/{folder}", mtime)
        ]
        folders = json.loads(body) if suspect else None
    except (OSError, ValueError):
        return Damage(missing=[str(record)])
    damage, touched, every_hash = Damage(), list[str](), depth == "hashes"
    if folders is None:
        return damage
    for folder in suspect:
        _compare(prefix, folder, folders.get(folder, []), damage, touched)
    damage.added = _added(prefix, folders)
    if touched or every_hash:
        try:
            packages = contents.installed_packages(prefix)
            listed = {path for one in packages for path, (_, sha256) in one.files.items() if sha256}
        except (ValueError, LookupError):
            damage.changed += touched or ["conda-meta"]
            return damage
        # Copying or restoring a build changes its times and nothing else. Where there is no hash, size has to do.
        doubtful = listed if every_hash else listed.intersection(touched)
        doubtful = doubtful.difference(recorded["odd"], damage.missing, damage.changed)
        present = {f"{folder}/{row[0]}".lstrip("/") for folder, rows in folders.items() for row in rows}
        damage.changed += _mismatches(prefix, doubtful & present, packages)
    return damage


def accept(prefix: Path, record: Path) -> None:
    """Note the files of a new build that never had their package's hash, so that they are not repaired for ever."""
    head, _, body = record.read_text().partition("\n")
    _write(record, json.loads(head) | {"odd": examine(prefix, record, "hashes").changed}, body)


def _mismatches(prefix: Path, paths: Collection[str], packages: list[contents.InstalledPackage]) -> list[str]:
    owners: dict[str, list[contents.InstalledPackage]] = {}
    for package in packages:
        for path in package.files:
            owners.setdefault(path, []).append(package)
    return [path for path in sorted(paths) if not contents.is_as_claimed(prefix, path, owners.get(path, []))]


def _added(prefix: Path, folders: dict[str, list[tuple[str, int, int]]]) -> list[str]:
    """Whatever is new at the top of site-packages, where it could be imported. Programs keep caches elsewhere."""
    added = []
    for site in site_packages(prefix):
        top = os.path.relpath(site, prefix.resolve())
        known = {row[0] for row in folders.get(top, [])} | {"__pycache__"}
        known |= {folder[len(top) + 1 :].partition("/")[0] for folder in folders if folder.startswith(f"{top}/")}
        new = (site / name for name in sorted({*os.listdir(site)} - known))
        added += [f"{top}/{path.name}" for path in new if not path.is_dir() or any(_has_files(path))]
    return added


def _has_files(folder: Path) -> Iterator[bool]:
    return (bool(names) and not parent.endswith("__pycache__") for parent, _, names in os.walk(folder))


def _compare(prefix: Path, folder: str, rows: list[tuple[str, int, int]], damage: Damage, touched: list[str]) -> None:
    start = f"{folder}/" if folder else ""
    try:
        handle = os.open(f"{prefix}/{folder}", os.O_PATH | os.O_DIRECTORY)
    except OSError:
        damage.missing += [start + row[0] for row in rows]
        return
    try:
        for name, size, mtime in rows:
            try:
                status = os.lstat(name, dir_fd=handle)
            except OSError:
                damage.missing.append(start + name)
                continue
            if status.st_size != size:
                damage.changed.append(start + name)
            elif status.st_mtime_ns != mtime:
                touched.append(start + name)
    finally:
        os.close(handle)
