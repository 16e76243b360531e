"""The last steps of an install: describe the build, link its CUDA libraries, and protect it from pip and conda."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hpcenv import folders
from hpcenv.cuda import compat, needs, wheels
from hpcenv.provision.conda.platforms import architecture_of
from hpcenv.provision.prefix import contents
from hpcenv.render.scripts import conda_hooks
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES, FRAMEWORKS
from hpcenv.spec.packages import Solution, framework_among
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.versions import at_least
from hpcenv.store.files import write_atomically

_CUDA_LIBRARY = re.compile(r"lib(cu(?!rl|ps|da\.)|nv(?!idia)|npp|nccl)[\w-]*\.so")
_MANAGED = (
    "hpcenv built this environment, and shares its files with other builds. "
    "To add a package, run `hpcenv add {name} PACKAGE`, or edit the file that lists them and run `hpcenv create` again."
)
# A venv and an old pip ignore EXTERNALLY-MANAGED. A venv that is made from this Python has another prefix.
_PIP_GUARD = (
    "import sys; {{'install', 'uninstall'}}.isdisjoint(getattr(sys, 'argv', ['install'])) "
    "or __import__('_hpcenv_guard_pip').guard({name!r})\n"
)
# In a job with a snapshot. Unlike PYTHONPATH, this works whatever the job's command sets.
_SNAPSHOT_HOOK = (
    "import os, sys; os.environ.get('HPCENV_SNAPSHOT') and "
    "(sys.path.insert(0, os.environ['HPCENV_SNAPSHOT']), __import__('frozen_code'), sys.path.pop(0))\n"
)
_OWN_HOOK = "zz-hpcenv.sh"


def activation_hooks(prefix: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in prefix.glob("etc/conda/activate.d/*.sh") if path.name != _OWN_HOOK))


def _in_nvidia_wheels(prefix: Path, pattern: str) -> Iterator[Path]:
    for site in contents.site_packages(prefix):
        yield from sorted(site.glob(f"nvidia/{pattern}"))


def link_cuda_libraries(prefix: Path) -> Path:
    """Make a folder of links to the CUDA libraries alone, to go first on the library path.

    PyPI's frameworks do not look in conda's lib/, and a module's copies would win over those of NVIDIA's wheels.
    """
    folder = prefix.resolve() / "lib" / "hpcenv-cuda"
    folder.mkdir(parents=True)
    files = {path.name: path for path in [*folder.parent.iterdir(), *_in_nvidia_wheels(prefix, "*/lib/*.so*")]}
    for name in filter(_CUDA_LIBRARY.match, files):
        (folder / name).symlink_to(os.path.relpath(files[name], folder))
    return prefix / "lib" / folder.name


def post_link_scripts(prefix: Path) -> list[str]:
    return [path.name[1:].removesuffix("-post-link.sh") for path in sorted(prefix.glob("bin/.*-post-link.sh"))]


def describe_build(draft: Build, recipe: Recipe, solution: Solution) -> Build:
    """Add to a build its packages, framework and CUDA, and the paths that its activation must set."""
    folder, python = draft.path, draft.path / "bin" / "python"
    packages = tuple(sorted((package.summary() for package in solution.packages), key=lambda package: package.name))
    requested = recipe.framework and recipe.framework.name
    matching = [package for package in packages if requested and FRAMEWORK_PACKAGES.get(package.name) == requested]
    framework = framework_among(matching or packages) or (None if recipe.sources else recipe.framework)
    # A framework that came as a dependency is known only now.
    cuda = recipe.cuda
    if not (cuda or recipe.framework):
        torch_cuda = wheels.cuda_of_torch(contents.site_packages(folder))
        cuda = wheels.cuda_source(packages, (), wants_gpu=False, torch_cuda=torch_cuda)
    from_wheel = any(package.manager == "pip" and package.name in FRAMEWORK_PACKAGES for package in packages)
    # onnxruntime does not look in NVIDIA's wheels by itself, and would compute on the CPU.
    has_onnxruntime = any(package.manager == "pip" and package.name == "onnxruntime-gpu" for package in packages)
    links_cuda = (from_wheel and cuda in ("conda", "pip")) or (has_onnxruntime and cuda is None)
    finds_nvcc_from = framework and FRAMEWORKS[framework.name].finds_nvcc_wheel_from
    needs_nvcc = framework and finds_nvcc_from and not at_least(framework.version, finds_nvcc_from)
    # XLA_FLAGS cannot hold a path with spaces.
    nvcc_folders = [path for path in _in_nvidia_wheels(folder, "cuda_nvcc") if len(str(path).split()) == 1]
    fields = {
        "python": str(python) if python.exists() else None,
        "framework": framework,
        "gpu": cuda is not None,
        "cuda": cuda,
        "library_path": link_cuda_libraries(folder) if links_cuda else None,
        "cuda_data": nvcc_folders[0] if needs_nvcc and nvcc_folders else None,
        "cuda_compat": compat.in_prefix(folder),
        "architecture": architecture_of(solution.platform),
        "glibc": needs.glibc_needed(solution.packages),
        "hooks": activation_hooks(folder),
        "packages": packages,
    }
    return draft.model_copy(update=fields)


def mark_managed(build: Build) -> None:
    """Stop pip, uv and conda from changing a build, and let `conda activate` set its variables."""
    # Each file is replaced, not overwritten, since it may be a link into the cache.
    prefix, message = build.path, _MANAGED.format(name=build.name)
    for folder in contents.site_packages(prefix):
        write_atomically(folder.parent / "EXTERNALLY-MANAGED", f"[externally-managed]\nError={message}\n")
        write_atomically(folder / "_hpcenv_guard_pip.py", (folders.NODE_PROGRAMS / "guard_pip.py").read_text())
        write_atomically(folder / "hpcenv-guard-pip.pth", _PIP_GUARD.format(name=build.name))
        write_atomically(folder / folders.SNAPSHOT_HOOK, _SNAPSHOT_HOOK)
    if (prefix / "conda-meta").is_dir():
        write_atomically(prefix / "conda-meta/frozen", json.dumps({"message": message}))
        (prefix / "conda-meta/history").touch()
        if not build.pack:
            for event, text in zip(("activate", "deactivate"), conda_hooks(build), strict=True):
                write_atomically(prefix / f"etc/conda/{event}.d" / _OWN_HOOK, text)


def protect_venv(prefix: Path) -> None:
    """Make a venv's folders read-only. In a venv, pip and uv ignore EXTERNALLY-MANAGED."""
    for site in contents.site_packages(prefix):
        (site / "__pycache__").mkdir(exist_ok=True)
        for folder in (site, prefix / "bin", *site.glob("*.dist-info")):
            folder.chmod(folder.stat().st_mode & ~0o222)
