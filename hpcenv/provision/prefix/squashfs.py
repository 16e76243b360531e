"""Turn an environment into one squashfs image, beside the tools and the script that let a node enter it."""

import contextlib
import dataclasses
import os
import re
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from hpcenv import process
from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.progress import Progress
from hpcenv.provision import space
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import populate, relocation
from hpcenv.render.scripts import pack_script
from hpcenv.spec.build import Build, Pack
from hpcenv.spec.packages import SolveTarget
from hpcenv.spec.recipe import load_recipe, with_packages

TOOLS = "tools.tar"
_ON_NODES = re.compile(r"bin/(unsquashfs|squashfuse_ll)|lib/lib(z|zstd|lz4|lzma|lzo2|fuse3|gcc_s|squashfuse\w*)\.so.*")
# Left alone, mksquashfs compresses far more slowly, and takes a quarter of the machine's memory.
_OPTIONS = ("-comp", "zstd", "-Xcompression-level", "3", "-mem", "256M", "-all-root", "-no-xattrs", "-no-progress")


def private_folder(pack: Pack) -> Path:
    """This user's folder on this node. Programs run from it, so nobody else may have made it or can write to it."""
    folder, fix = pack.folder_of(os.geteuid()), "set storage.node_local in the site profile to a folder on every node"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise HpcenvError(f"cannot make {folder}: {error.strerror}", fix=fix) from None
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise HpcenvError(f"{folder} is not a private folder of yours", fix=f"have it deleted, or {fix}")
    return folder


@contextlib.contextmanager
def node_local_context(folder: Path, context: InstallContext) -> Iterator[InstallContext]:
    """A context that puts no package on a shared file system, where each of its files would count."""
    nearest = next(path for path in (context.cache, *context.cache.parents) if path.exists())
    if nearest.stat().st_dev == folder.stat().st_dev:
        yield context
        return
    context.progress.note(f"not using the cache in {context.cache}, since it is not on this node's own disk")
    with context.scratch(folder) as scratch:
        yield dataclasses.replace(context, cache=scratch / "cache", tmp=scratch, other_caches=(context.file_cache,))


def _tools(platform: str, folder: Path, context: InstallContext) -> Path | None:
    recipe = with_packages(load_recipe(Path(__file__).with_name("squashfs-tools") / "environment.yml"))
    pins = recipe.pins if recipe.pins and recipe.pins.platform == platform else None
    recipe = recipe.replace(pins=pins).planned_for(SolveTarget(platform=platform, glibc="2.28"))
    folder.mkdir()
    try:
        with context.progress.task("fetching the squashfs tools"):
            populate.populate(folder, recipe, dataclasses.replace(context, progress=Progress()))
    except HpcenvError as error:
        context.progress.warn(f"relying on each node's own squashfs tools, since {error.message.splitlines()[0]}")
        return None
    return folder


@contextlib.contextmanager
def mksquashfs(pack: Pack, platform: str, context: InstallContext, *, use_conda: bool) -> Iterator[str]:
    """mksquashfs, found before the long install. The nodes' tools are put beside the image on the way."""
    with context.scratch(private_folder(pack)) as scratch:
        here = _tools(this_platform(), scratch / "here", context) if use_conda else None
        program = shutil.which("mksquashfs", path=str(here / "bin")) if here else _system_program("mksquashfs")
        if program is None:
            raise HpcenvError(
                "a packed environment needs mksquashfs, which is not on PATH",
                fix="load a module with squashfs-tools 4.4 or later, or let hpcenv reach conda-forge",
            )
        there = here if not here or platform == this_platform() else _tools(platform, scratch / "there", context)
        if there:
            with tarfile.open(pack.image.with_name(TOOLS), "w") as tar:
                for path in sorted(there.glob("*/*")):
                    if _ON_NODES.fullmatch(name := str(path.relative_to(there))):
                        tar.add(path, name)
        yield program


def _system_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def squash(build: Build, program: str, context: InstallContext) -> Build:
    """Write the image of the prefix at the build's path."""
    pack, prefix = build.pack, build.path
    assert pack is not None
    size = sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(prefix) for name in names)
    # It shrinks to about a third.
    space.require([space.Need(pack.image.parent, size // 4, "the image", "storage.builds")])
    with context.progress.task("packing it into one file"):
        naming = [os.fsencode(path.relative_to(prefix)) + b"\0" for path in relocation.files_naming(prefix)]
        (prefix / ".hpcenv-paths").write_bytes(b"".join(naming))
        done = context.run([program, prefix, pack.image, *_OPTIONS, "-processors", str(context.cores)])
        if done.returncode != 0:
            said = process.tail(done.stderr or done.stdout)
            raise space.shortage_in(said) or HpcenvError(
                f"mksquashfs {process.describe_status(done.returncode)}:\n{said}",
                fix="it must be version 4.4 or later, with zstd",
            )
        pack = pack.model_copy(update={"sha256": digest(pack.image), "size": pack.image.stat().st_size})
    return write_enter_script(build.model_copy(update={"pack": pack}))


def write_enter_script(build: Build) -> Build:
    """Write the script beside the image. As `python`, it catches a job that has PATH but not yet the files."""
    assert build.pack is not None
    program = build.pack.program
    program.write_text(pack_script(build))
    program.chmod((program.stat().st_mode & 0o444) | (program.stat().st_mode & 0o444) >> 2)
    build.pack.image.chmod(build.pack.image.stat().st_mode & 0o444)
    for name in ("python", "python3") if build.python else ():
        try:
            program.with_name(name).hardlink_to(program)
        except OSError:
            program.with_name(name).symlink_to(program.name)
    return build
