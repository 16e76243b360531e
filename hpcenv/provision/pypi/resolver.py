"""Run uv's resolver so that it keeps the versions of an earlier solution."""

import contextlib
import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError, InputError, VersionsError
from hpcenv.provision.pypi import own_indexes
from hpcenv.provision.pypi.unbuilt import run_solver
from hpcenv.provision.pypi.uv import PYLOCK_HEADER, Uv, expand_variables
from hpcenv.redact import without_credentials
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact, Request

Entry = dict[str, Any]


class ConflictError(InputError, VersionsError):
    """No versions of the PyPI packages satisfy the request."""


def resolve(
    uv: Uv,
    lines: Sequence[str],
    options: Sequence[str],
    scratch: Path,
    kept: Sequence[Artifact] = (),
    ties: Mapping[str, str] | None = None,
) -> tuple[list[Entry], str]:
    """The entries of the solution's pylock.toml, and uv's messages. `ties` gives the packages' own indexes."""
    # uv keeps to the versions in the file that it is to replace.
    rows = [_row(old, (ties or {}).get(old.name)) + _commit_row(old, uv.request) for old in kept]
    lock = scratch / "pylock.toml"
    lock.write_text(PYLOCK_HEADER + ("".join(rows) or "packages = []"))
    arguments = ["pip", "compile", "-", f"--output-file={lock}", "--no-header", *options]
    try:
        result = run_solver(uv, [*arguments, *uv.machine_options()], lines, lock)
    except InputError as error:
        raise ConflictError(error.message, fix=error.fix) from None
    entries: list[Entry] = tomllib.loads(lock.read_text()).get("packages", [])
    for entry in entries:
        for source in sources(entry, "sdist", "archive", "directory"):
            source.setdefault("url", (scratch / source.get("path", "")).resolve().as_uri())
    return entries, result.stderr


def resolve_update(
    uv: Uv,
    lines: Sequence[str],
    options: Sequence[str],
    scratch: Path,
    kept: Sequence[Artifact],
    ties: Mapping[str, str],
) -> tuple[list[Entry], str]:
    """As `resolve`, but ask the index only about what is new, if all else then stays as it is.

    Otherwise uv asks again about every package, which is most of the time of a small update.
    """
    versions = {old.name: old.version for old in kept}
    named = [line for line in lines if not line.startswith("-") and "://" not in line.partition("@")[0]]
    new = [line for line in named if canonicalize_name(spec_name(line)) not in versions]
    if len(new) < len(kept):
        with contextlib.suppress(HpcenvError):
            fresh = resolve(uv, new, options, scratch, kept, ties)[0] if new else []
            versions |= {entry["name"]: entry.get("version", "") for entry in fresh}
            entries, messages = resolve(uv, lines, [*options, "--offline"], scratch, kept, ties)
            if all(_has_version(entry, versions) for entry in entries):
                return entries, messages
    return resolve(uv, lines, options, scratch, kept, ties)


def _has_version(entry: Entry, versions: Mapping[str, str]) -> bool:
    """A folder, or a conda package's stand-in, is read from the disk."""
    is_local = "directory" in entry or entry.get("archive", {}).get("url", "").startswith("file:")
    return is_local or versions.get(entry["name"]) == entry.get("version", "")


def sources(entry: Entry, *kinds: str) -> list[Entry]:
    return [*entry.get("wheels", []), *(entry[kind] for kind in kinds if kind in entry)]


def _row(old: Artifact, index: str | None) -> str:
    fields = {"name": old.name, "version": old.version}
    # uv keeps the version of a tied package only if the row names the same index.
    if index:
        url = without_credentials(expand_variables(index))
        fields["index"] = url if "://" in url else Path(url).absolute().as_uri()
    return "[[packages]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def _commit_row(old: Artifact, request: Request) -> str:
    """With this, uv takes the earlier commit for a branch or a tag."""
    if not old.commit:
        return ""
    fields = {"type": "git", "url": old.repository, "commit-id": old.commit}
    if revision := request.git_revisions().get(old.repository):
        fields["requested-revision"] = revision
    return "[packages.vcs]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def hidden_versions(uv: Uv, kept: Sequence[Artifact], scratch: Path) -> list[Artifact]:
    """The versions that uv could install, but gives up when it is told to keep them.

    It looks for such a version only in the first index that lists it, which may have it only for another Python.
    """
    if not uv.indexes.extra:
        return []
    indexed = [old for old in kept if not (old.commit or old.editable or old.built_from)]
    indexed = [old for old in indexed if not own_indexes.index_of(old, uv)]

    def are_found(pins: Sequence[Artifact], *, keeping: bool) -> bool:
        lines = [f"{pin.name}=={pin.version}" for pin in pins]
        try:
            resolve(uv, lines, ["--no-deps", "--no-sources"], scratch, pins if keeping else ())
        except InputError:
            return False
        return True

    def search(pins: Sequence[Artifact]) -> list[Artifact]:
        if not pins or are_found(pins, keeping=True):
            return []
        if half := len(pins) // 2:
            return [*search(pins[:half]), *search(pins[half:])]
        return list(pins) if are_found(pins, keeping=False) else []

    return search(indexed)
