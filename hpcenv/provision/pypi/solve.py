"""Solve PyPI packages with uv, on top of what is there and never in place of it."""

import contextlib
import json
import os
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import downloads
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix import distributions
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import wheel_from_folder
from hpcenv.redact import without_credentials
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact
from hpcenv.store import files

Entry = dict[str, Any]
Present = Mapping[str, metadata.Distribution | str]


def solve_pypi(
    uv: Uv, present: Present, *, preferred: Sequence[Artifact] = (), own: Sequence[Artifact] = ()
) -> list[Artifact]:
    """What must be added to satisfy the request. Wheels of our `own` win over whatever anything asks for."""
    request, context, made = uv.request, uv.context, {one.name: one for one in own}
    lines = [*request.pip, *request.direct, *(f"-e {url}" for url in request.editable), *made]
    extras = [line for line in request.pip if spec_name(line) in made and "[" in line.partition(";")[0]]
    with_extras = {spec_name(line): line[: line.index("]") + 1] for line in extras}
    overrides = [*request.overrides, *(f"{with_extras.get(name, name)} @ {one.url}" for name, one in made.items())]
    with context.scratch() as scratch, context.progress.task("solving PyPI packages"):
        # As plain version constraints, conda's packages would need a twin on PyPI, and uv would backtrack.
        stubs = {name: distributions.write_stub(name, one, scratch) for name, one in present.items()}
        limits = [*request.constraints, *(f"{name} @ {stub.as_uri()}" for name, stub in stubs.items() if stub)]
        options = [flag.replace("--pre", "--prerelease=allow") for flag in request.pip_flags]
        for flag, content in (("constraints", limits), ("overrides", overrides)):
            if content:
                (scratch / f"{flag}.txt").write_text("\n".join(content))
                options.append(f"--{flag}={flag}.txt")
        options += [f"--exclude-newer={request.as_of}T23:59:59Z"] if request.as_of else []
        options += _with_own_indexes(request.indexes.only, scratch)
        entries = _compile(uv, lines, options, scratch, preferred)
    chosen = (made.get(entry["name"]) or _chosen(entry, uv) for entry in entries if entry["name"] not in present)
    return list(chosen)


def _with_own_indexes(only: Mapping[str, str], scratch: Path) -> list[str]:
    """Only in a pyproject.toml can uv be told that an index is for one package."""
    if not only:
        return ["--no-sources"]
    names = {url: f"own{number}" for number, url in enumerate(dict.fromkeys(only.values()))}
    lines = ['[project]\nname = "hpcenv-request"\nversion = "0"', f"dependencies = {json.dumps([*only])}"]
    lines += ["[tool.uv.sources]", *(f'{json.dumps(name)} = {{index = "{names[url]}"}}' for name, url in only.items())]
    lines += [
        f'[[tool.uv.index]]\nname = "{name}"\nurl = {json.dumps(url)}\nexplicit = true' for url, name in names.items()
    ]
    (scratch / "own").mkdir()
    (scratch / "own/pyproject.toml").write_text("\n".join(lines))
    return ["own/pyproject.toml"]


def locate_pins(pins: Sequence[Artifact], uv: Uv) -> list[Artifact]:
    """Pinned packages, with the URLs that they have at this site."""
    mirror = urlsplit(uv.indexes.default or "").hostname

    def is_lost(pin: Artifact) -> bool:
        if pin.url is None:
            return True
        if pin.commit or pin.editable or pin.built_from or uv.context.find_cached(pin.installed_file):
            return False
        if pin.url.startswith("file:"):
            return not downloads.local_path(pin.url).exists()
        return uv.indexes.no_index or mirror not in (None, urlsplit(pin.url).hostname)

    lost = [pin for pin in pins if is_lost(pin)]
    urls = _urls_of(lost, uv) if lost else {}
    if missing := [pin.file for pin in lost if not (pin.file in urls or pin.url)]:
        raise HpcenvError(
            f"the package index does not offer {', '.join(missing)} for this machine",
            fix="add --solve to choose among the files that it has",
        )
    return [pin.model_copy(update={"url": urls.get(pin.file, pin.url)}) for pin in pins]


def _urls_of(pins: Sequence[Artifact], uv: Uv) -> dict[str, str]:
    """Remembered for a week, so that making a build again takes no network."""
    memo = (
        uv.context.cache
        / "located"
        / key_of([pin.file for pin in pins], uv.indexes.model_dump(), os.environ.get("UV_DEFAULT_INDEX"))
    )
    with contextlib.suppress(OSError, ValueError):
        if time.time() - memo.stat().st_mtime < 7 * 24 * 3600:
            return dict(json.loads(memo.read_bytes()))
    with uv.context.scratch() as scratch, uv.context.progress.task("looking up the pinned PyPI packages"):
        urls = {file.file: file.url or "" for entry in _look_up(pins, uv, scratch) for file in _files(entry)}
    if all(urls.get(pin.file, "").startswith("http") for pin in pins):
        files.write_atomically(memo, without_credentials(json.dumps(urls)), durable=False)
    return urls


def _look_up(pins: Sequence[Artifact], uv: Uv, scratch: Path) -> list[Entry]:
    """A pin with a URL of its own can do without the index, and must not keep the others from being found."""
    try:
        return _compile(uv, [f"{pin.name}=={pin.version}" for pin in pins], ["--no-deps"], scratch)
    except InputError:
        if not any(pin.url for pin in pins):
            raise
    half = len(pins) // 2
    return [*_look_up(pins[:half], uv, scratch), *_look_up(pins[half:], uv, scratch)] if half else []


def _compile(
    uv: Uv, lines: Sequence[str], options: Sequence[str], scratch: Path, preferred: Sequence[Artifact] = ()
) -> list[Entry]:
    # uv keeps to the versions in the file that it is to replace.
    rows = (f"[[packages]]\nname = {json.dumps(one.name)}\nversion = {json.dumps(one.version)}\n" for one in preferred)
    lock = scratch / "pylock.toml"
    lock.write_text(f'lock-version = "1.0"\ncreated-by = "hpcenv"\n{"".join(rows) or "packages = []"}')
    arguments = ["pip", "compile", "-", f"--output-file={lock}", "--no-header", *options]
    uv.run(*arguments, *uv.machine_options(), scratch=scratch, stdin="\n".join(lines))
    entries: list[Entry] = tomllib.loads(lock.read_text()).get("packages", [])
    for entry in entries:
        for place in [
            *entry.get("wheels", []),
            *(entry[key] for key in ("sdist", "archive", "directory") if key in entry),
        ]:
            place.setdefault("url", (scratch / place.get("path", "")).resolve().as_uri())
    return entries


def _chosen(entry: Entry, uv: Uv) -> Artifact:
    name, version = canonicalize_name(entry["name"]), entry.get("version", "0")
    if folder := entry.get("directory"):
        if not folder.get("editable"):
            return wheel_from_folder(downloads.local_path(folder["url"]), uv)
        return Artifact(name=name, version=version, manager="pip", file="", url=folder["url"], editable=True)
    if git := entry.get("vcs"):
        url = f"git+{git['url']}@{git['commit-id']}{_below(git)}"
        asked = (line.partition("git+")[2] for line in (*uv.request.pip, *uv.request.direct) if "git+" in line)
        # uv leaves the password out, and the clone needs it.
        login = next((one for one in asked if without_credentials(one).startswith(git["url"])), None)
        url = url.replace(urlsplit(git["url"]).netloc, urlsplit(login).netloc, 1) if login else url
        return Artifact(name=name, version=version, manager="pip", file="", url=url, commit=git["commit-id"])
    allowed = uv.request.hashes.get(name)
    for file in sorted(_files(entry), key=_preference, reverse=True):
        sha256 = file.sha256 or downloads.fetch(file, uv.context).parent.name
        if allowed is None or sha256 in allowed:
            return file.model_copy(update={"sha256": sha256})
    raise InputError(
        f"{uv.origins.get(name, name)}: no file of {name} {version} for this machine has one of the hashes given",
        fix="if the hashes were made for another platform or Python, add this one's; if not, distrust the index",
    )


def _below(place: Entry) -> str:
    return f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""


def _files(entry: Entry) -> Iterator[Artifact]:
    for file in [*entry.get("wheels", []), *(entry[key] for key in ("sdist", "archive") if key in entry)]:
        yield Artifact(
            name=canonicalize_name(entry["name"]),
            version=entry.get("version", "0"),
            manager="pip",
            file=unquote(urlsplit(file["url"]).path).rpartition("/")[2],
            sha256=file.get("hashes", {}).get("sha256"),
            url=file["url"] + _below(file),
            size=file.get("size"),
        )


def _preference(file: Artifact) -> tuple[bool, bool]:
    """uv lists only the files that fit. Compiled wheels come first, and source last."""
    return file.file.endswith(".whl"), not file.file.endswith("-any.whl")
