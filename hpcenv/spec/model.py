"""The base of every model, and the field types that several of them share."""

import re
from datetime import date
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from hpcenv.errors import InputError


class Model(BaseModel):
    """An immutable value that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class OpenModel(BaseModel):
    """A part of another tool's file. It keeps the keys that it does not know."""

    model_config = ConfigDict(extra="allow", defer_build=True)


def matching(pattern: str, problem: str) -> AfterValidator:
    """A validator that refuses any other text with the message "TEXT PROBLEM"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} {problem}")
        return text

    return AfterValidator(check)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} has a line break, or another invisible or control character")
    return text


def _known_format(version: int) -> int:
    if version != 1:
        raise ValueError(f"this hpcenv cannot read format {version}; try a newer hpcenv")
    return version


def day(value: object) -> date:
    """Parse a date as YEAR-MONTH-DAY. Other forms are refused, since 01/02/2020 can mean two different days."""
    try:
        return value if isinstance(value, date) else date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date such as 2019-11-04") from None


Day = Annotated[date, BeforeValidator(day)]
Line = Annotated[str, AfterValidator(_one_line)]
VariableName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable name: use letters, digits and _")]
FormatVersion = Annotated[int, AfterValidator(_known_format)]


def checked_name(name: str) -> str:
    """Check the name of an environment, which is also used as a file name."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}", name):
        fix = "give --name with up to 64 letters, digits and _ . + -, starting with a letter or digit"
        raise InputError(f"{name!r} cannot be the name of an environment", fix=fix)
    return name
