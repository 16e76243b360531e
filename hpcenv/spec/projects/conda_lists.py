"""What `conda list` writes: with --explicit, the URL of each file; with --export, NAME=VERSION=BUILD."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from hpcenv.errors import InputError
from hpcenv.redact import without_credentials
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
    """A conda package, by its URL. Its `channel` is a URL too."""
    head, _, file = url.rpartition("/")
    found = _URL.fullmatch(f"{head}/{unquote(file)}")
    if found is None:
        raise InputError(
            f"{where}: {without_credentials(url)!r} is not the URL of a conda package",
            fix="it should end in SUBDIR/NAME-VERSION-BUILD.conda or .tar.bz2; write the file again",
        )
    return Artifact.model_validate(found.groupdict() | {"manager": "conda", "url": url, "md5": md5, "sha256": sha256})


def add_locks(project: Project, by_platform: dict[str, list[Artifact]]) -> None:
    """Take the solutions for Linux. With none, another platform's versions are the next best thing."""
    linux = {platform: packages for platform, packages in by_platform.items() if platform.startswith("linux-")}
    platform, packages = next(iter((linux or by_platform).items()))
    if linux:
        project.locks = [Solution(platform=key, request=Request(), packages=tuple(one)) for key, one in linux.items()]
        project.channels = [one.channel for one in packages if one.channel]
    else:
        project.made_on = _SYSTEMS.get(platform.partition("-")[0], platform)
        project.channels = [name for one in packages if (name := _short(one.channel or ""))]
        project.note(str(project.path), f"taking only the versions, since its files are for {platform}")
    _ask_for(project, packages)


def _short(channel: str) -> str:
    return "defaults" if "/pkgs/" in channel else channel.rpartition("/")[2]


def _ask_for(project: Project, packages: Sequence[Artifact]) -> None:
    project.conda = [f"{one.name}=={one.version}" for one in packages if one.manager == "conda"]
    for one in packages:
        if one.manager == "pip":
            project.pip.append(f"{one.name} @ {one.url}" if one.commit else f"{one.name}=={one.version}")


def read_explicit(project: Project, text: str) -> None:
    packages = []
    for where, line in _lines(project, text):
        url, _, digest = line.partition("#")
        digest = digest.removeprefix("sha256:").lower()
        if not re.fullmatch(r"|[0-9a-f]{32}|[0-9a-f]{64}", digest):
            raise InputError(f"{where}: {digest!r} is not an MD5 or SHA-256 sum", fix="write the file again")
        sums = {"md5": digest if len(digest) == 32 else None, "sha256": digest if len(digest) == 64 else None}
        packages.append(artifact_at(url, where, **sums))
        project.seen(packages[-1].name, where)
    if not packages:
        raise InputError(f"{project.path} lists no packages", fix="write it with `conda list --explicit --md5`")
    if unsummed := sum(not (one.md5 or one.sha256) for one in packages):
        project.note(
            str(project.path), f"{unsummed} files have no hash to check; `conda list --explicit --md5` adds them"
        )
    platform = next((one.subdir for one in packages if one.subdir != "noarch"), None) or _stated_platform(text)
    add_locks(project, {platform or "linux-64": packages})


def _stated_platform(text: str) -> str | None:
    found = re.search(r"^# platform: (\S+)", text, re.MULTILINE)
    return found[1] if found else None


def is_export(text: str) -> bool:
    return "conda create --name <env> --file" in text or bool(re.search(r"^[\w.-]+=[\w.]+=\w+$", text, re.MULTILINE))


def read_export(project: Project, text: str) -> None:
    project.made_on = _SYSTEMS.get((_stated_platform(text) or "").partition("-")[0])
    for where, line in _lines(project, text):
        if found := re.fullmatch(r"(.+)=(.+)=(pypi|dev)_0", line):
            add_line(project, f"{found[1]}=={found[2]}", where, project.path.parent)
        else:
            add_conda(project, line, where)
    project.note(str(project.path), "taking the packages from conda-forge, since this kind of list names no channel")
