"""The table of known failures."""

import functools
import tomllib
from importlib import resources
from typing import Literal

from hpcenv.spec.model import Model

Rank = Literal["root", "error", "warning", "symptom", "last-resort"]


class Sign(Model):
    """Something that a log may show. catalogue.toml describes the fields."""

    id: str
    lines: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    unless: str | None = None
    source: str

    @property
    def patterns(self) -> tuple[str, ...]:
        # A reason as scontrol prints it, and as squeue does.
        forms = (r"JobState=PENDING Reason={}\b", r" PD .{{0,80}}\({}\b")
        return (*self.lines, *(form.format(reason) for reason in self.reasons for form in forms))


class Failure(Sign):
    rank: Rank = "error"
    cause: str
    fix: str
    explains: tuple[str, ...] = ()
    only_with: tuple[str, ...] = ()
    without_gpu: Literal["harmless", "fatal"] | None = None
    packages: tuple[str, ...] = ()


class Catalogue(Model):
    failure: tuple[Failure, ...]
    context: tuple[Sign, ...]

    def row(self, id: str) -> Failure:
        return next(row for row in self.failure if row.id == id)


@functools.cache
def catalogue() -> Catalogue:
    text = resources.files("hpcenv.verify.explain").joinpath("catalogue.toml").read_text(encoding="utf-8")
    return Catalogue.model_validate(tomllib.loads(text))
