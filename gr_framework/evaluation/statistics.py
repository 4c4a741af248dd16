"""Whether one configuration is better than another, or only luckier."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    margin: float | None  # None for a single value, which says nothing of its noise
    size: int

    @property
    def above_zero(self) -> bool:
        return self.margin is not None and self.mean > self.margin


def confidence_interval(values: Sequence[float]) -> Interval:
    """Student's interval for the mean of independent values, such as the differences of paired runs."""
    from scipy.stats import t

    if (count := len(values)) < 2:
        return Interval(fmean(values), None, count)
    return Interval(fmean(values), float(t.ppf((1 + CONFIDENCE) / 2, count - 1)) * stdev(values) / count**0.5, count)
