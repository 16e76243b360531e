"""pyproject.toml, with uv's sources and indexes."""

import re
import tomllib
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpcenv.errors import InputError
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.model import day
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        what = re.sub(r" \(at .*", "", str(error))
        raise InputError(f"{path}:{line[1] if line else 1}: not valid TOML: {what}", fix="correct that line") from None


def line_of(path: Path, text: str, part: str) -> str:
    """FILE:LINE of the first string that starts so. tomllib keeps no positions."""
    found = re.search(f"[\"']{re.escape(part)}", text)
    return f"{path}:{text.count(chr(10), 0, found.start() if found else 0) + 1}"


def read(project: Project, text: str) -> None:
    try:
        _read(project, parse_toml(project.path, text), text)
    except (AttributeError, TypeError, KeyError, ValueError) as error:
        raise InputError(
            f"{project.path} is not laid out as a pyproject.toml: {error}",
            fix='list the packages under [project], as dependencies = ["numpy"]',
        ) from None


def _read(project: Project, data: dict[str, Any], text: str) -> None:
    path, about, tools = project.path, data.get("project", {}), data.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    is_package = uv.get("package", "build-system" in data) and poetry.get("package-mode", True)
    if "dependencies" not in about and (poetry.get("dependencies") or not is_package):
        fix = "run `poetry export -o requirements.txt`, and give that file" if poetry else "list them under [project]"
        raise InputError(f"{path} has no `dependencies` under [project]", fix=fix)
    for key, kind in (("dependencies", list), ("name", str), ("requires-python", str)):
        if not isinstance(about.get(key, kind()), kind):
            raise TypeError(f"{key} is not {'a list' if kind is list else 'in quotes'}")
    project.title, project.needs_python = about.get("name"), about.get("requires-python")
    places = [
        ("--index-url" if one.get("default") else "--extra-index-url", one["url"])
        for one in uv.get("index", [])
        if not one.get("explicit")
    ]
    for key in ("index-url", "extra-index-url", "find-links"):
        places += [(f"--{key}", one) for one in ([uv[key]] if isinstance(uv.get(key), str) else uv.get(key, []))]
    for flag, place in places:
        add_line(project, f"{flag} '{place}'", line_of(path, text, place), path.parent)
    project.as_of = day(str(uv["exclude-newer"])[:10]) if "exclude-newer" in uv else None
    sources = {canonicalize_name(name): source for name, source in uv.get("sources", {}).items()}
    indexes = {one.get("name"): one["url"] for one in uv.get("index", [])}
    for line in about.get("dependencies", []):
        where, name = line_of(path, text, line), canonicalize_name(spec_name(line))
        source = _for_linux(sources.get(name, []))
        add_line(project, _with_source(line, source, where), where, path.parent)
        if source and "index" in source and _holds(line.partition(";")[2]):
            only = project.indexes.only | {name: indexes[source["index"]]}
            project.indexes = project.indexes.model_copy(update={"only": only})
    for key, kept in (("constraint-dependencies", project.constraints), ("override-dependencies", project.overrides)):
        other = Project(path)
        for line in uv.get(key, []):
            add_line(other, line, line_of(path, text, line), path.parent)
        kept.extend(other.pip)
    if is_package:
        add_line(project, "-e .", f"{path}:1", path.parent)
        project.note(str(path), "installing the project itself as editable, so that changes to its code take effect")
    if others := [*about.get("optional-dependencies", {}), *data.get("dependency-groups", {})]:
        project.note(str(path), f"left out the extras and groups {', '.join(others)}; `hpcenv add` adds packages")
    if path.with_name("uv.lock").is_file():
        project.note(str(path), f"not using {path.with_name('uv.lock')}: give that file for its exact versions")


def _holds(marker: str) -> bool:
    return not marker.strip() or Marker(marker).evaluate()


def _for_linux(sources: Any) -> dict[str, Any] | None:
    """Of a package's sources, the one that applies on this machine, with no extra or group."""
    listed = sources if isinstance(sources, list) else [sources]
    return next((one for one in listed if not one.keys() & {"extra", "group"} and _holds(one.get("marker", ""))), None)


def _with_source(line: str, source: dict[str, Any] | None, where: str) -> str:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return line
    if source is None or "index" in source:
        return line
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if source.get("editable") and "path" in source:
        return f"-e '{source['path']}{extras}'"
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{source['git'].removeprefix('git+')}{f'@{revision}' if revision else ''}"
    elif not (url := source.get("url") or source.get("path", "").replace(" ", "%20")):
        raise InputError(f"{where}: {requirement.name} is a member of a uv workspace", fix="give uv.lock instead")
    url = f"file:{url}" if "path" in source else url
    url += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{requirement.name}{extras} @ {url}{f' ; {requirement.marker}' if requirement.marker else ''}"
