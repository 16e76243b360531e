"""Probes of the interpreter itself."""

import os
import pkgutil
import site
import sys
from typing import Any, Dict, Iterator, List, Set

Facts = Dict[str, Any]


def identity() -> Facts:
    return {"python": sys.executable, "python_version": sys.version.split()[0], "base_prefix": sys.base_prefix}


def _modules(folders: List[str]) -> Set[str]:
    return {module[1] for module in pkgutil.iter_modules(folders)}


def leaks(options: Facts) -> Iterator[Facts]:
    """The modules that come from the home folder or PYTHONPATH, and which of the environment's own they hide."""
    sources = {os.path.abspath(entry): "PYTHONPATH" for entry in os.environ.get("PYTHONPATH", "").split(":") if entry}
    if site.ENABLE_USER_SITE:
        sources[site.getusersitepackages()] = "the user site folder"
    inside = os.path.realpath(sys.prefix) + os.sep
    # The first entry is this program's own folder.
    path = sys.path[1:]
    foreign = [entry for entry in path if entry in sources and not os.path.realpath(entry).startswith(inside)]
    found = []
    for entry in foreign:
        names = _modules([entry])
        later = _modules([other for other in path[path.index(entry) :] if other not in foreign])
        if names:
            found.append(
                {"path": entry, "by": sources[entry], "modules": sorted(names), "hides": sorted(names & later)}
            )
    yield {"leaks": found}
