"""The best depth for a number of parameters: the fit of Levine et al. (2020) to language models of 6 to 48 blocks."""

import math
from bisect import bisect_left

_LOG_WIDTH, _GROWTH = 5.039, 0.0555
FITTED_DEPTHS = (6, 48)
TOLERATED = (0.8, 1.25)
"""Ratios of a model's depth to the best one. The limits are ours."""
_MILLIONTHS = 10**6


def size_of(depth: float, width: float) -> float:
    """The weights of blocks whose feed-forward size is four times the width."""
    return 12 * depth * width**2


def transition_width(depth: float) -> float:
    return math.exp(_LOG_WIDTH + _GROWTH * depth)


def transition_size(depth: float) -> float:
    """The size at which this depth is the best."""
    return size_of(depth, transition_width(depth))


def best_depth(size: float) -> float:
    return bisect_left(range(1000 * _MILLIONTHS), size, key=lambda n: transition_size(n / _MILLIONTHS)) / _MILLIONTHS


def width_for(size: float, depth: int, heads: int) -> int:
    """The multiple of the heads that comes nearest to spending the budget."""
    return heads * max(1, round(math.sqrt(size / (12 * depth)) / heads))


def in_words(size: float) -> str:
    rounded = float(f"{size:.3g}")
    unit, suffix = next(one for one in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K"), (1, "")) if rounded >= one[0])
    return f"{rounded / unit:g}{suffix}"
