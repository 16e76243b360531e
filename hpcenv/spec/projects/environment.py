"""conda's environment.yml."""

import platform
import re
from typing import Any

from hpcenv.errors import InputError
from hpcenv.spec.conda_spec import is_conda_spec
from hpcenv.spec.document import Document, Location
from hpcenv.spec.model import Line, Model, VariableName
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project

_SYSTEMS = {"win", "win32", "win64", "osx", "unix", "linux", "linux64", "arm64", "aarch64", "x86", "x86_64", "ppc64le"}


class EnvironmentFile(Model):
    name: Line | None = None
    prefix: str | None = None
    channels: tuple[Line, ...] = ()
    dependencies: tuple[Any, ...]
    variables: dict[VariableName, Line] = {}
    # conda-lock's keys.
    platforms: tuple[Line, ...] = ()
    category: Line | None = None


def add_conda(project: Project, spec: str, where: str) -> None:
    spec = spec.replace("\xa0", " ").strip()
    if not is_conda_spec(spec):
        signs = spec.startswith("-") or any(sign in spec for sign in ("://", "[", "@", ";"))
        for_pip = signs and not spec.endswith((".conda", ".tar.bz2"))
        raise InputError(
            f"{where}: {spec!r} is not a conda package",
            fix="move it under `pip:`, indented further than that" if for_pip else "write it as `numpy=1.19`",
        )
    # The platform is the target's to choose.
    project.conda.append(spec := re.sub(r"/(linux-\w+|noarch)::", "::", spec))
    project.seen(spec, where)


def read(project: Project, document: Document, text: str) -> None:
    file, lines = document.validate(EnvironmentFile), text.split("\n")
    project.title, project.variables = file.name, dict(file.variables)
    project.channels = [channel for channel in file.channels if channel != "nodefaults"]
    if file.prefix:
        project.note(document.where(("prefix",)), "left out `prefix:`, since hpcenv chooses where a build goes")
        project.made_on = "Windows" if "\\" in file.prefix else "macOS" if file.prefix.startswith("/Users/") else None

    def for_linux(location: Location, entry: object, selector: str | None = None) -> bool:
        comment = re.search(r"#\s*\[(.*)\]\s*$", lines[document.lines.get(location, 1) - 1])
        if _selects_linux(selector or (comment[1] if comment else "")):
            return True
        project.note(document.where(location), f"left out {entry}, which is marked as not for Linux")
        return False

    sections = 0
    for index, entry in enumerate(file.dependencies):
        location: Location = ("dependencies", index)
        key, value = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else ("", None)
        if isinstance(entry, str):
            if for_linux(location, entry):
                add_conda(project, entry, document.where(location))
        elif key == "pip" and isinstance(value, list):
            sections += 1
            for position, line in enumerate(value if for_linux(location, "this section") else ()):
                here = (*location, "pip", position)
                if not isinstance(line, str):
                    raise document.error(here, "expected a PyPI package", fix="write it as `- tensorflow==2.0`")
                if for_linux(here, line):
                    add_line(project, line, document.where(here), document.path.parent)
        elif (selector := re.fullmatch(r"sel\((.*)\)", key)) and isinstance(value, str):
            if for_linux(location, value, selector[1]):
                add_conda(project, value, document.where(location))
        elif entry != {}:
            raise document.error(
                location, "expected a conda package, or `pip:` with a list", fix="write a package as `- numpy=1.19`"
            )
    if sections > 1:
        project.note(str(document.path), f"joined the {sections} `pip:` sections, which are solved together")


def _selects_linux(selector: str) -> bool:
    """For such as `win`, `not win` and `linux or osx`. A comment that is no such selector selects everything."""
    terms = [[factor.split() for factor in term.split(" and ")] for term in selector.split(" or ")]
    if not all(one and one[-1] in _SYSTEMS and one[:-1] in ([], ["not"]) for term in terms for one in term):
        return True
    here = ("linux", "unix", platform.machine(), *(["linux64", "x86"] if platform.machine() == "x86_64" else []))
    return any(all((one[-1] in here) != (one[0] == "not") for one in term) for term in terms)
