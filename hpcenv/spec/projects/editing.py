"""Add, replace and remove packages in a project's file, and keep the rest of it as the user wrote it."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
import yaml
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpcenv.errors import InputError
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.markers import MarkerTarget
from hpcenv.spec.packages import Manager, repository_and_revision

_NAMED = re.compile(r"(?:[\w./:-]+::)?[A-Za-z0-9][\w.-]*\s*($|[\[<>=!~;@ ])")


@dataclass(frozen=True)
class Edit:
    name: str
    """Empty for a path or URL whose package is not known."""
    line: str | None
    """None to remove it."""
    manager: Manager = "pip"
    """Where it goes if the file does not have it yet."""
    is_new: bool = False
    """The environment does not ask for it, though an extra or a group that it leaves out may."""
    python: str | None = None
    """The environment's. A line whose marker is false for it stays as it is."""

    place: str | None = None
    """Where the package comes from, for a line with no name: a repository, or a path as seen from the file."""

    def changes(self, line: str) -> bool:
        if self.place and not name_in(line):
            return _place_in(line) == self.place
        if not self.name or name_in(line) != self.name:
            return False
        return self.line is None or MarkerTarget(python=self.python).satisfies(_marker(line))

    def in_place_of(self, old: str) -> str:
        """The new line, with the old one's extras and marker unless it has its own."""
        line = self.line or ""
        extras = re.match(r"\s*[\w.-]+\s*(\[[^\]]*\])", old)
        if extras and name_in(line) and "[" not in line:
            line = re.sub(r"^[\w.-]+", lambda name: name[0] + extras[1], line)
        return f"{line} ; {_marker(old)}" if _marker(old) and name_in(line) and ";" not in line else line


def _place_in(line: str) -> str:
    url = re.sub(r"^(-e|--editable)[ =]*", "", line.partition(";")[0].strip())
    if url.startswith("git+"):
        return repository_and_revision(url)[0]
    return os.path.normpath(re.sub(r"^file:(//)?|\[.*\]$|#.*", "", url))


def _marker(line: str) -> str:
    marker = re.split(r"\s--hash|\\\n", line.partition(";")[2])[0].strip()
    with contextlib.suppress(InvalidMarker):
        return marker if Marker(marker) else ""
    return ""


def name_in(line: str) -> str:
    return canonicalize_name(spec_name(line)) if _NAMED.match(line.strip()) else ""


def edited(path: Path, text: str, edit: Edit) -> str:
    if (
        path.name in ("setup.py", "setup.cfg")
        or path.name.startswith("pylock.")
        or "lock" in re.split(r"[.-]", path.name)
    ):
        fix = "edit it yourself; `hpcenv run .` then updates the environment"
        raise InputError(f"hpcenv cannot change {path.name}", fix=fix)
    if path.suffix == ".toml":
        return _edit_toml(path, text, edit)
    if path.suffix in (".yml", ".yaml"):
        return _edit_yaml(path, text, edit)
    _require_pip(path, edit)
    return _edit_requirements(text, edit)


def _require_pip(path: Path, edit: Edit) -> None:
    if edit.line and edit.manager == "conda":
        raise InputError(f"{path.name} cannot list a conda package", fix="leave out --conda, or use an environment.yml")


def _with_line(text: str, line: str) -> str:
    return text + ("\n" if text and not text.endswith("\n") else "") + line + "\n"


def _edit_requirements(text: str, edit: Edit) -> str:
    statements = re.findall(r"(?:.*\\\n)*.*\n?", text)
    result, is_there = [], False
    for statement in statements:
        requirement, comment = re.fullmatch(r"(?s)(.*?)((?:(?:^|[ \t]+)#.*?)?\s*)", statement).groups()  # type: ignore[union-attr]
        if not edit.changes(requirement) and requirement != edit.line:
            result.append(statement)
        elif edit.line and (not is_there or _marker(requirement)):
            result.append(edit.in_place_of(requirement) + comment)
            is_there = True
    joined = "".join(result)
    return _with_line(joined, edit.line) if edit.line and not is_there else joined


def _edit_toml(path: Path, text: str, edit: Edit) -> str:
    document: Any = tomlkit.parse(text)
    tools = document.get("tool", {})
    pixi = document if path.name == "pixi.toml" else tools.get("pixi")
    poetry = tools.get("poetry", {})
    project = {} if path.name == "pixi.toml" else document.get("project", {})
    lists = [project.get("dependencies", []), *project.get("optional-dependencies", {}).values()]
    lists += [*document.get("dependency-groups", {}).values(), tools.get("uv", {}).get("dev-dependencies", [])]
    tables: list[tuple[Any, Manager]] = [(poetry.get("dependencies", {}), "pip")]
    tables += [(group.get("dependencies", {}), "pip") for group in poetry.get("group", {}).values()]
    for feature in [pixi, *pixi.get("feature", {}).values()] if pixi else []:
        targets = [table for key, table in feature.get("target", {}).items() if key.startswith(("linux", "unix"))]
        for part in (feature, *targets):
            tables += [(part.get("dependencies", {}), "conda"), (part.get("pypi-dependencies", {}), "pip")]
    if edit.line is None:
        tables.append((tools.get("uv", {}).get("sources", {}), "pip"))
        for names in poetry.get("extras", {}).values():
            _edit_list(names, edit)
    if edit.is_new:
        lists, tables = [], []
    in_lists = [_edit_list(items, edit) for items in lists]
    in_tables = [_edit_table(table, edit, manager) for table, manager in tables]
    if edit.line and not any([*in_lists, *in_tables]):
        if pixi is not None and (edit.manager == "conda" or not project):
            key = "dependencies" if edit.manager == "conda" else "pypi-dependencies"
            pixi.setdefault(key, tomlkit.table())[edit.name] = _table_value(edit.line, edit.manager)
        elif "dependencies" in poetry and "dependencies" not in project:
            _require_pip(path, edit)
            _add_to_poetry(poetry["dependencies"], edit.name, edit.line)
        else:
            _append_dependency(path, document, edit)
    return str(tomlkit.dumps(document))


def _add_to_poetry(table: Any, name: str, line: str) -> None:
    """One that is there as optional becomes required, and keeps its version unless the line has another."""
    key = next((key for key in table if canonicalize_name(key) == name), name)
    value = _table_value(line, "pip")
    if isinstance(table.get(key), dict):
        table[key].pop("optional", None)
        fields = {"version": value} if isinstance(value, str) else value
        table[key].update({field: one for field, one in fields.items() if one != "*"})
    else:
        table[key] = value


def _append_dependency(path: Path, document: Any, edit: Edit) -> None:
    _require_pip(path, edit)
    project = document.get("project")
    if project is None or "dependencies" in project.get("dynamic", []):
        raise InputError(f"{path.name} does not list its dependencies itself", fix="edit the file that does")
    line = edit.line or ""
    if not name_in(line):
        if not edit.name:
            raise InputError(f"{path.name} needs the name of {line}", fix=f"give it as 'NAME @ {line}'")
        source = tomlkit.inline_table()
        source.update({"path": line.removeprefix("-e "), **({"editable": True} if line.startswith("-e ") else {})})
        uv = document.setdefault("tool", tomlkit.table(True)).setdefault("uv", tomlkit.table(True))
        uv.setdefault("sources", tomlkit.table())[edit.name] = source
        line = edit.name
    project.setdefault("dependencies", tomlkit.array()).append(line)


def _edit_list(items: Any, edit: Edit) -> bool:
    indexes = [index for index, item in enumerate(items) if isinstance(item, str) and edit.changes(item)]
    for index in reversed(indexes):
        if edit.line is None:
            del items[index]
        elif name_in(edit.line):
            items[index] = edit.in_place_of(items[index])
    return bool(indexes)


def _edit_table(table: Any, edit: Edit, manager: Manager) -> bool:
    key = next((key for key in table if canonicalize_name(key) == edit.name), None)
    if key is None:
        return False
    if edit.line is None:
        del table[key]
    elif isinstance(value := _table_value(edit.line, manager), str) and isinstance(table[key], dict):
        table[key]["version"] = value
    else:
        table[key] = value
    return True


def _table_value(line: str, manager: Manager) -> Any:
    """A requirement as Poetry and pixi write it, after its name."""
    if manager == "conda":
        versions = CondaSpec.parse(line).constraint.strip()
        return re.sub(r"^=([\d.]+)$", r"\1.*", versions) or "*"
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url or requirement.marker:
        raise InputError(f"hpcenv cannot write {line!r} in this file's own form", fix="edit the file yourself")
    if not requirement.extras:
        return str(requirement.specifier) or "*"
    value = tomlkit.inline_table()
    value.update({"version": str(requirement.specifier) or "*", "extras": sorted(requirement.extras)})
    return value


def _edit_yaml(path: Path, text: str, edit: Edit) -> str:
    """Change only the characters of one item, since no YAML library writes a file back as it was."""
    root = _sections(text)
    conda: Any = root.get("dependencies") or root.get("conda")
    sections = [item for item in conda.value if isinstance(item, yaml.MappingNode)] if conda else []
    pips = [value for section in sections for key, value in section.value if key.value == "pip"]
    pips += [root["pip"]] if "pip" in root else []
    for items in filter(None, [conda, *pips]):
        for item in items.value:
            if isinstance(item, yaml.ScalarNode) and edit.changes(item.value):
                if edit.line is None:
                    is_only_one = len(items.value) == 1 and items is not conda and "pip" not in root
                    section = next((one for one in sections if one.value[0][1] is items), None)
                    return _without(text, conda, section) if is_only_one and section else _without(text, items, item)
                line = edit.line
                if items is not conda:
                    line = re.sub(r"^([\w.,\[\]-]+)=(?=\d)", r"\1==", edit.in_place_of(item.value))
                return text[: item.start_mark.index] + _scalar(line, items) + text[item.end_mark.index :]
    if edit.line is None:
        return text
    if edit.manager == "conda" and conda:
        return _with_item(text, conda, _scalar(edit.line, conda))
    if edit.manager == "pip" and pips:
        return _with_item(text, pips[-1], _scalar(edit.line, pips[-1]))
    if "dependencies" not in root:
        return _with_line(text, f"{edit.manager}:\n  - {_scalar(edit.line, None)}")
    has_pip = any(isinstance(item, yaml.ScalarNode) and name_in(item.value) == "pip" for item in conda.value)
    # conda itself needs pip among the packages, for a pip: section.
    text = text if has_pip else _edit_yaml(path, text, Edit("pip", "pip", "conda"))
    conda = _sections(text)["dependencies"]
    indent = " " * (conda.start_mark.column + 4)
    line = _scalar(edit.line, conda)
    return _with_item(text, conda, f"{{pip: [{line}]}}" if conda.flow_style else f"pip:\n{indent}- {line}", last=True)


def _sections(text: str) -> dict[str, Any]:
    root: Any = yaml.compose(text)
    return {key.value: value for key, value in root.value}


def _scalar(line: str, items: Any) -> str:
    is_plain = re.fullmatch(r"[\w./][\w./<>=!~*+-]*" if items and items.flow_style else r"[\w./-][^#:'\"]*", line)
    return line if is_plain else "'" + line.replace("'", "''") + "'"


def _end_of(node: Any) -> int:
    """Where a node's last character is. The end of a block takes in the comments after it."""
    while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _line_end(text: str, index: int) -> int:
    return text.find("\n", index) + 1 or len(text)


def _with_item(text: str, items: Any, item: str, *, last: bool = False) -> str:
    """Add an item after the list's last package."""
    plain = [one for one in items.value if last or isinstance(one, yaml.ScalarNode)] or items.value
    if items.flow_style:
        index = _end_of(plain[-1]) if plain else items.start_mark.index + 1
        return f"{text[:index]}{', ' * bool(plain)}{item}{text[index:]}"
    index = _line_end(text, _end_of(plain[-1]))
    dash = text.rfind("-", 0, items.value[0].start_mark.index)
    start = text[text.rfind("\n", 0, dash) + 1 : items.value[0].start_mark.index]
    return _with_line(text[:index], start + item) + text[index:]


def _without(text: str, items: Any, item: Any) -> str:
    start, end = item.start_mark.index, _end_of(item)
    if items.flow_style:
        if comma := re.match(r"\s*,[ \t]*", text[end:]):
            return text[:start] + text[end + comma.end() :]
        return re.sub(r",\s*$", "", text[:start]) + text[end:]
    before, after = text[: text.rfind("\n", 0, start) + 1], text[_line_end(text, end) :]
    return before + after if len(items.value) > 1 else re.sub(r":([^:]*)$", r": []\1", before) + after
