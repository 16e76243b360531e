"""Find the shared libraries that a folder's binaries need, and prove that it holds all but glibc's."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcenv.node.elf import MAGIC, Dynamic, Elf
from hpcenv.spec.versions import numbers

GLIBC_LIBRARIES = {
    "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2",
    "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1", "ld64.so.2",
}  # fmt: skip


@dataclass(frozen=True)
class Binary:
    path: Path
    dynamic: Dynamic
    needed_versions: dict[str, list[str]]
    defined_versions: set[str]

    def folders(self, entries: list[str]) -> list[Path]:
        """The entries of a search path that move with the file."""
        relative = [entry for entry in entries if entry.startswith("$ORIGIN")]
        return [Path(os.path.normpath(entry.replace("$ORIGIN", str(self.path.parent)))) for entry in relative]


@dataclass(frozen=True)
class Link:
    binary: Binary
    library: str
    provider: Binary | None
    """None if the loader would look for the library on the system."""


def read_binaries(tree: Path) -> dict[Path, Binary]:
    binaries = {}
    for path in filter(Path.is_file, sorted(tree.rglob("*"))):
        with path.open("rb") as stream:
            if stream.read(len(MAGIC)) == MAGIC:
                elf = Elf(stream)
                binaries[path] = Binary(path, elf.dynamic(), elf.needed_versions(), elf.defined_versions())
    return binaries


def links_in(tree: Path) -> Iterator[Link]:
    """Follow the loader from each program and extension module, as if no other had been loaded."""
    binaries = read_binaries(tree)
    needed = {library for binary in binaries.values() for library in binary.dynamic.needed}
    python = binaries.get(tree / "bin/python3")
    from_python = python.folders(python.dynamic.rpath) if python else []
    for first in binaries.values():
        if first.path.name in needed:
            continue
        loaded: dict[str, Binary | None] = {}
        waiting = [(first, from_python if ".so" in first.path.name else [])]
        while waiting:
            binary, inherited = waiting.pop(0)
            # An RPATH also serves all that a file loads. A RUNPATH does not, and it turns RPATHs off.
            rpath = binary.folders(binary.dynamic.rpath) + inherited
            folders = binary.folders(binary.dynamic.runpath) if binary.dynamic.runpath else rpath
            for library in binary.dynamic.needed:
                if library not in loaded:
                    paths = [folder / library for folder in folders if folder / library in binaries]
                    loaded[library] = binaries[paths[0]] if paths else None
                    waiting += [(binaries[path], rpath) for path in paths[:1]]
                yield Link(binary, library, loaded[library])


def copy_needed(tree: Path, source: Path) -> None:
    """Copy from `source` into `tree/lib` the libraries that the binaries lack, and those that these need."""
    while True:
        lacking = {link.library for link in links_in(tree) if link.provider is None}
        names = [name for name in lacking if (source / name).exists() and not (tree / "lib" / name).exists()]
        if not names:
            return
        for name in names:
            shutil.copy(source / name, tree / "lib" / name)


def problems_in(tree: Path, glibc: str) -> list[str]:
    """Every reason why a binary would not load on a machine that has that glibc and no other library."""
    problems = set()
    for link in links_in(tree):
        name = link.binary.path.relative_to(tree)
        versions = link.binary.needed_versions.get(link.library, [])
        if link.library in GLIBC_LIBRARIES:
            lacking = [version for version in versions if not _is_in_glibc(version, glibc)]
            problems |= {f"{name} needs {version}, which glibc {glibc} lacks" for version in lacking}
        elif link.provider:
            lacking = [version for version in versions if version not in link.provider.defined_versions]
            problems |= {f"{name} needs {version}, which the included {link.library} lacks" for version in lacking}
        else:
            problems.add(f"{name} needs {link.library}, and would not find it in the installer")
    return sorted(problems)


def _is_in_glibc(symbol_version: str, glibc: str) -> bool:
    """Names with no number, such as GLIBC_ABI_DT_RELR, are recent or private."""
    number = symbol_version.removeprefix("GLIBC_")
    return number[:1].isdigit() and numbers(number) <= numbers(glibc)
