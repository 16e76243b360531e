"""Solve with packages that cannot tell their requirements until they are built against the environment.

uv is given what their source says. Once the wheels are built, that is checked against what they really require.
"""

import json
import os
import re
import subprocess
import tomllib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.provision import downloads, git
from hpcenv.provision.pypi import build_errors, source_trees
from hpcenv.provision.pypi.source_facts import Metadata
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import metadata_of
from hpcenv.spec.packages import Artifact

Result = subprocess.CompletedProcess[str]
_UNNAMED = re.compile(r"(?P<flag>-e )?(?P<url>[\w+]+://\S+?)(?P<extras>\[[^\]]*\])?")


def run_solver(uv: Uv, arguments: Sequence[str], lines: Sequence[str], lock: Path) -> Result:
    """Run `uv pip compile`, which writes `lock`. Each time that a source needs the environment, read it instead."""
    preferences = lock.read_text()
    # The archives that are thought to require nothing, until a solution shows where they are.
    unread: dict[str, Metadata] = {}
    while True:
        lock.write_text(preferences)
        result = _run(uv, arguments, lines, lock.parent, unread)
        if result.returncode == 0:
            if not _read_archives(unread, lock, uv):
                return result
            continue
        failed = build_errors.failed_package(result.stderr)
        if not _may_need_environment(result.stderr, failed, uv):
            raise uv.explain(result.stderr)
        if failed and "==" in failed and failed not in {*unread, *uv.metadata}:
            name, _, version = failed.partition("==")
            unread[failed] = Metadata(name=name, version=version)
        elif not _read_url(result.stderr, lines, lock.parent, uv):
            raise uv.explain(result.stderr)


def _may_need_environment(output: str, failed: str | None, uv: Uv) -> bool:
    if build_errors.wants_torch(output):
        return True
    if failed:
        return uv.is_not_isolated(re.split(r"[ =]", failed)[0])
    return "The build backend returned an error" in output and bool(
        uv.request.no_isolation or uv.request.build_requires
    )


def _run(uv: Uv, arguments: Sequence[str], lines: Sequence[str], scratch: Path, unread: dict[str, Metadata]) -> Result:
    tables = []
    for metadata in {**unread, **uv.metadata}.values():
        fields = {"name": metadata.name, "version": metadata.version}
        lists = {"requires-dist": metadata.requires, "provides-extra": metadata.extras}
        rows = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in {**fields, **lists}.items()]
        tables.append("[[dependency-metadata]]\n" + "".join(rows))
    # An earlier attempt may have left one, which says that an archive requires nothing.
    (scratch / "uv.toml").unlink(missing_ok=True)
    if tables:
        # In its working folder, uv adds this file to the user's own settings.
        (scratch / "uv.toml").write_text("".join(tables))
        if {"UV_NO_CONFIG", "UV_CONFIG_FILE"} & os.environ.keys():
            arguments = [*arguments, "--config-file=uv.toml"]
    text = "\n".join(_named(line, uv) for line in lines)
    return uv.run(*arguments, scratch=scratch, stdin=uv.mirrored(text), check=False)


def _named(line: str, uv: Uv) -> str:
    """Give a URL its package's name, or uv would run its setup.py to learn that."""
    match = _UNNAMED.fullmatch(line)
    metadata = match and uv.metadata.get(_key(match["url"]))
    if not (match and metadata):
        return line
    return f"{match['flag'] or ''}{metadata.name}{match['extras'] or ''} @ {match['url']}"


def _key(url: str) -> str:
    if url.startswith("file:") and downloads.local_path(url).is_dir():
        return downloads.local_path(url).resolve().as_uri()
    return url


def _read_archives(unread: dict[str, Metadata], lock: Path, uv: Uv) -> bool:
    """Read those that the solution has, and return whether there were any."""
    count = len(unread)
    for entry in tomllib.loads(lock.read_text()).get("packages", []) if unread else ():
        key = f"{entry['name']}=={entry.get('version')}"
        if key in unread and "sdist" in entry:
            url = entry["sdist"].get("url") or (lock.parent / entry["sdist"]["path"]).resolve().as_uri()
            package = _artifact(entry["name"], url, uv).replace(sha256=entry["sdist"].get("hashes", {}).get("sha256"))
            found = source_trees.facts_of(package, uv.context).metadata
            uv.metadata[key] = unread.pop(key).replace(requires=found.requires, extras=found.extras)
    return len(unread) < count


def _read_url(output: str, lines: Sequence[str], scratch: Path, uv: Uv) -> bool:
    """Read the folder, repository or archive that failed, and return whether it was new."""
    name, _, url = (build_errors.failed_package(output) or "").partition(" @ ")
    if url:
        # uv's message hides passwords, and the request has them.
        asked = [Requirement(line) for line in uv.request.pip if "@" in line]
        url = next((each.url for each in asked if each.url and canonicalize_name(each.name) == name), url)
    else:
        name, url = "", _failing_url(lines, scratch, uv)
    if not url or _key(url) in uv.metadata:
        return False
    metadata = source_trees.facts_of(_artifact(name or "source", url, uv), uv.context).metadata
    if not (build_errors.wants_torch(output) or uv.is_not_isolated(name or metadata.name)):
        return False
    uv.metadata[_key(url)] = metadata.replace(name=name or metadata.name)
    return True


def _failing_url(lines: Sequence[str], scratch: Path, uv: Uv) -> str:
    """Of the URLs with no name, the one that uv cannot ask."""
    urls = [match["url"] for match in map(_UNNAMED.fullmatch, lines) if match]
    unknown = [url for url in urls if _key(url) not in uv.metadata]
    alone = ["pip", "compile", "-", "--no-deps", *uv.machine_options()]
    for url in unknown:
        if url == unknown[-1] or uv.run(*alone, scratch=scratch, stdin=url, check=False).returncode != 0:
            return url
    return ""


def _artifact(name: str, url: str, uv: Uv) -> Artifact:
    package = Artifact(name=name, version="0", manager="pip", file="", url=url)
    if url.startswith("git+"):
        address, mark, fragment = url.removeprefix("git+").partition("#")
        revision = urlsplit(address).path.partition("@")[2]
        repository = address.removesuffix(f"@{revision}")
        commit = git.resolve(repository, revision or None, uv.context)
        return package.replace(url=f"git+{repository}@{commit}{mark}{fragment}", commit=commit)
    if url.startswith("file:") and downloads.local_path(url).is_dir():
        return package
    return package.replace(file=unquote(urlsplit(url).path).rpartition("/")[2])


def correct_metadata(solved: Sequence[Artifact], installed: Sequence[Artifact], uv: Uv) -> bool:
    """Replace what was read from sources by what their wheels say. Returns whether to solve again."""
    wheels = {
        source.name: uv.context.find_cached(built.installed_file)
        for source, built in zip(solved, installed, strict=True)
    }
    versions = {package.name: package.version for package in solved}
    is_changed = False
    for key, assumed in uv.metadata.items():
        wheel = wheels.get(assumed.name)
        is_pinned = key == f"{assumed.name}=={assumed.version}"
        if wheel is None or (is_pinned and versions[assumed.name] != assumed.version):
            continue
        real = metadata_of(wheel)
        if is_pinned:
            # A build may add a local version, and the index lists it without one.
            real = real.replace(version=assumed.version)
        if real.name != assumed.name or _lines(real) != _lines(assumed):
            uv.context.progress.note(f"solving again, since only its build showed what {real.name} requires")
            uv.metadata[key], is_changed = real, True
    return is_changed


def _lines(metadata: Metadata) -> set[Requirement]:
    return set(map(Requirement, metadata.requires))
