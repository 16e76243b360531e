"""The confidence interval of a ratio of two throughputs: Welch's interval, on logarithms."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from hpcenv.spec.bench import BenchResult

# Student's t at 97.5%, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 10: 2.228, 15: 2.131, 30: 2.042}
_BLOCKS = 5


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
    """Return the 95% interval of candidate / baseline, or None if either has only one step."""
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
