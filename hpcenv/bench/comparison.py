"""Compare two sets of results, and each node with similar nodes."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from hpcenv.errors import InputError
from hpcenv.spec.bench import BenchResult, Comparison, Difference, Ratio, Stack

Results = Sequence[BenchResult]
WORKLOAD = ("model", "data_label", "batch_size")
_SETTINGS = ("device", "cpu", "gpu", "driver", "threads", "data_format", "trainers", "at_once", "cluster")
CONDITIONS = ("environment", "lock", *_SETTINGS)
conditions = attrgetter(*CONDITIONS)
# Jobs that share a node stay above this share of their normal speed.
_SLOW_NODE = 0.75
# Student's t at 97.5%, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 10: 2.228, 15: 2.131, 30: 2.042}
_BLOCKS = 5


def group_by(results: Iterable[BenchResult], *fields: str) -> dict[Any, list[BenchResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[attrgetter(*fields)(result)].append(result)
    return dict(groups)


def measured(results: Results) -> list[BenchResult]:
    return [result for result in results if result.status == "ok"]


def median_speed(results: Results) -> float:
    return statistics.median(result.images_per_second or 0 for result in results)


def _latest(results: Results) -> dict[tuple[str, str, int], list[BenchResult]]:
    """For each workload, keep the failures of its last run, and the measurements made under its latest conditions."""
    latest = {}
    for workload, runs in group_by(sorted(results, key=attrgetter("created")), *WORKLOAD).items():
        good = measured(runs)
        # Results from other conditions would change the average without the user noticing.
        latest[workload] = [result for result in good if conditions(result) == conditions(good[-1])]
        latest[workload] += [result for result in runs if result.status != "ok" and result.run == runs[-1].run]
    return latest


def compare(
    names: tuple[str, str], baseline: Results, candidate: Results, stacks: Mapping[str, Stack], tolerance: float
) -> Comparison:
    before, after = _latest(baseline), _latest(candidate)
    shared = sorted(workload for workload in before.keys() & after.keys() if measured(before[workload]))
    if not shared:
        message = f"{names[0]} has no measurement with the same model, data and batch size as {names[1]}"
        raise InputError(message, fix="run both together, with `hpcenv bench run FIRST SECOND`")
    ratios = tuple(_ratio(before[workload], after[workload], tolerance) for workload in shared)
    old = [result for workload in shared for result in before[workload]]
    new = [result for workload in shared for result in after[workload]]
    notes = []
    if any(1 in ratio.runs for ratio in ratios):
        notes.append("one run cannot show how much runs differ; for a better interval, use `bench run --repeat 3`")
    ignored = len(baseline) + len(candidate) - len(old) - len(new)
    if ignored:
        notes.append(f"ignored {ignored} results that have no match on the other side, or are from older conditions")
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        tolerance=tolerance,
        regression=any(ratio.verdict in ("slower", "broken") for ratio in ratios),
        ratios=ratios,
        differences=_differences(_describe(old, stacks), _describe(new, stacks)),
        notes=tuple(notes),
    )


def _ratio(before: Results, after: Results, tolerance: float) -> Ratio:
    old = measured(before)
    baseline = estimate(old)
    fields: dict[str, Any] = {"model": old[0].model, "data": old[0].data_label, "batch_size": old[0].batch_size}
    if len(measured(after)) < len(after):
        return Ratio(**fields, baseline=baseline.value, candidate=None, runs=(len(old), 0), verdict="broken")
    candidate = estimate(after)
    low, high = interval(baseline, candidate) or (None, None)
    fields |= {"baseline": baseline.value, "candidate": candidate.value, "ratio": candidate.value / baseline.value}
    return Ratio(**fields, runs=(len(old), len(after)), low=low, high=high, verdict=_verdict(low, high, tolerance))


def _verdict(low: float | None, high: float | None, tolerance: float) -> Literal["slower", "faster", "same", "unclear"]:
    lowest, highest = 1 - tolerance, 1 / (1 - tolerance)
    if low is None or high is None:
        return "unclear"
    if high < lowest:
        return "slower"
    if low > highest:
        return "faster"
    return "same" if lowest <= low and high <= highest else "unclear"


def _describe(results: Results, stacks: Mapping[str, Stack]) -> dict[str, str]:
    """List the hardware, settings and software that these results were measured with."""
    description = {}
    for name in ("framework", "node", *_SETTINGS):
        values = {getattr(result, name) for result in results} - {None}
        description[name] = ", ".join(sorted(map(str, values)))
    stack = stacks.get(max(results, key=attrgetter("created")).lock, Stack())
    description |= {"modules": " ".join(stack.modules), "image": stack.image or ""}
    description |= {f"variable {name}": value for name, value in stack.variables.items()}
    return description | {f"package {name}": version for name, version in stack.packages.items()}


def _differences(baseline: dict[str, str], candidate: dict[str, str]) -> tuple[Difference, ...]:
    differences = []
    for what in baseline | candidate:
        old, new = baseline.get(what, ""), candidate.get(what, "")
        # The build or hash after a package's version is shown only if the versions are equal.
        old_version, new_version = old.partition(" ")[0], new.partition(" ")[0]
        if what.startswith("package ") and old_version != new_version:
            old, new = old_version, new_version
        if old != new:
            differences.append(Difference(what=what, baseline=old or None, candidate=new or None))
    return tuple(differences)


def node_shares(results: Results) -> dict[str, float]:
    """Return each node's throughput as a share of what is normal for the same hardware, work and software."""
    on_one_node = [result for result in measured(results) if result.node and result.trainers == 1]
    # The driver is left out, because it may be what is wrong with a node.
    fields = [name for name in (*WORKLOAD, *CONDITIONS) if name != "driver"]
    shares = defaultdict(list)
    for similar in group_by(on_one_node, *fields).values():
        speeds = {node: median_speed(runs[-5:]) for node, runs in group_by(similar, "node").items()}
        if len(speeds) > 1:
            for node, speed in speeds.items():
                shares[node].append(speed / statistics.median_high(speeds.values()))
    return {node: statistics.geometric_mean(shares[node]) for node in sorted(shares)}


def slow_nodes(results: Results) -> dict[str, float]:
    return {node: share for node, share in node_shares(results).items() if share < _SLOW_NODE}


@dataclass(frozen=True)
class Estimate:
    value: float
    log_variance: float
    degrees_of_freedom: int


def estimate(runs: Sequence[BenchResult]) -> Estimate:
    """Estimate the throughput. A single run is cut into blocks, because neighbouring steps are not independent."""
    logs = [math.log(run.images_per_second or 1) for run in runs]
    value = math.exp(statistics.fmean(logs))
    if len(runs) == 1:
        steps = runs[0].step_seconds
        count = min(_BLOCKS, len(steps))
        edges = [len(steps) * block // count for block in range(count + 1)]
        logs = [math.log(statistics.fmean(steps[start:end])) for start, end in itertools.pairwise(edges)]
    return Estimate(value, statistics.variance(logs) / len(logs) if len(logs) > 1 else 0, len(logs) - 1)


def interval(baseline: Estimate, candidate: Estimate) -> tuple[float, float] | None:
    """Return Welch's 95% interval of candidate / baseline, found on logarithms. None if either has only one step."""
    if not (baseline.degrees_of_freedom and candidate.degrees_of_freedom):
        return None
    variance = baseline.log_variance + candidate.log_variance
    denominator = sum(side.log_variance**2 / side.degrees_of_freedom for side in (baseline, candidate))
    degrees = variance**2 / denominator if denominator else 1
    # Rounding the degrees of freedom down makes the interval wider, never narrower.
    t = _T[max(row for row in _T if row <= degrees + 1e-6)]
    factor = math.exp(min(t * math.sqrt(variance), 20))
    ratio = candidate.value / baseline.value
    return ratio / factor, ratio * factor
