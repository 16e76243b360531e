"""Builds, and the names that point at them."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints

from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.files import delete_tree
from hpcenv.spec.build import Build
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.store import files, owner
from hpcenv.store.layout import Layout

BuildId = Annotated[str, StringConstraints(pattern=r"^[^/]+-[0-9a-f]{8}$")]


class Launcher(Model):
    """A modulefile or a Jupyter kernel, which is written again whenever its name moves to another build."""

    kind: Literal["lua", "tcl", "kernel"]
    path: Path
    title: str | None = None


class Pointer(Model):
    format: FormatVersion = 1
    build: BuildId
    earlier: tuple[BuildId, ...] = ()
    """What `rollback` goes back through, the latest last."""
    followers: tuple[Launcher, ...] = ()


class Claim(Model):
    """Written before a build's first file, so that even a killed build can be found and deleted."""

    format: FormatVersion = 1
    id: BuildId
    name: str
    folder: Path
    owner: str
    job_id: str | None = None
    local: Path | None = None
    """Where a packed build is put together, and unpacked, on each node."""


class Builds:
    """This user's store, and behind it any that others share, which are only ever read."""

    def __init__(
        self, layout: Layout, root: Path, *, job_is_active: Callable[[str], bool], shared: Sequence[Path] = ()
    ) -> None:
        self._job_is_active = job_is_active
        self.layout = layout
        self.root = root
        self._layouts = [layout, *(Layout(home) for home in shared if home != layout.home)]

    def names(self) -> list[str]:
        return sorted({name for layout in self._layouts for name in layout.all_names()})

    def exists(self, name: str) -> bool:
        return name in self.names()

    def owns(self, name: str) -> bool:
        return name in self.layout.all_names()

    def layout_of(self, name: str) -> Layout:
        for layout in self._layouts:
            if name in layout.all_names():
                return layout
        raise self.unknown(name)

    def require_own(self, name: str) -> None:
        if (layout := self.layout_of(name)) is not self.layout:
            raise InputError(
                f"{name} is in the shared store {layout.home}, which hpcenv never changes from here",
                fix=f"ask its owner; or, for a copy of your own, run `hpcenv lock {name} -o FILE` and create that",
            )

    def unknown(self, name: str) -> InputError:
        names = self.names()
        otherwise = (
            f"use one of: {', '.join(names)}" if names else "make one with `hpcenv create`; see `hpcenv recipes`"
        )
        return InputError(f"there is no environment {name!r}", fix=suggest(name, names, otherwise=otherwise))

    def pointer(self, name: str) -> Pointer:
        return files.load(self.layout_of(name).name_file(name), Pointer, fix=_remake(name))

    def own_pointer(self, name: str) -> Pointer | None:
        """None also for one that is damaged, so that the name can be used again."""
        with contextlib.suppress(HpcenvError):
            return self.pointer(name) if self.owns(name) else None
        return None

    def current(self, name: str) -> Build:
        return self.load(name, self.pointer(name).build)

    def load(self, name: str, build_id: str) -> Build:
        return files.load(self.layout_of(name).record(build_id), Build, fix=_remake(name)).for_user(os.geteuid())

    def finished(self, name: str) -> list[Build]:
        """Every build of this user's that has had the name, oldest first, whether or not its files are there."""
        found = []
        for claim in self.claims(name) if self.owns(name) else []:
            with contextlib.suppress(HpcenvError):
                found.append(self.load(name, claim.id))
        return sorted(found, key=lambda build: build.created)

    def claims(self, name: str | None = None) -> list[Claim]:
        """Every build that was begun, or begun for a name: current, earlier, unfinished or under way."""
        found = []
        for folder in sorted(self.layout.records.glob("*-*")):
            if name in (None, folder.name.rpartition("-")[0]):
                with contextlib.suppress(HpcenvError):
                    found.append(files.load(self.layout.claim(folder.name), Claim, fix=""))
        return found

    def is_finished(self, claim: Claim) -> bool:
        return self.layout.record(claim.id).exists()

    def is_under_way(self, claim: Claim) -> bool:
        """Until its name points at it. Ask this before reading the name, or a build may slip between the two."""
        beat = self.layout.heartbeat(claim.id)
        if not owner.may_be_alive(claim.owner) or (self.is_finished(claim) and not beat.exists()):
            return False
        if owner.local_pid(claim.owner):
            return True
        if claim.job_id:
            return self._job_is_active(claim.job_id)
        return owner.is_beating(beat) or owner.is_beating(self.layout.claim(claim.id))

    def delete_abandoned(self, name: str) -> None:
        for claim in self.claims(name):
            if not self.is_under_way(claim) and not self.is_finished(claim):
                self.delete(claim)

    @contextlib.contextmanager
    def begin(self, name: str, *, job_id: str | None, local: Path | None = None) -> Iterator[Claim]:
        """An empty folder for a new build, which is deleted again unless the block publishes it."""
        self.delete_abandoned(name)
        build_id = f"{name}-{secrets.token_hex(4)}"
        claim = Claim(id=build_id, name=name, folder=self.root / build_id, owner=owner.this_process(), job_id=job_id)
        claim = claim.model_copy(update={"local": local and local / build_id})
        try:
            files.save(self.layout.claim(build_id), claim)
            with owner.heartbeat(self.layout.heartbeat(build_id)):
                claim.folder.mkdir(parents=True)
                yield claim
        finally:
            if not self.is_finished(claim):
                self.delete(claim)

    def publish(self, build: Build, *, activation: str) -> None:
        files.write_atomically(self.layout.activation(build.id), activation)
        files.save(self.layout.record(build.id), build)
        self.point_at(build)

    def point_at(self, build: Build, *, earlier: Sequence[str] | None = None) -> None:
        """Move a name, in one step. Unless `earlier` says otherwise, `rollback` leads to where it was."""
        before = self.own_pointer(build.name)
        if earlier is None:
            earlier = (*before.earlier, before.build) if before else ()
        kept = tuple(one for one in earlier if one != build.id and self.layout.record(one).exists())
        pointer = Pointer(build=build.id, earlier=kept, followers=before.followers if before else ())
        files.save(self.layout.name_file(build.name), pointer)

    def add_launcher(self, name: str, follower: Launcher) -> None:
        pointer = self.pointer(name)
        followers = (*(one for one in pointer.followers if one.path != follower.path), follower)
        files.save(self.layout.name_file(name), pointer.model_copy(update={"followers": followers}))

    def unpublish(self, name: str) -> None:
        self.layout.name_file(name).unlink(missing_ok=True)

    def delete(self, claim: Claim) -> None:
        self.delete_files(claim)
        delete_tree(self.layout.claim(claim.id).parent)

    def delete_files(self, claim: Claim) -> None:
        """Its record and lock stay, from which it can be made again."""
        # A record that was edited or damaged must not aim this at some other folder.
        if claim.folder.name != claim.id or claim.folder.is_symlink():
            raise HpcenvError(
                f"{self.layout.claim(claim.id)} names {claim.folder}, which is not a build",
                fix=f"delete {self.layout.claim(claim.id).parent} by hand",
            )
        delete_tree(claim.folder)
        self.layout.files(claim.id).unlink(missing_ok=True)
        if (local := claim.local) and local.name == claim.id and _is_own_folder(local.parent):
            local.with_name(f"{local.name}.ready").unlink(missing_ok=True)
            for folder in (local, local.with_name(f"{local.name}.tools")):
                delete_tree(folder)


def _remake(name: str) -> str:
    return f"make {name} again with --force, or delete it with `hpcenv remove {name}`"


def _is_own_folder(folder: Path) -> bool:
    return os.path.isdir(folder) and not folder.is_symlink() and folder.stat().st_uid == os.geteuid()
