"""Disk space: checked before a long download, and recognised when it runs out."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from hpcenv.errors import DISK_FULL_FIX, HpcenvError


@dataclass(frozen=True)
class Need:
    folder: Path
    size: int
    purpose: str
    setting: str
    """The variable or profile key that chooses this folder."""
    inodes: int = 0


def require(needs: Iterable[Need]) -> None:
    """Fail unless every file system can hold all that is to go on it. Quotas cannot be seen from here."""
    by_device: dict[int, list[Need]] = {}
    for need in needs:
        by_device.setdefault(need.folder.stat().st_dev, []).append(need)
    for group in by_device.values():
        needed, free = sum(need.size for need in group), shutil.disk_usage(group[0].folder).free
        inodes, stats = sum(need.inodes for need in group), os.statvfs(group[0].folder)
        uses = " and ".join(f"{need.purpose} in {need.folder.parent}" for need in group)
        move = f"set {' or '.join(need.setting for need in group)} to a folder on a larger file system"
        if needed > free:
            message = f"about {decimal(needed)} is needed for {uses}, and {decimal(free)} is free"
            raise HpcenvError(message, fix=f"free some space, for example with `hpcenv clean`, or {move}")
        # A file system that makes inodes as it needs them reports none at all.
        if stats.f_files and inodes > stats.f_favail:
            message = f"about {inodes:,} inodes are needed for {uses}, and {stats.f_favail:,} are free"
            raise HpcenvError(message, fix=f"add --pack to use only a few files; run `hpcenv clean`; or {move}")


def shortage_in(output: str) -> HpcenvError | None:
    """The error to raise if another program's output shows a full disk."""
    if match := re.search(r".*(no space left on device|quota exceeded).*", output, re.IGNORECASE):
        return HpcenvError(f"a disk or quota is full: {match[0].strip()[-300:]}", fix=DISK_FULL_FIX)
    return None


def folder_size(folder: Path) -> int:
    """The bytes in all the files of a folder, which another program may still be changing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
