"""One set of results against another, and each node against its like."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from hpcenv.bench import intervals
from hpcenv.errors import InputError
from hpcenv.spec.bench import BenchResult, Comparison, Difference, Ratio, Stack

K = TypeVar("K", bound=Hashable)
Workload = tuple[str, str, int]
_CONDITIONS = (
    "environment",
    "lock",
    "device",
    "cpu",
    "gpu",
    "driver",
    "threads",
    "data_format",
    "trainers",
    "at_once",
    "cluster",
)
# Jobs that share a node slow each other by less than this.
_SLOW_NODE = 0.75


def grouped(results: Iterable[BenchResult], key: Callable[[BenchResult], K]) -> dict[K, list[BenchResult]]:
    groups: dict[K, list[BenchResult]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def workload(result: BenchResult) -> Workload:
    return result.model, result.data_label, result.batch_size


def conditions(result: BenchResult) -> tuple[object, ...]:
    return tuple(getattr(result, name) for name in _CONDITIONS)


def _latest(results: Sequence[BenchResult]) -> dict[Workload, list[BenchResult]]:
    """For each workload, what failed in its last run, and what was measured under the same conditions as the last.

    Those from other conditions would be averaged in unseen.
    """
    found = {}
    for key, runs in grouped(sorted(results, key=lambda one: one.created), workload).items():
        measured = [one for one in runs if one.status == "ok"]
        failed = [one for one in runs if one.status != "ok" and one.run == runs[-1].run]
        found[key] = [*(one for one in measured if conditions(one) == conditions(measured[-1])), *failed]
    return found


def compare(
    names: tuple[str, str],
    baseline: Sequence[BenchResult],
    candidate: Sequence[BenchResult],
    stacks: Mapping[str, Stack],
    tolerance: float,
) -> Comparison:
    before, after = _latest(baseline), _latest(candidate)
    shared = sorted(key for key in before.keys() & after.keys() if any(one.status == "ok" for one in before[key]))
    if not shared:
        raise InputError(
            f"{names[0]} has measured no model, data and batch size that {names[1]} has run",
            fix="run both in one sweep, with `hpcenv bench run FIRST SECOND`",
        )
    ratios = tuple(_ratio(key, before[key], after[key], tolerance) for key in shared)
    old, new = ([one for key in shared for one in side[key]] for side in (before, after))
    notes = []
    if any(1 in one.runs for one in ratios):
        notes.append("an interval from one run cannot show how runs differ: `bench run --repeat 3` gives one that does")
    if left := len(baseline) + len(candidate) - len(old) - len(new):
        notes.append(f"left out {left} results with no counterpart, or from other conditions than the latest")
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        tolerance=tolerance,
        regression=any(one.verdict in ("slower", "broken") for one in ratios),
        ratios=ratios,
        differences=tuple(_differences(old, new, stacks)),
        notes=tuple(notes),
    )


def _ratio(key: Workload, before: Sequence[BenchResult], after: Sequence[BenchResult], tolerance: float) -> Ratio:
    old, new = ([one for one in side if one.status == "ok"] for side in (before, after))
    first = intervals.estimate(old)
    about = {"model": key[0], "data": key[1], "batch_size": key[2], "baseline": first.value}
    if len(new) < len(after):
        return Ratio.model_validate(about | {"candidate": None, "runs": (len(old), 0), "verdict": "broken"})
    second = intervals.estimate(new)
    low, high = intervals.interval(first, second) or (None, None)
    about |= {"candidate": second.value, "ratio": second.value / first.value, "low": low, "high": high}
    return Ratio.model_validate(about | {"runs": (len(old), len(new)), "verdict": _verdict(low, high, tolerance)})


def _verdict(low: float | None, high: float | None, tolerance: float) -> Literal["slower", "faster", "same", "unclear"]:
    least, most = 1 - tolerance, 1 / (1 - tolerance)
    if low is None or high is None:
        return "unclear"
    if high < least or low > most:
        return "slower" if high < least else "faster"
    return "same" if least <= low and high <= most else "unclear"


def _differences(
    old: Sequence[BenchResult], new: Sequence[BenchResult], stacks: Mapping[str, Stack]
) -> Iterator[Difference]:
    def described(side: Sequence[BenchResult]) -> dict[str, str]:
        stack = stacks.get(max(side, key=lambda one: one.created).lock, Stack())
        values = {name: {getattr(one, name) for one in side} - {None} for name in ("framework", "node", *_CONDITIONS)}
        own = {
            name: ", ".join(sorted(map(str, found)))
            for name, found in values.items()
            if name not in ("environment", "lock")
        }
        own |= {"modules": " ".join(stack.modules), "image": stack.image or ""}
        own |= {f"variable {name}": value for name, value in stack.variables.items()}
        return own | {f"package {name}": version for name, version in stack.packages.items()}

    first, second = described(old), described(new)
    for what in first | second:
        was, now = first.get(what, ""), second.get(what, "")
        if what.startswith("package ") and was.partition(" ")[0] != now.partition(" ")[0]:
            was, now = was.partition(" ")[0], now.partition(" ")[0]
        if was != now:
            yield Difference(what=what, baseline=was or None, candidate=now or None)


def node_shares(results: Iterable[BenchResult]) -> dict[str, float]:
    """Each node's throughput as a share of what is usual for its hardware, on the same work and stack."""
    shares: dict[str, list[float]] = {}
    measured = (one for one in results if one.status == "ok" and one.node and one.trainers == 1)
    # A node's driver may be the very thing that is wrong with it.
    for alike in grouped(
        measured, lambda one: (workload(one), conditions(one.model_copy(update={"driver": None})))
    ).values():
        speeds = {
            str(node): statistics.median(one.images_per_second or 0 for one in runs[-5:])
            for node, runs in grouped(alike, lambda one: one.node).items()
        }
        for node, speed in speeds.items() if len(speeds) > 1 else ():
            shares.setdefault(node, []).append(speed / statistics.median_high(speeds.values()))
    return {node: statistics.geometric_mean(found) for node, found in sorted(shares.items())}


def slow_nodes(results: Iterable[BenchResult]) -> dict[str, float]:
    return {node: share for node, share in node_shares(results).items() if share < _SLOW_NODE}
