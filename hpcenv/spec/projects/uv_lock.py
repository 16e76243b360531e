"""Read uv.lock: its project's dependencies, with every package limited to its locked version and hashes.

The lock covers all platforms at once, so the resolver must choose the packages for this one.
"""

import itertools
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from hpcenv.errors import InputError
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project
from hpcenv.spec.projects.pyproject import line_of, note_unused, requirement_line

Entry = dict[str, Any]
_LOCAL_SOURCES = {"editable", "virtual"}
_EXPORT = "run `uv export -o requirements.txt`, and give that file"


def read(project: Project, data: Entry, text: str) -> None:
    if data.get("version") != 1:
        raise InputError(f"{project.path} is not a uv.lock of version 1", fix=_EXPORT)
    path, entries = project.path, data["package"]
    project.needs_python = data.get("requires-python")
    roots = [entry for entry in entries if "." in map(entry["source"].get, _LOCAL_SOURCES)]
    if not roots:
        raise InputError(f"{path} does not list the project in its own folder", fix=_EXPORT)
    root = roots[0]
    project.title = root["name"]
    # A local folder's own metadata would name its dependencies, but not their sources or versions.
    pending: list[tuple[Entry, list[str]]] = [(root, [])]
    visited = {(root["name"],)}
    while pending:
        parent, extras = pending.pop()
        if "editable" in parent["source"]:
            add_line(project, f"-e '{parent['source']['editable']}'", line_of(path, text, parent["name"]), path.parent)
        dependencies = list(parent.get("dependencies", []))
        for extra in extras:
            dependencies += parent.get("optional-dependencies", {}).get(extra, [])
        for dependency, entry in itertools.product(dependencies, entries):
            if entry["name"] != dependency["name"] or dependency.get("version") not in (None, entry.get("version")):
                continue
            its_extras = dependency.get("extra", [])
            if not entry["source"].keys() & _LOCAL_SOURCES:
                line = _requirement(entry, its_extras, dependency.get("marker"))
                add_line(project, line, _where(entry, path, text), path.parent)
            elif (entry["name"], *its_extras) not in visited:
                visited.add((entry["name"], *its_extras))
                pending.append((entry, its_extras))
    overridden = {override["name"] for override in data.get("manifest", {}).get("overrides", [])}
    for entry in entries:
        if not entry["source"].keys() & _LOCAL_SOURCES:
            _pin(project, entry, _where(entry, path, text), override=entry["name"] in overridden)
    note_unused(project, *root.get("optional-dependencies", {}), *root.get("dev-dependencies", {}))


def _where(entry: Entry, path: Path, text: str) -> str:
    return line_of(path, text, f'{entry["name"]}"\nversion')


def _pin(project: Project, entry: Entry, where: str, *, override: bool) -> None:
    """Allow only the locked version, hashes and index of a package."""
    marker = " or ".join(f"({marker})" for marker in entry.get("resolution-markers", []))
    specs = project.overrides if override else project.constraints
    add_line(Project(project.path, pip=specs), _requirement(entry, [], marker), where, project.path.parent)
    files = [*entry.get("wheels", []), entry.get("sdist", {})]
    if hashes := [file["hash"].removeprefix("sha256:") for file in files if file.get("hash", "").startswith("sha256:")]:
        project.hashes[entry["name"]] = (*project.hashes.get(entry["name"], ()), *hashes)
    registry = entry["source"].get("registry")
    # PyPI itself is not added, so that the site's mirror is used.
    if registry and not re.fullmatch(r"https://pypi\.\w+/simple/?", registry):
        flag = "--extra-index-url" if "://" in registry else "--find-links"
        add_line(project, f"{flag} '{registry}'", where, project.path.parent)


def _requirement(entry: Entry, extras: list[str], marker: str | None) -> str:
    source = entry["source"]
    if "registry" in source:
        target = f"=={entry['version']}"
    elif "git" in source:
        url = urlsplit(source["git"])
        target = f" @ git+{url.scheme}://{url.netloc}{url.path}@{url.fragment}"
        target += "".join(f"#subdirectory={name}" for name in parse_qs(url.query).get("subdirectory", []))
    elif "url" in source:
        target = f" @ {source['url']}"
    else:
        target = f" @ file:{quote(source.get('path') or source['directory'])}"
    return requirement_line(entry["name"], extras, target, marker)
