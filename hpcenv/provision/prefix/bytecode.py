"""Give a build its bytecode. Each package is compiled once for each Python, in the cache, and linked from there."""

import contextlib
import fnmatch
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
from hpcenv.provision.prefix.contents import InstalledPackage, site_packages
from hpcenv.spec.versions import at_least


def add_bytecode(prefix: Path, packages: list[InstalledPackage], context: InstallContext) -> None:
    """Link or compile the packages' bytecode. If Python fails, the check of imports reports that later."""
    sites = site_packages(prefix)
    python = sites[0].parent.name if sites else ""
    # Before 3.7, bytecode is tied to the time of its source.
    if not python or not at_least(python.removeprefix("python"), "3.7"):
        return
    # The packages, by the folder in the cache that has their bytecode.
    by_folder = {package_cache.entry(package, context) / python: package for package in packages}

    def compile_and_link(missing: list[Path]) -> None:
        if not missing:
            return
        sources = {cached: fnmatch.filter(by_folder[cached].files, f"lib/{python}/*.py") for cached in missing}
        with context.progress.task(f"compiling the bytecode of {len(missing)} packages, once for all builds"):
            _compile(prefix, sources, context)
        for cached in missing:
            _link_all(cached, prefix)

    # Compiling is done by other processes, so this one links meanwhile.
    known = [cached for cached in by_folder if (cached / "index.json").exists()]
    with ThreadPoolExecutor(1) as pool:
        incomplete = pool.submit(lambda: [cached for cached in known if not _link_all(cached, prefix)])
        compile_and_link([cached for cached in by_folder if cached not in known])
    compile_and_link(incomplete.result())


def _compile(prefix: Path, sources: dict[Path, list[str]], context: InstallContext) -> None:
    command = [f"{prefix}/bin/python", "-I", "-S", "-B", f"{folders.NODE_PROGRAMS}/compile_bytecode.py"]

    def run(batch: dict[str, list[str]]) -> None:
        result = context.run(command, cwd=prefix, stdin=json.dumps([*batch.items()]), variables=context.variables)
        if shortage := space.shortage_in(process.tail(result.stderr)):
            raise shortage

    with context.scratch(context.cache / "pulls") as scratch:
        outputs = {cached: tempfile.mkdtemp(dir=scratch) for cached in sources}
        batches: list[dict[str, list[str]]] = [{} for _ in range(min(context.cores, 8, len(sources)))]
        for cached in sorted(sources, key=lambda cached: -len(sources[cached])):
            smallest = min(batches, key=lambda batch: sum(map(len, batch.values())))
            smallest[outputs[cached]] = sources[cached]
        with ThreadPoolExecutor(len(batches)) as pool:
            list(pool.map(run, batches))
        for cached, output in outputs.items():
            if Path(output, "index.json").exists():
                cached.parent.mkdir(parents=True, exist_ok=True)
                shutil.copymode(cached.parent, output)
                delete_tree(cached)
                # Another install may have put it there first.
                with contextlib.suppress(OSError):
                    os.rename(output, cached)


def _link_all(cached: Path, prefix: Path) -> bool:
    """Link one package's bytecode into a prefix. Returns False if the cache does not have all of it."""
    try:
        index: list[str] = json.loads((cached / "index.json").read_bytes())
        for folder in {path.rpartition("/")[0] for path in index}:
            with contextlib.suppress(FileExistsError):
                os.mkdir(f"{prefix}/{folder}")
        for number, path in enumerate(index):
            _link(f"{cached}/{number}.pyc", f"{prefix}/{path}")
    except (FileNotFoundError, ValueError):
        return False
    return True


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        # Replaced, not overwritten: it may be a link into the cache too.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        _link(source, target)
    except OSError:
        shutil.copy(source, target)
