"""95% intervals from a delete-a-group jackknife.

*Replicates* are a statistic on all rows, followed by the same statistic with each group left out in turn.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from repana.results.estimates import interval

GROUPS = 10
Bounds = tuple[float, float]


def estimate(replicates: Sequence[float] | np.ndarray, bounds: Bounds = (-math.inf, math.inf)) -> dict[str, float]:
    """Return the result columns `value`, `low` and `high`, clipped to `bounds`. A single value has no interval."""
    ends = interval(replicates) if len(replicates) > 1 else (math.nan, math.nan)
    return dict(zip(("value", "low", "high"), np.clip([replicates[0], *ends], *bounds).tolist(), strict=True))


def over_values(values: Any) -> np.ndarray:
    """Return replicates of the mean of independent values, such as seeds' scores. They give Student's t interval."""
    values = np.asarray(values, dtype=float)
    return over_rows(np.mean, np.arange(len(values)), values) if len(values) else values


def over_rows(statistic: Callable[..., Any], groups: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Return replicates of `statistic(*columns)`, leaving out each distinct value of `groups` in turn.

    A single group gives only the value on all rows.
    """
    distinct = np.unique(groups)
    masks = [np.ones(len(groups), dtype=bool), *(groups != group for group in distinct if len(distinct) > 1)]
    return np.array([statistic(*(column[mask] for column in columns)) for mask in masks])


def over_test_folds(statistic: Callable[..., float], folds: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Like `over_rows`, for the held-out predictions of a cross-validation.

    The folds' scores are correlated, because each fold is training data for the others. The replicates are spread out
    so that their variance grows by 1 + K / (K - 1) for K folds (Nadeau and Bengio 2003).
    """
    replicates = over_rows(statistic, folds, *columns)
    count = len(replicates) - 1
    return replicates[0] + (replicates - replicates[0]) * math.sqrt(1 + count / max(1, count - 1))


def over_sums(parts: Sequence[Any]) -> Iterator[Any]:
    """Yield replicates of a total from each group's part of it: numbers, arrays or moments.

    A single group gives only the total.
    """
    whole = reduce(add, parts)
    yield whole
    for part in parts if len(parts) > 1 else ():
        yield whole - part


def over_listed_pairs(first: np.ndarray, second: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """Return replicates of a sum over pairs, given the groups of each pair's rows. Without `values`, count them."""
    cells = (first * GROUPS + second).ravel()
    return over_pairs(np.bincount(cells, None if values is None else values.ravel(), GROUPS**2).reshape(GROUPS, -1))


def over_pairs(sums: np.ndarray) -> np.ndarray:
    """Return replicates of a sum over pairs from its (groups, groups) parts. A pair is left out with either row."""
    whole = sums.sum()
    return np.array([whole, *(whole - sums.sum(0) - sums.sum(1) + sums.diagonal())])
