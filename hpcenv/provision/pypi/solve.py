"""Solve PyPI packages with uv, keeping all that is already installed."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import downloads
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix import package_cache
from hpcenv.provision.pypi import own_indexes
from hpcenv.provision.pypi.resolver import Entry, hidden_versions, resolve, resolve_update, sources
from hpcenv.provision.pypi.source_facts import read_facts
from hpcenv.provision.pypi.tools import tool_lines
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import wheel_from_folder, write_stub
from hpcenv.redact import redacted, without_credentials
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact, Request
from hpcenv.spec.projects.packaging import requirement_lists_in
from hpcenv.store import files

UNBUILT = "from source"
"""Stands for the version of a folder that has yet to be built."""
NO_LAST_DAY = date.max
"""In `Request.later`, for a package whose index gives no dates."""
Present = Mapping[str, metadata.Distribution | str]


def solve_pypi(
    uv: Uv, present: Present, *, preferred: Sequence[Artifact] = (), own: Sequence[Artifact] = ()
) -> list[Artifact]:
    """The packages to add to satisfy the request. The wheels in `own` override every requirement on them."""
    built = {wheel.name: wheel for wheel in own}
    entries, _ = _solve(uv, present, preferred, built)
    return [built.get(entry["name"]) or _choose_file(entry, uv) for entry in entries]


def preview_pypi(uv: Uv, present: Present, preferred: Sequence[Artifact]) -> tuple[list[Artifact], list[str]]:
    """As `solve_pypi`, with no file downloaded or built. Also returns the packages that lack an extra that is used."""
    entries, messages = _solve(uv, present, preferred, {})
    lacking = re.findall(r"The package `([\w.-]+)[^`]*` does not have an extra", messages)
    return [_likely_file(entry, uv) for entry in entries], lacking


def date_options(request: Request) -> list[str]:
    """uv's options for the request's date, and for the packages that may be newer."""
    if request.as_of is None:
        return []
    options = [f"--exclude-newer={request.as_of}T23:59:59Z"]
    for name, day in request.later.items():
        limit = "false" if day == NO_LAST_DAY else f"{day}T23:59:59Z"
        options.append(f"--exclude-newer-package={name}={limit}")
    return options


def _solve(
    uv: Uv, present: Present, preferred: Sequence[Artifact], built: Mapping[str, Artifact]
) -> tuple[list[Entry], str]:
    request, context = uv.request, uv.context
    # Or, after a purge of the cache, uv would pass over such a wheel and take another version.
    package_cache.forget_deleted_wheels(context)
    lines = [*request.pip, *request.direct, *(f"-e {url}" for url in request.editable), *built]
    extras = [line for line in request.pip if spec_name(line) in built and "[" in line.partition(";")[0]]
    with_extras = {spec_name(line): line[: line.index("]") + 1] for line in extras}
    overrides = [*request.overrides, *(f"{with_extras.get(name, name)} @ {built[name].url}" for name in built)]
    with context.scratch() as scratch, context.progress.task("solving PyPI packages"):
        # As plain version constraints, conda's packages would have to be on PyPI too, and uv would backtrack.
        stubs = {name: write_stub(name, present[name], scratch) for name in present}
        constraints = [*request.constraints, *(f"{name} @ {stub.as_uri()}" for name, stub in stubs.items() if stub)]
        options = [flag.replace("--pre", "--prerelease=allow") for flag in request.pip_flags]
        options += _refresh_options(uv)
        for flag, content in (("constraints", constraints), ("overrides", overrides)):
            if content:
                (scratch / f"{flag}.txt").write_text(uv.mirrored("\n".join(content)))
                options.append(f"--{flag}={flag}.txt")
        kept = [old for old in preferred if old.version != UNBUILT]
        dates = date_options(request)
        messages = ""

        def attempt(hidden: Sequence[Artifact], pinned: Sequence[Artifact]) -> list[Entry]:
            (scratch / "pinned.txt").write_text("\n".join(f"{old.name}=={old.version}" for old in pinned))
            pins = ["--constraints=pinned.txt"] if pinned else []
            visible = [old for old in kept if old not in hidden]

            def run(tie_options: list[str], ties: Mapping[str, str]) -> list[Entry]:
                nonlocal messages
                for tools in tool_lines(request, present):
                    try:
                        entries, messages = resolve_update(
                            uv, [*lines, *tools], [*options, *dates, *pins, *tie_options], scratch, visible, ties
                        )
                        break
                    except InputError as error:
                        if not (tools and re.search(r"\b(pip|setuptools)\b", error.message)):
                            raise
                return entries

            return own_indexes.solve(uv, run, scratch, {*present, *built})

        entries = _keeping(kept, attempt, lambda suspects: hidden_versions(uv, suspects, scratch))
        # A mirror may give a file's date one time and not the next, and uv then gives up the kept version.
        undated = {old.name: NO_LAST_DAY for old in kept if f"`{old.file}` is missing an upload date" in messages}
        if undated:
            dates = date_options(request.replace(later=request.later | undated))
            entries = _keeping(kept, attempt, lambda suspects: hidden_versions(uv, suspects, scratch))
    return [entry for entry in entries if entry["name"] not in present], messages


def _refresh_options(uv: Uv) -> list[str]:
    """uv keeps what a folder requires until its setup.py or pyproject.toml changes, though they read another file."""
    urls = [*uv.request.editable, *uv.request.local_urls()]
    folders = [downloads.local_path(url.partition("[")[0]) for url in urls]
    names = [read_facts(folder).metadata.name for folder in folders if requirement_lists_in(folder)]
    return [f"--refresh-package={name}" for name in names]


def _keeping(
    kept: Sequence[Artifact],
    attempt: Callable[[Sequence[Artifact], Sequence[Artifact]], list[Entry]],
    find_hidden: Callable[[Sequence[Artifact]], list[Artifact]],
) -> list[Entry]:
    """Solve. If a version was lost because one index hides it, solve again with it pinned, or failing that, free."""
    try:
        entries = attempt((), ())
    except InputError:
        if not (hidden := find_hidden(kept)):
            raise
    else:
        versions = {entry["name"]: entry.get("version") for entry in entries}
        if not (hidden := find_hidden([old for old in kept if versions.get(old.name) not in (None, old.version)])):
            return entries
    try:
        return attempt(hidden, hidden)
    except InputError:
        entries = attempt(hidden, ())
    # The request moves some of them. Each of the others is pinned where it can be.
    pinned: list[Artifact] = []
    for old in hidden:
        with contextlib.suppress(InputError):
            entries = attempt(hidden, [*pinned, old])
            pinned.append(old)
    return entries


def locate_pins(pins: Sequence[Artifact], uv: Uv) -> list[Artifact]:
    """Pinned packages, with the URLs that they have at this site."""
    mirror = urlsplit(uv.indexes.default or "").hostname
    pins = [pin.replace(url=pin.url and uv.mirrored(pin.url)) for pin in pins]

    def needs_lookup(pin: Artifact) -> bool:
        if pin.url is None:
            return True
        if pin.commit or pin.editable or pin.built_from or uv.context.find_cached(pin.installed_file):
            return False
        if pin.url.startswith("file:"):
            return not downloads.local_path(pin.url).exists()
        if index := own_indexes.index_of(pin, uv):
            return not own_indexes.serves(index, pin.url)
        return uv.indexes.no_index or mirror not in (None, urlsplit(pin.url).hostname)

    to_look_up = [pin for pin in pins if needs_lookup(pin)]
    urls = _urls_of(to_look_up, uv) if to_look_up else {}
    if missing := [pin.file for pin in to_look_up if not (pin.file in urls or pin.url)]:
        message = f"the package index does not offer {', '.join(missing)} for this machine"
        raise HpcenvError(message, fix="add --solve to choose among the files that it has")
    return [pin.replace(url=urls.get(pin.file, pin.url)) for pin in pins]


def _urls_of(pins: Sequence[Artifact], uv: Uv) -> dict[str, str]:
    """The URLs of the pins' files. They are cached for a week, so that making a build again needs no network."""
    wanted = [(pin.file, index) if (index := own_indexes.index_of(pin, uv)) else pin.file for pin in pins]
    key = key_of(wanted, uv.indexes.model_dump(), os.environ.get("UV_DEFAULT_INDEX"))
    cache_file = uv.context.cache / "located" / key
    with contextlib.suppress(OSError, ValueError):
        if time.time() - cache_file.stat().st_mtime < 7 * 24 * 3600:
            return dict(json.loads(cache_file.read_bytes()))
    with uv.context.scratch() as scratch, uv.context.progress.task("looking up the pinned PyPI packages"):
        urls = {file.file: file.url or "" for file in _look_up(pins, uv, scratch)}
    if all(urls.get(pin.file, "").startswith("http") for pin in pins):
        files.write_atomically(cache_file, json.dumps(redacted(urls)), durable=False)
    return urls


def _look_up(pins: Sequence[Artifact], uv: Uv, scratch: Path) -> list[Artifact]:
    """The index's files for the pins. One that the index lacks is skipped if it has a URL of its own."""
    try:
        options = ["--no-deps", *own_indexes.options_for_pins(pins, uv, scratch)]
        entries, _ = resolve(uv, [f"{pin.name}=={pin.version}" for pin in pins], options, scratch)
        return list(itertools.chain.from_iterable(map(_files, entries)))
    except InputError:
        if not any(pin.url for pin in pins):
            raise
    half = len(pins) // 2
    return [*_look_up(pins[:half], uv, scratch), *_look_up(pins[half:], uv, scratch)] if half else []


def _likely_file(entry: Entry, uv: Uv) -> Artifact:
    """The file that `_choose_file` will take, as far as the index's list tells."""
    name, folder = canonicalize_name(entry["name"]), entry.get("directory")
    if folder:
        version, is_editable = entry.get("version", UNBUILT), bool(folder.get("editable"))
        return Artifact(name=name, version=version, manager="pip", file="", url=folder["url"], editable=is_editable)
    allowed = uv.request.hashes.get(name)
    for file in sorted(_files(entry), key=_preference, reverse=True):
        if allowed is None or file.sha256 is None or file.sha256 in allowed:
            return file
    return _choose_file(entry, uv)


def _choose_file(entry: Entry, uv: Uv) -> Artifact:
    name, version = canonicalize_name(entry["name"]), entry.get("version", "0")
    if folder := entry.get("directory"):
        if not folder.get("editable"):
            return wheel_from_folder(downloads.local_path(folder["url"]), uv)
        return Artifact(name=name, version=version, manager="pip", file="", url=folder["url"], editable=True)
    if git := entry.get("vcs"):
        url = f"git+{git['url']}@{git['commit-id']}{_subdirectory_fragment(git)}"
        # uv leaves the password out, and the clone needs it.
        for line in (*uv.request.pip, *uv.request.direct):
            requested = line.partition("git+")[2]
            if without_credentials(requested).startswith(git["url"]):
                url = url.replace(urlsplit(git["url"]).netloc, urlsplit(requested).netloc, 1)
                break
        return Artifact(name=name, version=version, manager="pip", file="", url=url, commit=git["commit-id"])
    allowed = uv.request.hashes.get(name)
    for file in sorted(_files(entry), key=_preference, reverse=True):
        sha256 = file.sha256 or downloads.fetch(file, uv.context).parent.name
        if allowed is None or sha256 in allowed:
            return file.replace(sha256=sha256)
    fix = "if the hashes are for another platform or Python, add those for this one; if not, do not trust the index"
    where = uv.origins.get(name, name)
    raise InputError(f"{where}: no file of {name} {version} for this machine has one of the hashes given", fix=fix)


def _subdirectory_fragment(source: Entry) -> str:
    return f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""


def _files(entry: Entry) -> Iterator[Artifact]:
    for file in sources(entry, "sdist", "archive"):
        yield Artifact(
            name=canonicalize_name(entry["name"]),
            version=entry.get("version", "0"),
            manager="pip",
            file=unquote(urlsplit(file["url"]).path).rpartition("/")[2],
            sha256=file.get("hashes", {}).get("sha256"),
            url=file["url"] + _subdirectory_fragment(file),
            size=file.get("size"),
        )


def _preference(file: Artifact) -> tuple[bool, bool]:
    """Rank compiled wheels highest, and source lowest. uv lists only the files that fit the machine."""
    return file.file.endswith(".whl"), not file.file.endswith("-any.whl")
