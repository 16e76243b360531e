"""Choose results: by a name or id, or by `key=value` terms."""

import fnmatch
from collections.abc import Sequence

from hpcenv.errors import InputError, suggest
from hpcenv.spec.bench import BenchResult
from hpcenv.spec.model import day

_NAMES = ("environment", "run", "job_id", "id", "lock", "node")
_KEYS = (*(name for name in BenchResult.model_fields if name != "created"), "since", "until")


def select(results: Sequence[BenchResult], *selectors: str) -> list[BenchResult]:
    """Those that match every term. Terms have commas between them, and values may hold `*` and `|`."""
    found = list(results)
    for term in (term.strip() for selector in selectors for term in selector.split(",")):
        key, equals, value = term.partition("=")
        if not equals:
            found = [one for one in found if any(_matches(getattr(one, name), term) for name in _NAMES)]
            continue
        key = {"env": "environment", "job": "job_id"}.get(key, key.replace("-", "_"))
        if key not in _KEYS:
            fix = suggest(key, _KEYS, otherwise=f"use one of: {', '.join(_KEYS)}")
            raise InputError(f"results have no {key!r} to choose by", fix=fix)
        if key in ("since", "until"):
            found = _dated(found, value, sign=1 if key == "since" else -1)
        else:
            found = [one for one in found if _matches(getattr(one, key), value)]
    return found


def _matches(value: object, patterns: str) -> bool:
    text = "" if value is None else str(value).lower()
    return any(fnmatch.fnmatchcase(text, pattern) for pattern in patterns.lower().split("|"))


def _dated(results: Sequence[BenchResult], text: str, *, sign: int) -> list[BenchResult]:
    try:
        bound = day(text)
    except ValueError as error:
        raise InputError(str(error), fix="write it as YEAR-MONTH-DAY") from None
    return [one for one in results if sign * (one.created.astimezone().date() - bound).days >= 0]
