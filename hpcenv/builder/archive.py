"""Make a build out of an export."""

import dataclasses
import os
from pathlib import Path

from pydantic import ValidationError

from hpcenv.builder.image import image_context, inspect_image
from hpcenv.builder.prefix import build_prefix, prove
from hpcenv.errors import InputError
from hpcenv.provision import space, tarball
from hpcenv.provision.container import runtime
from hpcenv.provision.file_cache import FileCache
from hpcenv.provision.prefix import squashfs
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.packages import File
from hpcenv.store import files
from hpcenv.workspace import Workspace

DESCRIPTION, LOCK, IMAGE = "hpcenv.json", "conda-lock.yml", "image"


class Description(Model):
    format: FormatVersion = 1
    build: Build
    order: BuildSpec


def member_of(file: File) -> str:
    return f"files/{file.sha256}/{file.file}"


def describe_bundle(reader: tarball.Reader) -> Description:
    try:
        return Description.model_validate_json(reader.text(DESCRIPTION))
    except ValidationError as error:
        if any(problem["loc"][-1:] == ("format",) for problem in error.errors()):
            raise InputError("this export is from a newer hpcenv", fix="upgrade hpcenv") from None
        raise reader.damaged(f"{DESCRIPTION} cannot be read") from None


def build_from_export(order: BuildSpec, draft: Build, workspace: Workspace) -> Build:
    assert order.bundle is not None
    with tarball.opened(order.bundle) as reader:
        was = describe_bundle(reader).build
        if not (was.image or was.pack):
            return _from_packages(reader, order, draft, workspace)
        folder = draft.pack.image.parent if draft.pack else draft.path
        target = folder / f"{draft.name}.{'sif' if was.image else 'sqsh'}"
        space.require([space.Need(folder, reader.size(), "the image", "storage.builds")])
        with workspace.progress.task("copying the image, and checking it"):
            sha256 = reader.copy(IMAGE, target)
            if squashfs.TOOLS in reader.sums:
                reader.copy(squashfs.TOOLS, folder / squashfs.TOOLS)
        if LOCK in reader.sums:
            files.write_atomically(workspace.layout.lock(draft.id), reader.text(LOCK))
    files.write_atomically(workspace.layout.order(draft.id), order.text())
    own = {key: getattr(draft, key) for key in ("id", "name", "created", "inputs", "modules", "origin")}
    if was.image:
        target.chmod(0o555)
        found = runtime.find_runtime(workspace.site.containers.runtime, draft.modules)
        image = was.image.model_copy(update={"runtime": found, "sif_sha256": sha256})
        build = was.model_copy(update=own | {"path": target, "image": image})
        tried = inspect_image(build, image_context(workspace))
        return build.model_copy(update={"image": tried.image}) if build.packages else tried
    return _from_pack(was.model_copy(update=own), target, order, workspace)


def _from_pack(build: Build, image: Path, order: BuildSpec, workspace: Workspace) -> Build:
    assert build.pack is not None
    pack, progress = build.pack.model_copy(update={"image": image}), workspace.progress
    if build.path.name in ("", "..") or not pack.root.is_absolute():
        raise InputError(f"this export would unpack at {build.path}", fix="export it again")
    if pack.root != workspace.site.storage.node_local:
        progress.warn(f"it was packed to run under {pack.root}, so it does, whatever storage.node_local says")
    if pack.uid != os.geteuid():
        progress.note("another user id packed it, so each node unpacks it, even one that could mount it")
    build = squashfs.write_enter_script(build.model_copy(update={"pack": pack}).for_user(os.geteuid()))
    prove(order, build, workspace)
    return build


def _from_packages(reader: tarball.Reader, order: BuildSpec, draft: Build, workspace: Workspace) -> Build:
    """The files stay in the cache, for `repair` and `export`, unless the point is to have few inodes."""
    context, pins = workspace.context, order.recipe.pins
    wanted = [package.installed_file for package in pins.packages] if pins else [None]
    with context.scratch(None if order.pack else context.cache / "pulls") as scratch:
        shelf = FileCache(scratch / "files") if order.pack else context.file_cache
        space.require([space.Need(scratch, reader.size(), "the packages", "TMPDIR" if order.pack else "HPCENV_CACHE")])
        with context.progress.task(f"checking {len(wanted)} packages") as task:
            for done, file in enumerate(wanted):
                task.update(done=done, total=len(wanted))
                if file is None or reader.copy(member_of(file), scratch / "part") != file.sha256:
                    raise reader.damaged("a package is not the one that its lock names")
                shelf.put((scratch / "part").rename(scratch / f"{file.file}"), sha256=file.sha256)
        return build_prefix(order, draft, workspace, dataclasses.replace(context, other_caches=(shelf,)))
