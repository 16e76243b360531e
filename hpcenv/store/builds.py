"""Builds, and the names that point at them."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints

from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.spec.build import Build
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.store import files, owner
from hpcenv.store.layout import Layout

BuildId = Annotated[str, StringConstraints(pattern=r"^[^/]+-[0-9a-f]{8}$")]


class Pointer(Model):
    format: FormatVersion = 1
    build: BuildId


class Claim(Model):
    """Written before a build's first file, so that even a killed build can be found and deleted."""

    format: FormatVersion = 1
    id: BuildId
    name: str
    folder: Path
    owner: str
    job_id: str | None = None


class Builds:
    def __init__(self, layout: Layout, root: Path, *, job_is_active: Callable[[str], bool]) -> None:
        self._job_is_active = job_is_active
        self.layout = layout
        self.root = root

    def exists(self, name: str) -> bool:
        return name in self.layout.all_names()

    def unknown(self, name: str) -> InputError:
        names = self.layout.all_names()
        otherwise = (
            f"use one of: {', '.join(names)}" if names else "make one with `hpcenv create`; see `hpcenv recipes`"
        )
        return InputError(f"there is no environment {name!r}", fix=suggest(name, names, otherwise=otherwise))

    def current(self, name: str) -> Build:
        if not self.exists(name):
            raise self.unknown(name)
        fix = f"make {name} again with --force, or delete it with `hpcenv remove {name}`"
        pointer = files.load(self.layout.name_file(name), Pointer, fix=fix)
        return files.load(self.layout.record(pointer.build), Build, fix=fix)

    def claims(self, name: str) -> list[Claim]:
        """Every build that was begun for a name: current, earlier, unfinished or under way."""
        found = []
        for folder in sorted(self.layout.records.glob("*-*")):
            if folder.name.rpartition("-")[0] == name:
                with contextlib.suppress(HpcenvError):
                    found.append(files.load(self.layout.claim(folder.name), Claim, fix=""))
        return found

    def is_finished(self, claim: Claim) -> bool:
        return self.layout.record(claim.id).exists()

    def is_under_way(self, claim: Claim) -> bool:
        if self.is_finished(claim) or not owner.may_be_alive(claim.owner):
            return False
        # Of a process on another host nothing can be known, unless it was a job's.
        return claim.job_id is None or self._job_is_active(claim.job_id)

    def delete_abandoned(self, name: str) -> None:
        for claim in self.claims(name):
            if not self.is_finished(claim) and not self.is_under_way(claim):
                self.delete(claim)

    @contextlib.contextmanager
    def begin(self, name: str, *, job_id: str | None) -> Iterator[Claim]:
        """An empty folder for a new build, which is deleted again unless the block publishes it."""
        self.delete_abandoned(name)
        build_id = f"{name}-{secrets.token_hex(4)}"
        claim = Claim(id=build_id, name=name, folder=self.root / build_id, owner=owner.this_process(), job_id=job_id)
        try:
            files.save(self.layout.claim(build_id), claim)
            claim.folder.mkdir(parents=True)
            yield claim
        finally:
            if not self.is_finished(claim):
                self.delete(claim)

    def publish(self, build: Build, *, activation: str) -> None:
        files.write_atomically(self.layout.activation(build.id), activation)
        files.save(self.layout.record(build.id), build)
        files.save(self.layout.name_file(build.name), Pointer(build=build.id))

    def unpublish(self, name: str) -> None:
        self.layout.name_file(name).unlink(missing_ok=True)

    def delete(self, claim: Claim) -> None:
        # A record that was edited or damaged must not aim this at some other folder.
        if claim.folder.name != claim.id or claim.folder.is_symlink():
            raise HpcenvError(
                f"{self.layout.claim(claim.id)} names {claim.folder}, which is not a build",
                fix=f"delete {self.layout.claim(claim.id).parent} by hand",
            )
        for folder in (claim.folder, self.layout.claim(claim.id).parent):
            delete_tree(folder)


def delete_tree(folder: Path) -> None:
    """Delete a folder if it exists, even one that holds read-only folders, as unpacked images do."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, subfolders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in subfolders):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder)
