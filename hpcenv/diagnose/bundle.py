"""One redacted file that holds all that a site's support needs to know of a job."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.reader import printable
from hpcenv.diagnose.scanner import Log
from hpcenv.errors import InputError
from hpcenv.files import read_end
from hpcenv.redact import Redactor
from hpcenv.spec.build import Build
from hpcenv.spec.document import plain_message
from hpcenv.spec.finding import Explanation
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.text import decode
from hpcenv.store import files
from hpcenv.store.layout import Layout

MOST_BYTES = 1 << 24

_OPENING = re.compile(rb'\W{0,200}hpcenv_bundle"')
_TAIL_LINES = 100
# These are hpcenv's own words, which a short user name must not garble.
_FIXED = ("id", "state", "status", "created")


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
    """Texts are lists of lines, so that the file can be read as it is."""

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


def of_case(case: Case, logs: Sequence[Log], verdict: Explanation, layout: Layout, redact: Redactor) -> Bundle:
    # Whole texts are redacted, since a private key spans lines.
    return Bundle(
        created=datetime.now(UTC),
        verdict=verdict,
        slurm=tuple(case.status_lines),
        script=tuple(redact(case.script or "").splitlines()),
        logs=tuple(
            Excerpt(name=log.name or "", tail=tuple(redact(log.tail).splitlines()[-_TAIL_LINES:]))
            for log in logs
            if log.tail
        ),
        reports=tuple(report.model_dump(mode="json") for report in case.reports),
        environments=tuple(_environment(build, layout) for build in case.builds),
    )


def _environment(build: Build, layout: Layout) -> Environment:
    return Environment(
        name=build.name,
        build=build.id,
        image=f"{build.image.uri} {build.image.digest or ''}".strip() if build.image else None,
        modules=build.modules.load if build.modules else (),
        packages=tuple(f"{one.name} {one.version} ({one.manager})" for one in build.packages),
        lock=tuple(read_end(layout.lock(build.id), MOST_BYTES // 8).splitlines()),
    )


def write(bundle: Bundle, path: Path, redact: Redactor) -> None:
    content = _each_text(bundle.model_dump(mode="json"), redact, skip=_FIXED)
    try:
        files.write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", fix="give --bundle another path") from None


def parse(data: bytes, name: str) -> Bundle:
    fix = "ask for the file again, as an attachment: pasting can fold or cut its lines"
    try:
        # It comes from someone else, and its text is about to be shown on a terminal.
        return Bundle.model_validate(_each_text(json.loads(decode(data) or ""), printable))
    except ValidationError as error:
        problem = error.errors()[0]
        fix = "upgrade hpcenv" if problem["loc"] == ("hpcenv_bundle",) else fix
        raise InputError(f"{name} is not a bundle that can be read: {plain_message(problem)}", fix=fix) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is a damaged bundle: {error}", fix=fix) from None


def _each_text(value: Any, change: Callable[[str], str], *, skip: Sequence[str] = ()) -> Any:
    if isinstance(value, dict):
        return {key: one if key in skip else _each_text(one, change, skip=skip) for key, one in value.items()}
    if isinstance(value, list):
        return [_each_text(one, change, skip=skip) for one in value]
    return change(value) if isinstance(value, str) else value
