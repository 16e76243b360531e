"""Packages from Debian, installed on the system."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .process import run

POLICY = Path("/usr/sbin/policy-rc.d")
# Each has a unit of the same name.
SERVICES = ("docker-registry", "munge", "slurmctld", "slurmd", "slurmdbd")


def missing(packages: Sequence[str]) -> list[str]:
    listing = run("dpkg-query", "--show", "-f", "${Package} ${db:Status-Status}\n", *packages, check=False)
    return [package for package in packages if f"{package} installed" not in listing.splitlines()]


def install(packages: Sequence[str]) -> None:
    """Install those of `packages` that are missing. No service starts, now or at the next boot."""
    wanted = missing(packages)
    if not wanted:
        return
    print(f"lab: installing {' '.join(wanted)}", file=sys.stderr)
    # One broken source fails the whole update; if it is one that matters, the install says so.
    _as_root("apt-get", "update", check=False)
    with _services_held():
        _as_root("apt-get", "install", "--yes", "--no-install-recommends", "-oDPkg::Lock::Timeout=300", *wanted)
    if shutil.which("systemctl"):
        for service in set(SERVICES) & set(wanted):
            _as_root("systemctl", "disable", service, check=False)


@contextmanager
def _services_held() -> Iterator[None]:
    if POLICY.exists():  # The administrator's own policy stands.
        yield
        return
    _as_root("install", "--mode=755", "/dev/stdin", POLICY, stdin="#!/bin/sh\nexit 101\n")
    try:
        yield
    finally:
        _as_root("rm", POLICY)


def _as_root(*command: str | Path, stdin: str = "", check: bool = True) -> None:
    sudo = ["sudo"] if os.geteuid() else []
    run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", *command, stdin=stdin, check=check)
