"""pip's requirements.txt, whose lines also fill the `pip:` sections of other files."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpcenv import folders
from hpcenv.errors import InputError, suggest
from hpcenv.redact import without_credentials
from hpcenv.spec.document import MAX_BYTES
from hpcenv.spec.projects.project import Project
from hpcenv.spec.text import read_text

MAX_FILES = 100
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_WITH_VALUE = (*_SHORT.values(), "--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--use-feature")
# hpcenv always makes a new environment and checks every hash that it is given.
_IDLE = ("--prefer-binary", "--require-hashes", "--upgrade", "-U", "--no-cache-dir", "--user", "--use-feature")
_ALONE = ("--pre", "--no-deps", "--no-index", *_IDLE)
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
# What `pip freeze` writes for a package that conda installed: the folder where conda's builders made it.
_CONDA_BUILD = re.compile(r"file:///([A-Za-z]:/|.*(/work(/dist/.*)?$|croot|feedstock_root|conda-bld|/tmp/build/))")


def read(project: Project, path: Path, text: str, *, chain: tuple[Path, ...] = (), limits: bool = False) -> None:
    """With `limits`, the file holds constraints: versions for packages that something else may ask for."""
    for number, line in _logical_lines(text):
        add_line(project, line, f"{path}:{number}", path.parent, chain=(*chain, path.resolve()), limits=limits)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    begun, first = "", 0
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        first = first if begun else number
        begun += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if begun.endswith("\\"):
            begun = begun[:-1] + " "
        elif begun:
            yield first, begun
            begun = ""


def add_line(
    project: Project, line: str, where: str, folder: Path, *, chain: tuple[Path, ...] = (), limits: bool = False
) -> None:
    line = re.sub(r"[\t\xa0]", " ", line).replace("\ufeff", "").strip()
    if not line.isprintable():
        raise InputError(f"{where}: the line holds a control character", fix="type it again")
    wanted, options = re.fullmatch(r"(.*?)((?:^|\s+)--?[A-Za-z].*)?", line).groups("")  # type: ignore[union-attr]
    hashes = []
    for flag, value in _options(options, where):
        if flag == "--hash":
            algorithm, _, digest = value.partition(":")
            if algorithm != "sha256":
                raise InputError(f"{where}: hpcenv checks only sha256 hashes", fix="give --hash=sha256:...")
            hashes.append(digest.lower())
        elif flag in ("--requirement", "--constraint"):
            path = _included(value, where, folder, chain)
            text = read_text(path, max_bytes=MAX_BYTES)
            read(project, path, text, chain=chain, limits=limits or flag == "--constraint")
        elif flag == "--editable":
            _add_place(project, value, where, folder, editable=True)
        elif flag == "--no-deps" and wanted:
            raise InputError(f"{where}: --no-deps cannot apply to one package", fix="put it on a line of its own")
        else:
            _set_option(project, flag, value, where, folder)
    if wanted and (name := _add_package(project, wanted, where, folder, limits=limits)) and hashes:
        project.hashes[name] = (*project.hashes.get(name, ()), *hashes)


def _options(text: str, where: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(text.replace("\\", "/"))
    except ValueError:
        raise InputError(f"{where}: a quotation mark is not closed", fix="correct that line") from None
    while words:
        word = words.pop(0)
        flag, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        flag = _SHORT.get(flag, flag)
        if flag in (*_WITH_VALUE, "--hash"):
            if not (value or words):
                raise InputError(f"{where}: {word} needs a value", fix="put it on the same line")
            yield flag, value or words.pop(0)
        elif flag in _ALONE:
            yield flag, ""
        else:
            for_builds = flag in ("--no-build-isolation", "--global-option", "--install-option", "--config-settings")
            fix = "build that package under `build:` in a recipe" if for_builds else "delete it"
            fix = fix if for_builds else suggest(flag, (*_WITH_VALUE, *_ALONE), otherwise=fix)
            raise InputError(f"{where}: hpcenv cannot honour {without_credentials(word)!r}", fix=fix)


def _set_option(project: Project, flag: str, value: str, where: str, folder: Path) -> None:
    if flag.endswith(("index-url", "find-links")) and "://" not in value and not value.startswith("$"):
        value = _existing(value, where, folder).as_uri()
    if flag == "--index-url":
        project.indexes = project.indexes.model_copy(update={"default": value})
    elif flag == "--no-index":
        project.indexes = project.indexes.model_copy(update={"no_index": True})
    elif kind := {"--extra-index-url": "extra", "--find-links": "find_links", "--trusted-host": "trusted_hosts"}.get(
        flag
    ):
        project.add_index(kind, value)
    elif flag in _IDLE:
        project.note(where, f"left out {flag}, which changes nothing here")
    else:
        project.pip_flags.append(f"{flag}={value}" if value else flag)


def _included(value: str, where: str, folder: Path, chain: tuple[Path, ...]) -> Path:
    if re.match(r"https?://", value):
        raise InputError(f"{where}: hpcenv does not fetch requirement files", fix="download it, and give its path")
    path = folder / os.path.expandvars(re.sub(r"^file:(//)?", "", value))
    if not path.is_file():
        raise InputError(f"{where}: there is no file {path}", fix="put it beside this file, or correct its path")
    if path.resolve() in chain or len(chain) > MAX_FILES:
        raise InputError(f"{where}: {path} includes itself", fix="delete that line")
    return path


def _existing(place: str, where: str, folder: Path) -> Path:
    place = unquote(re.sub(r"^file:(//)?", "", place)) if place.startswith("file:") else place
    path = folders.expand(folder / os.path.expanduser(place.replace("\\", "/")))
    if not path.exists():
        raise InputError(
            f"{where}: there is no {place if re.match('/?[A-Za-z]:', place) else path} on this machine",
            fix="copy it here and correct the path, or give the package's name and version",
        )
    return path


def _add_package(project: Project, text: str, where: str, folder: Path, *, limits: bool) -> str | None:
    named_url = re.match(r"[\w.\[\], -]+@", text) and not text.startswith("git@")
    if not named_url and (re.match(r"[\w+]+:|[./~]|git@|[\w.-]+[/\\]", text) or text.endswith(_ARCHIVES)):
        _add_place(project, text, where, folder, editable=False)
        return None
    if re.fullmatch(r"[\w.\[\],-]+ *= *\d[\w.*+]*", text):
        project.note(where, f"read {text} as {(text := text.replace('=', '=='))}")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(
            f"{where}: {without_credentials(text)!r} is not a PyPI requirement",
            fix="write one package on each line, such as `tensorflow==2.0`; start a comment with #",
        ) from None
    if canonicalize_name(requirement.name) == "pkg-resources":
        project.note(where, "left out pkg-resources, which is an artefact of Debian's venvs")
        return None
    if requirement.name.lower() == "python" and not limits:
        project.note(where, "taking this as the version of Python itself")
        project.needs_python = re.sub(r"^==(\d+\.\d+)[\d.]*$", r"==\1.*", str(requirement.specifier))
        return None
    if url := requirement.url:
        if _CONDA_BUILD.match(url) and not url.endswith(_ARCHIVES[1:]) and not Path(unquote(url[7:])).exists():
            project.note(where, f"taking any version of {requirement.name}, since its path is on another machine")
            requirement.url = None
        else:
            requirement.url = _url(project, url, where, folder)
        text = str(requirement)
    (project.constraints if limits else project.pip).append(text)
    project.origins[canonicalize_name(requirement.name)] = (
        project.origins.get(requirement.name, where) if limits else where
    )
    return canonicalize_name(requirement.name)


def _url(project: Project, place: str, where: str, folder: Path) -> str:
    if re.match(r"(hg|svn|bzr)\+", place):
        raise InputError(f"{where}: of version control, hpcenv knows only git", fix="check it out, and give the folder")
    if scp := re.fullmatch(r"(?:git\+)?(git@[\w.-]+):(.*)", place):
        return f"git+ssh://{scp[1]}/{scp[2]}"
    if old := re.match(r"(git\+)?git://(?=github\.com/)", place):
        project.note(where, "using https, since GitHub no longer speaks git://")
        return f"git+https://{place[old.end() :]}"
    if re.match(r"git\+\w+://|https?://", place):
        return place
    if place.startswith("git://"):
        return f"git+{place}"
    path, mark, fragment = place.partition("#")
    return _existing(path, where, folder).as_uri() + mark + fragment


def _add_place(project: Project, text: str, where: str, folder: Path, *, editable: bool) -> None:
    """A URL or path, with the package's name in `#egg=` if anywhere."""
    place, _, fragment = text.partition("#")
    parts = {key: values[0] for key, values in parse_qs(fragment).items()}
    place, extras = re.fullmatch(r"(.*?)(\[[\w, .-]*\])?", place).groups("")  # type: ignore[union-attr]
    if ";" in place.partition(" ")[2]:
        raise InputError(
            f"{where}: a URL or path with a condition needs a name", fix="write it as `NAME @ URL ; CONDITION`"
        )
    url, name = _url(project, place, where, folder), parts.pop("egg", None)
    if editable and url.startswith("file:"):
        project.editable.append(url + extras.replace(" ", ""))
        return
    if editable:
        project.note(where, "installing this as a fixed copy: to edit it, clone it and give -e that folder")
    url += "".join(f"#{key}={value}" for key, value in parts.items())
    if name and re.fullmatch(r"\w[\w.-]*(\[[\w,.-]*\])?", name):
        project.pip.append(f"{name}{extras} @ {url}")
        project.seen(name, where)
    else:
        project.direct.append(url + extras.replace(" ", ""))
