"""Packages from conda-forge, with no conda executable."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from .tools import CACHE

DOWNLOADS = CACHE / "downloads"


def create(prefix: Path, specs: Sequence[str], *, runs_at: str | None = None) -> None:
    """Install `specs` into `prefix`, with paths written for `runs_at` if the files are to move there."""
    asyncio.run(_create(prefix, specs, runs_at))


async def _create(prefix: Path, specs: Sequence[str], runs_at: str | None) -> None:
    # Imported late, so that `install` is instant when it has nothing to do.
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=DOWNLOADS / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=DOWNLOADS / "conda",
        alternative_target_prefix=runs_at,
        execute_link_scripts=False,
        show_progress=False,
    )
