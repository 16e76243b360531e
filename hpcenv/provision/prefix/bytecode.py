"""Give a build its bytecode. Each package is compiled once for each Python, in the cache, and linked from there."""

import contextlib
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcenv import folders, process
from hpcenv.files import delete_tree
from hpcenv.provision import space
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import package_cache
from hpcenv.provision.prefix.contents import InstalledPackage
from hpcenv.provision.prefix.distributions import site_packages
from hpcenv.spec.versions import at_least


def add(prefix: Path, packages: list[InstalledPackage], context: InstallContext) -> None:
    """Bytecode only saves time, so a Python that cannot compile is left for the proof to judge."""
    library = next((site.parent.name for site in site_packages(prefix)), "")
    # Before 3.7, bytecode is tied to the time of its source.
    if not library or not at_least(library.removeprefix("python"), "3.7"):
        return
    places = [package_cache.entry(package, context) / library for package in packages]
    lacking = [(one, place) for one, place in zip(packages, places, strict=True) if not _link(place, prefix)]
    if lacking:
        with context.progress.task(f"compiling the bytecode of {len(lacking)} packages, once for all builds"):
            _compile(prefix, lacking, f"lib/{library}/", context)
        for _, place in lacking:
            _link(place, prefix)


def _compile(prefix: Path, lacking: list[tuple[InstalledPackage, Path]], library: str, context: InstallContext) -> None:
    with context.scratch(context.cache / "pulls") as scratch:
        jobs = [
            (
                tempfile.mkdtemp(dir=scratch),
                [path for path in one.files if path.startswith(library) and path[-3:] == ".py"],
            )
            for one, _ in lacking
        ]
        shares: list[list[tuple[str, list[str]]]] = [[] for _ in range(min(context.cores, 8))]
        for job in sorted(jobs, key=lambda job: -len(job[1])):
            min(shares, key=lambda share: sum(len(sources) for _, sources in share)).append(job)
        command = [f"{prefix}/bin/python", "-I", "-S", "-B", f"{folders.NODE_PROGRAMS}/compile_bytecode.py"]
        with ThreadPoolExecutor(len(shares)) as pool:
            runs = pool.map(
                lambda share: context.run(command, cwd=prefix, stdin=json.dumps(share), variables=context.variables),
                shares,
            )
            for done in runs:
                if shortage := space.shortage_in(process.tail(done.stderr)):
                    raise shortage
        for (draft, _), (_, place) in zip(jobs, lacking, strict=True):
            if Path(draft, "index.json").exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copymode(place.parent, draft)
                delete_tree(place)
                # Another install may have got there first.
                with contextlib.suppress(OSError):
                    os.rename(draft, place)


def _link(place: Path, prefix: Path) -> bool:
    """False if the cache does not have all of it."""
    try:
        index: list[str] = json.loads((place / "index.json").read_bytes())
        for folder in {path.rpartition("/")[0] for path in index}:
            with contextlib.suppress(FileExistsError):
                os.mkdir(f"{prefix}/{folder}")
        for number, path in enumerate(index):
            _put(f"{place}/{number}.pyc", f"{prefix}/{path}")
    except (FileNotFoundError, ValueError):
        return False
    return True


def _put(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        # Never written through: it may be a link into the cache too.
        os.unlink(target)
        _put(source, target)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.copy(source, target)
