"""Read the output of `conda list`: with --explicit, the URL of each file; with --export, NAME=VERSION=BUILD."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from hpcenv.errors import InputError
from hpcenv.redact import without_credentials
from hpcenv.spec.conda_spec import CondaSpec
from hpcenv.spec.packages import Artifact, Request, Solution
from hpcenv.spec.projects.environment import add_conda
from hpcenv.spec.projects.pip_lines import add_line
from hpcenv.spec.projects.project import Project

_URL = re.compile(
    r"(?P<channel>(?:https?|file)://\S+)/(?P<subdir>[\w-]+)/"
    r"(?P<file>(?P<name>[\w.-]+)-(?P<version>[\w.+!]+)-(?P<build>[\w.+]+)\.(?:conda|tar\.bz2))"
)
_SYSTEMS = {"win": "Windows", "osx": "macOS"}


def _lines(project: Project, text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", "@EXPLICIT")):
            yield f"{project.path}:{number}", line


def artifact_at(url: str, where: str, *, md5: str | None, sha256: str | None) -> Artifact:
    """Parse the URL of a conda package. The result's `channel` is a URL too."""
    head, _, file = url.rpartition("/")
    match = _URL.fullmatch(f"{head}/{unquote(file)}")
    if match is None:
        fix = "it should end in SUBDIR/NAME-VERSION-BUILD.conda or .tar.bz2; write the file again"
        raise InputError(f"{where}: {without_credentials(url)!r} is not the URL of a conda package", fix=fix)
    return Artifact.model_validate(match.groupdict() | {"manager": "conda", "url": url, "md5": md5, "sha256": sha256})


def add_locks(project: Project, by_platform: dict[str, list[Artifact]]) -> None:
    """Add the locks for Linux. If there is none, add only the versions of another platform."""
    linux = [platform for platform in by_platform if platform.startswith("linux-")]
    platform = (linux or list(by_platform))[0]
    packages = by_platform[platform]
    project.locks = [Solution(platform=key, request=Request(), packages=tuple(by_platform[key])) for key in linux]
    project.channels = [package.channel for package in packages if package.channel]
    if not linux:
        project.made_on = _SYSTEMS.get(platform.partition("-")[0], platform)
        project.channels = [_channel_name(url) for url in project.channels]
        project.note(f"using only the versions, because the files are for {platform}")
    for package in packages:
        if package.commit:
            project.pip.append(f"{package.name} @ {package.url}")
        else:
            specs = project.conda if package.manager == "conda" else project.pip
            specs.append(f"{package.name}=={package.version}")


def _channel_name(url: str) -> str:
    return "defaults" if "/pkgs/" in url else url.rstrip("/").rpartition("/")[2]


def read_explicit(project: Project, text: str) -> None:
    packages = []
    for where, line in _lines(project, text):
        url, _, digest = line.partition("#")
        match = re.fullmatch(r"(?:sha256:)?(?:(?P<md5>[0-9a-f]{32})|(?P<sha256>[0-9a-f]{64}))?", digest.lower())
        if match is None:
            raise InputError(f"{where}: {digest!r} is not an MD5 or SHA-256 hash", fix="write the file again")
        packages.append(artifact_at(url, where, md5=match["md5"], sha256=match["sha256"]))
        project.record_origin(packages[-1].name, where)
    if not packages:
        raise InputError(f"{project.path} lists no packages", fix="write it with `conda list --explicit --md5`")
    if unhashed := sum(not (package.md5 or package.sha256) for package in packages):
        project.note(f"{unhashed} files have no hash to check; `conda list --explicit --md5` adds them")
    platforms = [package.subdir for package in packages if package.subdir and package.subdir != "noarch"]
    add_locks(project, {platforms[0] if platforms else _platform_in_header(text): packages})


def _platform_in_header(text: str) -> str:
    match = re.search(r"^# platform: (\S+)", text, re.MULTILINE)
    return match[1] if match else "linux-64"


def is_export(text: str) -> bool:
    return "conda create --name <env> --file" in text or bool(re.search(r"^[\w.-]+=[\w.]+=\w+$", text, re.MULTILINE))


def read_export(project: Project, text: str) -> None:
    project.made_on = _SYSTEMS.get(_platform_in_header(text).partition("-")[0])
    for where, line in _lines(project, text):
        spec = CondaSpec.parse(line)
        if spec.constraint.endswith(("=pypi_0", "=dev_0")):
            add_line(project, f"{spec.name}={spec.versions}", where, project.path.parent)
        else:
            add_conda(project, line, where)
    project.note("using conda-forge, because this kind of list names no channel")
