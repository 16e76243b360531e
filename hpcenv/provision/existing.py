"""Describe an environment or image that the user already has, changing nothing in it."""

import contextlib
import json
import os
import platform
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from hpcenv import folders
from hpcenv.cuda.wheels import cuda_source
from hpcenv.errors import InputError
from hpcenv.provision.container import inventory, runtime
from hpcenv.provision.container.pull import is_image
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import distributions
from hpcenv.provision.prefix.finish import activation_hooks
from hpcenv.spec.build import Build, Image, ModuleSetup
from hpcenv.spec.packages import Package, framework_among


def name_for(path: Path) -> str:
    """`project` for project/.venv, and `tf` for tf.sif."""
    stem = path.parent.name if path.name in (".venv", "venv", "env") else re.sub(r"\.(sif|simg)$", "", path.name)
    return re.sub(r"[^A-Za-z0-9_.+-]", "_", stem).lstrip("_.+-")[:64] or "environment"


def _draft(path: Path, build_id: str, modules: ModuleSetup | None) -> Build:
    return Build(
        id=build_id,
        name=build_id.rpartition("-")[0],
        kind="conda",
        path=path,
        created=datetime.now(UTC),
        recipe=str(path),
        inputs="",
        modules=modules,
        origin="visited",
    )


def of_prefix(folder: Path, build_id: str, modules: ModuleSetup | None = None, *, wants_gpu: bool = False) -> Build:
    """A conda environment or a venv. Only its metadata is read, so a broken one can be described too."""
    folder = folders.expand(folder)
    python = next(
        (path for name in ("python", "python3") if (path := folder / "bin" / name).is_symlink() or path.exists()), None
    )
    is_venv = (folder / "pyvenv.cfg").is_file()
    if python is None or not (is_venv or (folder / "conda-meta").is_dir()):
        what = "is not a conda environment or venv with a Python" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {what}", fix="give the folder that holds bin/python; for an image, use --image")
    if not python.exists():
        raise InputError(
            f"{python} links to {python.resolve()}, which is gone",
            fix="load the module that it came from, or remake it",
        )
    packages = _packages(folder, python if is_venv else None)
    cuda = cuda_source(packages, modules.load if modules else (), wants_gpu=wants_gpu)
    return _draft(folder, build_id, modules).model_copy(
        update={
            "python": str(python),
            "is_venv": is_venv,
            "packages": packages,
            "framework": framework_among(packages) or framework_among(_on_python_path()),
            "gpu": cuda is not None,
            "cuda": cuda,
            "hooks": activation_hooks(folder),
            "architecture": _architecture(python),
        }
    )


def for_gpu(build: Build, *, wanted: bool) -> Build:
    """A wheel that uses CUDA if it finds any is a GPU build whenever a GPU is wanted."""
    cuda = (
        cuda_source(build.packages, build.modules.load if build.modules else (), wants_gpu=True)
        if wanted and not (build.gpu or build.image)
        else None
    )
    return build.model_copy(update={"gpu": True, "cuda": cuda}) if cuda else build


def _on_python_path() -> Iterator[Package]:
    """A venv may lean on a module's framework, which only PYTHONPATH gives it."""
    for one in metadata.distributions(path=[entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]):
        if "Name" in one.metadata:
            yield Package(name=one.name, version=one.version or "", manager="pip")


def _packages(folder: Path, venv_python: Path | None) -> tuple[Package, ...]:
    found: dict[str, Package] = {}
    places = [folder]
    if venv_python and re.search(r"system-site-packages *= *true", (folder / "pyvenv.cfg").read_text(errors="replace")):
        places.insert(0, venv_python.resolve().parents[1])
    for place in places:
        for name, distribution in distributions.installed(place).items():
            if (distribution.read_text("INSTALLER") or "").strip() != "conda":
                found[name] = Package(name=name, version=distribution.version or "", manager="pip")
    for path in folder.glob("conda-meta/*-*-*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            record = json.loads(path.read_bytes())
            # Where pip has installed over a conda package, pip's is the one that is imported.
            found.setdefault(record["name"], Package(name=record["name"], version=record["version"], manager="conda"))
    return tuple(found[name] for name in sorted(found))


def _architecture(program: Path) -> str | None:
    with program.open("rb") as stream:
        head = stream.read(20)
    machines = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
    return machines.get(int.from_bytes(head[18:20], "little")) if head.startswith(b"\x7fELF") else None


def of_image(
    file: Path, build_id: str, chosen: str | None, modules: ModuleSetup | None, context: InstallContext
) -> Build:
    file = folders.expand(file)
    if not ((file / ".singularity.d").is_dir() or (file.is_file() and is_image(file))):
        what = "is not an Apptainer or Singularity image" if file.exists() else "does not exist"
        raise InputError(f"{file} {what}", fix="give a .sif file; for a URI, use `hpcenv pull-container`")
    image = Image(uri=str(file), digest=None, sif_sha256=None, runtime=runtime.find_runtime(chosen, modules))
    draft = _draft(file, build_id, modules).model_copy(update={"kind": "container", "image": image})
    build = inventory.read_inventory(draft, context)
    return build.model_copy(update={"architecture": platform.machine() if build.python else None})
