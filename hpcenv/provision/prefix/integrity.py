"""Make a build's files read-only, record them, and find later which have been deleted or changed."""

import contextlib
import json
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.provision.prefix import contents
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.store import files
from hpcenv.store.builds import Builds

Depth = Literal["folders", "files", "hashes"]
# For each folder, the name, size and time of its files.
Listing = dict[str, list[tuple[str, int, int]]]
Stats = dict[str, os.stat_result]


def make_read_only(prefix: Path) -> Stats:
    """Make every file read-only, since they are hard links into the cache, and return their stats.

    Bytecode is left out: it is half of all files, and Python replaces it rather than writing into it.
    """
    stats, pending = {}, [""]
    while pending:
        folder = pending.pop()
        with os.scandir(f"{prefix}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name != "__pycache__":
                        pending.append(f"{folder}{entry.name}/")
                    continue
                # An import may be running meanwhile, and writing files that last a moment.
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode) and status.st_mode & 0o222:
                        os.chmod(entry.path, status.st_mode & ~0o222)
                    stats[folder + entry.name] = status
    return stats


def save(path: Path, prefix: Path, stats: Stats) -> None:
    """Write the record of a build's files, as two lines of JSON: folders' times, and then files' sizes and times."""
    folders: Listing = {}
    for file, status in stats.items():
        folder, _, name = file.rpartition("/")
        folders.setdefault(folder, []).append((name, status.st_size, status.st_mtime_ns))
    sites = [os.path.relpath(site, prefix.resolve()) for site in contents.site_packages(prefix)]
    times = {folder: os.stat(f"{prefix}/{folder}").st_mtime_ns for folder in (*folders, *sites)}
    header = {"format": 1, "times": times, "odd": []}
    files.write_atomically(path, json.dumps(header) + "\n" + json.dumps(folders, separators=(",", ":")))


@dataclass
class Damage:
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.missing or self.changed or self.added)

    def __str__(self) -> str:
        parts = []
        for kind, paths in {"missing": self.missing, "changed": self.changed, "added by hand": self.added}.items():
            if len(paths) == 1:
                parts.append(f"{paths[0]} is {kind}")
            elif paths:
                parts.append(f"{len(paths):,} files are {kind}, such as {paths[0]}")
        return "; ".join(parts)


def find_damage(build: Build, builds: Builds, depth: Depth = "files") -> Damage:
    """Find a build's missing or changed files. The user may change an adopted environment, so that has none."""
    if build.origin != "built":
        return Damage()
    stored, layout = build.stored, builds.layout_of(build.name)
    if not stored.exists():
        return Damage(missing=[str(stored)])
    if not (build.pack or build.image):
        return _examine(stored, layout.files(build.id), depth)
    if build.pack and not build.pack.program.exists():
        return Damage(missing=[str(build.pack.program)])
    sha256 = build.pack.sha256 if build.pack else build.image and build.image.sif_sha256
    touched = stored.stat().st_mtime_ns > layout.record(build.id).stat().st_mtime_ns
    changed = (touched or depth == "hashes") and digest(stored) != sha256
    return Damage(changed=[str(stored)] if changed else [])


def file_checks(build: Build, builds: Builds) -> list[Check]:
    if build.origin != "built":
        return []
    if damage := find_damage(build, builds):
        return [Check.failed("files", str(damage), fix=f"run `hpcenv repair {build.name}`")]
    return [Check.passed("files", "none is missing or changed")]


def require_intact(build: Build, builds: Builds, depth: Depth = "files") -> None:
    """Fail if a build is damaged. A job would find that out only after its wait in the queue."""
    if damage := find_damage(build, builds, depth):
        raise HpcenvError(f"{build.name} is damaged: {damage}", fix=f"run `hpcenv repair {build.name}`")


def _has_time(folder: str, mtime: int) -> bool:
    try:
        return os.stat(folder).st_mtime_ns == mtime
    except OSError:
        return False


def _examine(prefix: Path, record: Path, depth: Depth) -> Damage:
    """Compare a build with its record.

    Depth `folders` looks only in folders whose time has changed, which finds all but an edit in place.
    Depth `files` reads a file if its size or time has changed. Depth `hashes` reads every file.
    """
    try:
        head, _, body = record.read_text().partition("\n")
        header = json.loads(head)
        times = header["times"]
        to_check = [name for name in times if depth != "folders" or not _has_time(f"{prefix}/{name}", times[name])]
        if not to_check:
            return Damage()
        folders = json.loads(body)
    except (OSError, ValueError):
        return Damage(missing=[str(record)])
    damage = Damage(added=_added(prefix, folders))
    touched = _compare(prefix, {folder: folders.get(folder, []) for folder in to_check}, damage)
    # Copying or restoring a build changes its times and nothing else, so those files are checked by their hashes.
    to_hash = set(touched)
    if depth == "hashes":
        for folder, rows in folders.items():
            to_hash.update(os.path.join(folder, row[0]) for row in rows)
    try:
        if to_hash:
            damage.changed += _wrong_hashes(prefix, to_hash.difference(header["odd"], damage.missing, damage.changed))
    except (ValueError, LookupError):
        damage.changed += touched or ["conda-meta"]
    return damage


def accept_wrong_hashes(prefix: Path, record: Path) -> None:
    """Record the files of a new build that never had their package's hash, so that they do not count as damage."""
    head, _, body = record.read_text().partition("\n")
    header = json.loads(head) | {"odd": _examine(prefix, record, "hashes").changed}
    files.write_atomically(record, f"{json.dumps(header)}\n{body}")


def _wrong_hashes(prefix: Path, paths: set[str]) -> list[str]:
    """The paths whose hash is not one that their packages list. A file with no listed hash passes."""
    owners: dict[str, list[contents.InstalledPackage]] = {}
    for package in contents.installed_packages(prefix):
        for path, (_, sha256) in package.files.items():
            if sha256 and path in paths:
                owners.setdefault(path, []).append(package)
    return [path for path in sorted(owners) if not contents.has_listed_hash(prefix, path, owners[path])]


def _added(prefix: Path, folders: Listing) -> list[str]:
    """What is new at the top of site-packages, where it could be imported. Programs keep caches elsewhere."""
    added = []
    for site in contents.site_packages(prefix):
        top = os.path.relpath(site, prefix.resolve())
        known = {row[0] for row in folders.get(top, [])} | {"__pycache__"}
        known |= {folder[len(top) + 1 :].partition("/")[0] for folder in folders if folder.startswith(f"{top}/")}
        for name in sorted(set(os.listdir(site)) - known):
            has_files = any(names and not parent.endswith("__pycache__") for parent, _, names in os.walk(site / name))
            if has_files or not (site / name).is_dir():
                added.append(f"{top}/{name}")
    return added


def _compare(prefix: Path, folders: Listing, damage: Damage) -> list[str]:
    """Add to `damage` the files that are missing or have another size. Returns those that only have another time."""
    touched = []
    for folder, rows in folders.items():
        start = f"{folder}/" if folder else ""
        try:
            # With a handle, a network file system need not look up the whole path of each file.
            handle = os.open(prefix / folder, os.O_PATH | os.O_DIRECTORY)
        except OSError:
            damage.missing += [start + row[0] for row in rows]
            continue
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
        os.close(handle)
    return touched
