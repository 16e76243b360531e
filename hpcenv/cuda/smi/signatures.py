"""The table of what nvidia-smi says when something is wrong, and the search for its lines."""

import functools
import re
import tomllib
from collections.abc import Sequence
from importlib import resources

from hpcenv.spec.gpu import DriverFailure
from hpcenv.spec.model import Model


class FailureRow(Model):
    id: str
    line: str | None = None
    status: tuple[int, ...] = ()
    cause: str
    fix: str
    source: str

    def as_failure(self) -> DriverFailure:
        return DriverFailure(id=self.id, cause=self.cause, fix=self.fix)


class WarningRow(Model):
    line: str
    source: str


class SymptomRow(Model):
    field: str
    value: str
    meaning: str
    source: str


class Signatures(Model):
    failure: list[FailureRow]
    warning: list[WarningRow]
    symptom: list[SymptomRow]


@functools.cache
def signatures() -> Signatures:
    text = resources.files("hpcenv.cuda.smi").joinpath("signatures.toml").read_text(encoding="utf-8")
    return Signatures.model_validate(tomllib.loads(text))


@functools.cache
def _any_complaint() -> re.Pattern[str]:
    patterns = [row.line for row in signatures().failure if row.line]
    return re.compile("|".join(patterns + [row.line for row in signatures().warning]), re.IGNORECASE)


def is_complaint(line: str) -> bool:
    """Whether a line is one of nvidia-smi's errors or warnings."""
    line = line.strip()
    # Every complaint has several words, and the search is most of the cost of reading a long report.
    return " " in line and _any_complaint().search(line[:400]) is not None


def failure_in(lines: Sequence[str]) -> DriverFailure | None:
    """The most specific failure that any of the lines shows."""
    for row in signatures().failure:
        if row.line and any(re.search(row.line, line, re.IGNORECASE) for line in lines):
            return row.as_failure()
    return None


def failure_for_status(status: int) -> DriverFailure | None:
    return next((row.as_failure() for row in signatures().failure if status in row.status), None)
