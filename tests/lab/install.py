"""Everything that the lab needs on a fresh Debian 12."""

import shlex
import sys
from functools import partial
from pathlib import Path

from . import apt, cache, conda, nvidia, releases, tools, users
from .errors import LabError

DEBIAN_PACKAGES = (
    "ca-certificates",
    "chromium",
    "dataset-fashion-mnist",
    "docker-registry",
    "g++",
    "gcc",
    "git",
    "iproute2",
    "libc6-dev",
    "lmod",
    # The -core packages are the programs alone, with no system database or service.
    "mariadb-client-core",
    "mariadb-server-core",
    "munge",
    "procps",
    # One that every user can run, wherever the tests' own lies.
    "python3-venv",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "slurmdbd",
    "tcsh",
    "zsh",
)

# One prefix each: both runtimes install a program named singularity.
CONDA_TOOLS = {
    tools.APPTAINER_PREFIX: "apptainer",
    tools.SINGULARITY_PREFIX: "singularity 3.8.*",
    tools.ENVIRONMENT_MODULES_PREFIX: "environment-modules",
    tools.CONDA_PREFIX: "conda",
    tools.MICROMAMBA_PREFIX: "micromamba",
}


def install() -> None:
    """Install what is missing."""
    if apt.missing(DEBIAN_PACKAGES) or not tools.PACKAGE_CACHE.is_dir():
        with cache.writing("apt"):
            apt.install(DEBIAN_PACKAGES)
            tools.PACKAGE_CACHE.mkdir(exist_ok=True)
    if not tools.USER_CACHE.is_dir():
        with cache.writing("apt"):
            tools.USER_CACHE.mkdir(exist_ok=True)
            users.hand_over(tools.USER_CACHE, users.ORDINARY)
    for prefix, spec in CONDA_TOOLS.items():
        cache.ensure(prefix, spec, partial(conda.create, specs=[spec]))
    releases.Release(releases.DEFAULT).install()
    _skip_sif_compression(tools.APPTAINER_PREFIX)
    try:
        cache.ensure(tools.NVIDIA_PREFIX, " ".join(nvidia.PACKAGES), nvidia.unpack)
    except LabError as error:
        print(f"lab: going without NVIDIA's tools: {error}", file=sys.stderr)


def _skip_sif_compression(prefix: Path) -> None:
    """Compressing the GPU image takes minutes, and `apptainer pull` has no option against it."""
    # Apptainer looks here before it looks on PATH.
    wrapper = prefix / "libexec/apptainer/bin/mksquashfs"
    script = f'#!/bin/sh\nexec {shlex.quote(str(prefix / "bin/mksquashfs"))} "$@" -noD -noF\n'
    if not wrapper.exists() or wrapper.read_text() != script:
        with cache.writing(prefix.name):
            draft = wrapper.with_suffix(".new")
            draft.write_text(script)
            draft.chmod(0o755)
            draft.replace(wrapper)
