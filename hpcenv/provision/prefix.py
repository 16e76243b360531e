"""Fill a folder with a recipe's packages, and make it fit to be a build."""

import os
import re
import stat
from pathlib import Path

from hpcenv.provision import conda, distributions, pypi
from hpcenv.provision.workshop import Workshop
from hpcenv.spec.packages import Aim, Request, Solution

_CUDA_LIBRARY = re.compile(r"lib(cu(?!rl|ps|da\.)|nv(?!idia)|npp|nccl)[\w-]*\.so")
_MANAGED = """\
[externally-managed]
Error=hpcenv built this environment, and shares its files with other builds.
 To add a package, list it in a recipe or environment.yml and run `hpcenv create` again.
"""


def populate(prefix: Path, request: Request, pins: Solution | None, aim: Aim, workshop: Workshop) -> Solution:
    """Install the pins or, with none, a fresh solution of the request. Return what was installed, with URLs."""
    packages = conda.locate(pins.of("conda"), workshop) if pins else conda.solve(request, aim, workshop)
    conda.install(packages, prefix, aim, workshop)
    if pins:
        wheels = pypi.locate(pins.of("pip"), prefix, aim, workshop) if pins.of("pip") else []
    else:
        wheels = pypi.solve(request.pip, prefix, aim, workshop) if request.pip else []
    if wheels:
        pypi.install(wheels, prefix, aim, workshop)
    return Solution(platform=aim.platform, request=request, packages=(*packages, *wheels))


def activation_hooks(prefix: Path) -> tuple[Path, ...]:
    return tuple(sorted(prefix.glob("etc/conda/activate.d/*.sh")))


def _in_wheels(prefix: Path, pattern: str) -> list[Path]:
    return [path for site in distributions.site_packages(prefix) for path in sorted(site.glob(f"nvidia/{pattern}"))]


def link_cuda_libraries(prefix: Path) -> Path:
    """A folder of links to the CUDA libraries alone, to go first on the library path.

    PyPI's frameworks do not look in conda's lib/, and a module's copies would win over those of NVIDIA's wheels.
    """
    folder = prefix.resolve() / "lib" / "hpcenv-cuda"
    folder.mkdir(parents=True)
    found = {path.name: path for path in [*folder.parent.iterdir(), *_in_wheels(prefix, "*/lib/*.so*")]}
    for name in filter(_CUDA_LIBRARY.match, found):
        (folder / name).symlink_to(os.path.relpath(found[name], folder))
    return prefix / "lib" / folder.name


def cuda_data(prefix: Path) -> Path | None:
    """The folder of ptxas and libdevice, if it is a wheel's and XLA_FLAGS can spell it."""
    return next((path for path in _in_wheels(prefix, "cuda_nvcc") if len(str(path).split()) == 1), None)


def seal(prefix: Path) -> None:
    """Turn pip and editors away: files are hard links into the cache. Folders stay open, for bytecode."""
    for folder in distributions.site_packages(prefix):
        marker = folder.parent / "EXTERNALLY-MANAGED"
        marker.unlink(missing_ok=True)
        marker.write_text(_MANAGED)
    for _, _, names, folder_fd in os.fwalk(prefix):
        for name in names:
            mode = os.lstat(name, dir_fd=folder_fd).st_mode
            if stat.S_ISREG(mode) and mode & 0o222:
                os.chmod(name, mode & ~0o222, dir_fd=folder_fd)
