"""Fill a folder with a recipe's packages, and make it fit to be a build."""

import os
import re
import stat
from pathlib import Path

from hpcenv.provision import conda, distributions, pypi
from hpcenv.provision.workshop import Workshop
from hpcenv.spec.packages import Request, Solution

_CUDA_LIBRARY = re.compile(r"lib(cu(?!rl|ps|da\.)|nv(?!idia)|npp|nccl)[\w-]*\.so")
_MANAGED = """\
[externally-managed]
Error=hpcenv built this environment, and shares its files with other builds.
 To add a package, list it in a recipe or environment.yml and run `hpcenv create` again.
"""


def populate(
    prefix: Path, request: Request, pins: Solution | None, workshop: Workshop, *, glibc: str | None = None
) -> Solution:
    """Install the pins or, with none, a fresh solution of the request. Return what was installed, with URLs."""
    packages = conda.locate(pins.of("conda"), workshop) if pins else conda.solve(request, workshop, glibc=glibc)
    conda.install(packages, prefix, workshop)
    if pins:
        wheels = pypi.locate(pins.of("pip"), prefix, workshop) if pins.of("pip") else []
    else:
        wheels = pypi.solve(request.pip, prefix, workshop, glibc=glibc) if request.pip else []
    if wheels:
        pypi.install(wheels, prefix, workshop)
    return Solution(platform=conda.this_platform(), request=request, packages=(*packages, *wheels))


def activation_hooks(prefix: Path) -> tuple[Path, ...]:
    return tuple(sorted(prefix.glob("etc/conda/activate.d/*.sh")))


def link_cuda_libraries(prefix: Path) -> Path:
    """A folder of links to the CUDA libraries alone. PyPI's frameworks do not look in conda's lib/."""
    folder = prefix / "lib" / "hpcenv-cuda"
    folder.mkdir(parents=True)
    for name in filter(_CUDA_LIBRARY.match, os.listdir(folder.parent)):
        (folder / name).symlink_to(Path("..", name))
    return folder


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
