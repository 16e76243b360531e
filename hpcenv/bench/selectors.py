"""Choose results by a name or id, or by `key=value` terms."""

import fnmatch

from hpcenv.bench.comparison import Results, group_by
from hpcenv.errors import InputError, suggest
from hpcenv.spec.bench import BenchResult
from hpcenv.spec.model import day

_NAMES = ("environment", "run", "job_id", "id", "lock", "node")
_KEYS = (*(name for name in BenchResult.model_fields if name != "created"), "since", "until")
_ALIASES = {"env": "environment", "job": "job_id"}


def select(results: Results, *selectors: str) -> Results:
    """Keep the results that match every term. Commas separate terms, and a value may contain `*` and `|`."""
    for selector in selectors:
        for term in selector.split(","):
            results = _select_term(results, term.strip())
    return results


def _select_term(results: Results, term: str) -> Results:
    key, equals, value = term.partition("=")
    if not equals:
        return [result for result in results if any(_matches(getattr(result, name), term) for name in _NAMES)]
    key = _ALIASES.get(key, key.replace("-", "_"))
    if key not in _KEYS:
        fix = suggest(key, _KEYS, otherwise=f"use one of: {', '.join(_KEYS)}")
        raise InputError(f"results have no field {key!r}", fix=fix)
    if key not in ("since", "until"):
        return [result for result in results if _matches(getattr(result, key), value)]
    try:
        limit = day(value)
    except ValueError as error:
        raise InputError(str(error), fix="write it as YEAR-MONTH-DAY") from None
    if key == "since":
        return [result for result in results if result.created.astimezone().date() >= limit]
    return [result for result in results if result.created.astimezone().date() <= limit]


def _matches(value: object, patterns: str) -> bool:
    text = "" if value is None else str(value).lower()
    return any(fnmatch.fnmatchcase(text, pattern) for pattern in patterns.lower().split("|"))


def require(results: Results, *selectors: str) -> Results:
    """Select results, and fail if there are none."""
    selected = select(results, *selectors)
    if not results:
        raise InputError("there are no benchmark results yet", fix="run `hpcenv bench run NAME`")
    if not selected:
        names = {result.environment for result in results} - set(selectors)
        fix = suggest(selectors[0], names, otherwise="run `hpcenv bench list` to see the results")
        raise InputError(f"no result matches {' '.join(selectors)}", fix=fix)
    return selected


def prefer_own(results: Results, *selectors: str) -> Results:
    """Select imported results only if there are no others, because other people's environments have the same names."""
    selected = require(results, *selectors)
    return [result for result in selected if not result.imported] or selected


def last_two(results: Results, *selectors: str) -> tuple[str, str]:
    """Return selectors for the two environments of the last run, or else for the last two runs."""
    runs = group_by(reversed(prefer_own(results, *selectors)), "run")
    last_run, *earlier_runs = runs
    names = list(group_by(reversed(runs[last_run]), "environment"))
    if len(names) == 2:
        return ",".join([*selectors, names[0], last_run]), ",".join([*selectors, names[1], last_run])
    if len(names) > 2 or not earlier_runs:
        raise InputError("it is not clear what to compare", fix="name both: `hpcenv bench compare BASELINE CANDIDATE`")
    return ",".join([*selectors, earlier_runs[0]]), ",".join([*selectors, last_run])
