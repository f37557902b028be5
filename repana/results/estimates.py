"""Estimates with jackknife replicates, and paired tests of their differences.

*Replicates* are a statistic on all rows, followed by the same statistic with each group left out in turn. Layers,
token groups and models leave out the same sentences (or seeds), so the differences of their replicates are replicates
of their difference. Every comparison that repana makes goes through this module.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from repana._utils.errors import RepanaError

FALSE_ALARM_RATE = 0.05
_ROUNDING = 1e-6  # relative to the values: a smaller difference is float32 rounding, however precisely it is known


def interval(replicates: Sequence[float] | np.ndarray, comparisons: int = 1) -> tuple[float, float]:
    """Return the 95% interval of a statistic: its value, plus and minus Student's t times the jackknife error.

    With `comparisons` above 1, the interval is widened so that this many of them hold together (Bonferroni).
    """
    value, left_out = replicates[0], np.asarray(replicates[1:])
    groups = len(left_out)
    if groups < 2:
        raise RepanaError(f"An interval needs two groups or more, and there are {groups}.", hint="Use more sentences.")
    half = stdtrit(groups - 1, 1 - FALSE_ALARM_RATE / 2 / comparisons) * np.sqrt((groups - 1) * left_out.var())
    return float(value - half), float(value + half)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval and, where they were saved, the replicates behind that interval."""

    value: float
    low: float
    high: float
    replicates: tuple[float, ...] = ()

    @classmethod
    def from_replicates(cls, replicates: Sequence[float] | np.ndarray) -> "Estimate":
        """Build an estimate from its replicates. A single value has no interval."""
        if len(replicates) == 1:
            return cls(float(replicates[0]), math.nan, math.nan)
        return cls(float(replicates[0]), *interval(replicates), tuple(replicates))

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Estimate":
        """Build an estimate from a result row, whose `replicates` are numbers, text from a table, or absent."""
        saved: Any = row.get("replicates")
        replicates = saved.split() if isinstance(saved, str) else saved if np.ndim(saved) else ()
        return cls(row["value"], row["low"], row["high"], tuple(map(float, replicates)))

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        """Build an estimate without uncertainty, such as a threshold."""
        return cls(value, value, value)

    def __add__(self, other: "Estimate") -> "Estimate":
        """Add replicate by replicate. If the two cannot be paired, take the widest interval that theirs allow."""
        mine, theirs = self._replicates_like(other), other._replicates_like(self)
        if mine and len(mine) == len(theirs):
            return Estimate.from_replicates(np.add(mine, theirs))
        return Estimate(self.value + other.value, self.low + other.low, self.high + other.high)

    def __mul__(self, factor: float) -> "Estimate":
        low, high = sorted([factor * self.low, factor * self.high])
        return Estimate(factor * self.value, low, high, tuple(factor * value for value in self.replicates))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def exceeds(self, other: "Estimate", comparisons: int = 1) -> bool:
        """Return whether this is clearly above `other`, as one of `comparisons` tests that could have been made.

        >>> first, second = Estimate.from_replicates([5, 4, 6, 5]), Estimate.from_replicates([4, 3, 5, 4])
        >>> first.low < second.high, first.exceeds(second)
        (True, True)
        """
        difference = self - other
        low = interval(difference.replicates, comparisons)[0] if difference.replicates else difference.low
        return bool(low > _ROUNDING * max(abs(self.value), abs(other.value)))

    def differs_from(self, other: "Estimate", comparisons: int = 1) -> bool:
        """Return whether either estimate is clearly above the other."""
        return self.exceeds(other, comparisons) or other.exceeds(self, comparisons)

    def _replicates_like(self, other: "Estimate") -> tuple[float, ...]:
        """Return the replicates. An exact value pairs with anything, so it is repeated to match `other`."""
        if not self.replicates and self.low == self.high:
            return (self.value,) * len(other.replicates)
        return self.replicates


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of several estimates, paired where their replicates allow."""
    return sum(estimates[1:], estimates[0]) * (1 / len(estimates))


def pairs_among(count: int) -> int:
    """Return the number of comparisons that picking two of `count` values implies."""
    return max(1, math.comb(count, 2))


def ties_with_best(estimates: Sequence[Estimate]) -> list[bool]:
    """Mark the estimates that are not clearly below the highest one.

    If all true values are equal, all are marked 95% of the time or more. Clear losers are dropped and the rest are
    tested again with a smaller correction, so that a few poor layers do not blur the comparison of the good ones.
    """
    best, tied = max(estimates, key=lambda estimate: estimate.value), list(range(len(estimates)))
    while True:
        remaining = [index for index in tied if not best.exceeds(estimates[index], pairs_among(len(tied)))]
        if remaining == tied:
            return [index in tied for index in range(len(estimates))]
        tied = remaining


def replicates_as_text(replicates: Sequence[float] | np.ndarray) -> str:
    """Format replicates for one cell of a table."""
    return " ".join(f"{value:.10g}" for value in replicates)
