"""Decide by its content whether a project's conda-lock.yml still fits the project's file."""

import hashlib
import json
import os
import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.files import digest
from hpcenv.planner.project import local_archives, packaging_files, path_of
from hpcenv.redact import redacted
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.markers import MarkerTarget
from hpcenv.spec.packages import Request, Solution
from hpcenv.spec.project_link import LockedSource, PackageChoices
from hpcenv.spec.projects import lock_paths
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.text import read_text


def own_urls(request: Request) -> list[str]:
    """The user's files and folders that a request names."""
    return [
        url
        for url in (*request.editable, *request.local_urls(), *request.indexes.find_links)
        if url.startswith("file://")
    ]


def describe_source(recipe: PackageRecipe, folder: Path, choices: PackageChoices) -> LockedSource:
    """What a project's file asks for. Its comments, its order and its checkout's place make no difference."""
    # hpcenv may date a project by its last commit.
    fields = redacted(recipe.request.replace(as_of=None, later={}).model_dump(mode="json", exclude_defaults=True))
    fields = json.loads(lock_paths.relative(json.dumps(fields), folder, own_urls(recipe.request)))
    lines = sorted(line for key in ("conda", "pip", "direct", "editable") for line in fields.pop(key, ()))
    rest = [fields, recipe.needs_python, recipe.public().variables, recipe.modules, recipe.cuda]
    own = set(map(os.path.realpath, recipe.files))
    rest += [_statements(path) for path in packaging_files(recipe) if path.is_file() and str(path.resolve()) not in own]
    rest += sorted(map(digest, local_archives(recipe)))
    checksum = hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()[:16]
    return LockedSource(file=Path(recipe.files[0]).name, asks=tuple(lines), settings=checksum, choices=choices)


def _statements(path: Path) -> list[str]:
    """A file's lines, without comments."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(path).splitlines())
    return sorted(filter(None, lines))


def why_stale(now: LockedSource, locked: LockedSource) -> str | None:
    if now.choices != locked.choices:
        return f"it was made with {locked.choices.as_flags() or 'no flags'}, not {now.choices.as_flags() or 'none'}"
    if added := [line for line in now.asks if line not in locked.asks]:
        return f"{now.file} now asks for {_first_few(added)}"
    if removed := [line for line in locked.asks if line not in now.asks]:
        return f"{now.file} no longer asks for {_first_few(removed)}"
    if now.settings != locked.settings:
        return f"the settings in {now.file}, a wheel that it names, or the packaging of an editable folder have changed"
    return None


def why_unsatisfied(recipe: PackageRecipe, solution: Solution) -> str | None:
    """For a lock that does not say what it was made from: find what the file asks for and the lock lacks."""
    versions = {canonicalize_name(package.name): package.version for package in solution.packages}
    request, lacking = recipe.request, []
    for line in request.pip:
        wanted = Requirement(line)
        version = versions.get(canonicalize_name(wanted.name))
        if MarkerTarget().satisfies(str(wanted.marker or "")) and not (
            version and wanted.specifier.contains(version, prereleases=True)
        ):
            lacking.append(line)
    lacking += [spec for spec in request.conda if not _allows(spec, versions.get(canonicalize_name(spec_name(spec))))]
    folders = {path_of(package.url or "") for package in solution.packages if package.editable}
    lacking += [f"-e {url}" for url in request.editable if path_of(url) not in folders]
    return f"{Path(recipe.files[0]).name} asks for {_first_few(lacking)}" if lacking else None


def _allows(spec: str, version: str | None) -> bool:
    if version is None or not CondaSpec.parse(spec).versions:
        return version is not None
    # Imported late, since a lock of hpcenv's own needs no such test.
    from rattler import MatchSpec, Version, VersionSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        return VersionSpec(MatchSpec(spec).version or "*").matches(Version(version))
    except InvalidMatchSpecError:
        return False


def _first_few(lines: list[str]) -> str:
    return ", ".join(lines[:3]) + (f" and {len(lines) - 3} more" if lines[3:] else "")
