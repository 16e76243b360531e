"""A bundle: one file, with secrets hidden, that has all that a cluster's support needs to know about a job."""

import json
import os
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hpcenv.diagnose import reader
from hpcenv.diagnose.cases import Case
from hpcenv.errors import InputError
from hpcenv.files import read_end
from hpcenv.redact import Redactor
from hpcenv.spec.build import Build
from hpcenv.spec.document import plain_message
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.report import Explanation
from hpcenv.spec.text import decode
from hpcenv.store import files
from hpcenv.store.layout import Layout

MAX_BYTES = 1 << 24

_OPENING = re.compile(rb'\W{0,200}hpcenv_bundle"')
_TAIL_LINES = 100
# These hold hpcenv's own words, which may contain a short user name by chance.
_NEVER_REDACTED = ("id", "state", "status", "created")


class Environment(Model):
    name: str
    build: str
    image: str | None
    modules: tuple[str, ...]
    packages: tuple[str, ...]
    lock: tuple[str, ...]


class Excerpt(Model):
    name: str
    tail: tuple[str, ...]


class Bundle(Model):
    """Texts are lists of lines, so that a person can read the file."""

    hpcenv_bundle: FormatVersion = 1
    created: datetime
    verdict: Explanation
    slurm: tuple[str, ...]
    script: tuple[str, ...]
    logs: tuple[Excerpt, ...]
    reports: tuple[dict[str, Any], ...]
    environments: tuple[Environment, ...]


def is_bundle(head: bytes) -> bool:
    return _OPENING.match(head[:1000].replace(b"\0", b"")) is not None


def checked_output(file: str | Path) -> Path:
    """Check where a bundle is to go. Only a bundle is replaced, or a typing mistake could destroy the job's log."""
    path = Path(os.path.expanduser(file))
    if path == reader.STDIN or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--bundle {path}: cannot create a file there", fix="give a new file in a folder that exists")
    is_replaceable = path.is_file() and (not path.stat().st_size or is_bundle(next(reader.chunks_of(path))))
    if path.exists() and not is_replaceable:
        raise InputError(f"--bundle {path}: that file exists, and is not a bundle", fix="give a new file")
    return path.absolute()


def make_bundle(case: Case, explanation: Explanation, layout: Layout) -> Bundle:
    # Texts are redacted before they are split, because a private key has several lines.
    redact = Redactor.of_this_user()
    tails = {log.name or "": redact(log.tail).splitlines() for log in case.logs if log.tail}
    return Bundle(
        created=datetime.now(UTC),
        verdict=explanation,
        slurm=tuple(case.status_lines),
        script=tuple(redact(case.script or "").splitlines()),
        logs=tuple(Excerpt(name=name, tail=tuple(lines[-_TAIL_LINES:])) for name, lines in tails.items()),
        reports=tuple(report.model_dump(mode="json") for report in case.reports),
        environments=tuple(_environment(build, layout) for build in case.builds),
    )


def _environment(build: Build, layout: Layout) -> Environment:
    return Environment(
        name=build.name,
        build=build.id,
        image=f"{build.image.uri} {build.image.digest or ''}".strip() if build.image else None,
        modules=build.modules.load if build.modules else (),
        packages=tuple(f"{package.name} {package.version} ({package.manager})" for package in build.packages),
        lock=tuple(read_end(layout.lock(build.id), MAX_BYTES // 8).splitlines()),
    )


def write_bundle(bundle: Bundle, path: Path) -> None:
    content = _map_strings(bundle.model_dump(mode="json"), Redactor.of_this_user(), skip=_NEVER_REDACTED)
    try:
        files.write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", fix="give --bundle another path") from None


def parse_bundle(data: bytes, name: str) -> Bundle:
    fix = "ask for the file again, as an attachment; pasting can break or cut its lines"
    try:
        # It comes from someone else, and its text is about to be shown on a terminal.
        return Bundle.model_validate(_map_strings(json.loads(decode(data) or ""), reader.printable))
    except ValidationError as error:
        problem = error.errors()[0]
        fix = "upgrade hpcenv" if problem["loc"] == ("hpcenv_bundle",) else fix
        raise InputError(f"cannot read the bundle {name}: {plain_message(problem)}", fix=fix) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is a damaged bundle: {error}", fix=fix) from None


def _map_strings(value: Any, change: Callable[[str], str], *, skip: Sequence[str] = ()) -> Any:
    if isinstance(value, dict):
        return {key: item if key in skip else _map_strings(item, change, skip=skip) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change, skip=skip) for item in value]
    return change(value) if isinstance(value, str) else value
