"""The optimal depth of a Transformer for a given number of parameters.

The law is the fit of Levine et al. (2020) to language models of 6 to 48 blocks. "Size" always means the number of
parameters in the blocks, without embeddings.
"""

import math
from bisect import bisect_left

_LOG_WIDTH, _GROWTH = 5.039, 0.0555
FITTED_DEPTHS = (6, 48)
TOLERATED_DEPTH_RATIOS = (0.8, 1.25)
"""The range of depth / optimal depth that counts as near-optimal. These limits are repana's, not the paper's."""
_GRID_POINTS_PER_BLOCK = 10**6


def count_block_parameters(depth: float, width: float) -> float:
    """Return the number of block parameters, assuming a feed-forward size of four times the width."""
    return 12 * depth * width**2


def transition_width(depth: float) -> float:
    """Return the width at which `depth` is the optimal depth."""
    return math.exp(_LOG_WIDTH + _GROWTH * depth)


def transition_size(depth: float) -> float:
    """Return the number of block parameters at which `depth` is the optimal depth."""
    return count_block_parameters(depth, transition_width(depth))


def best_depth(size: float) -> float:
    """Return the optimal (fractional) depth for `size` block parameters, found by bisection."""
    grid = range(1000 * _GRID_POINTS_PER_BLOCK)
    index = bisect_left(grid, size, key=lambda point: transition_size(point / _GRID_POINTS_PER_BLOCK))
    return index / _GRID_POINTS_PER_BLOCK


def width_for(size: float, depth: int, heads: int) -> int:
    """Return the width, a multiple of `heads`, that brings a model of this depth closest to `size` parameters."""
    return heads * max(1, round(math.sqrt(size / (12 * depth)) / heads))


def format_size(size: float) -> str:
    """Format a parameter count with three significant digits, such as "1.23M"."""
    rounded = float(f"{size:.3g}")
    units = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K"), (1, ""))
    unit, suffix = next((unit, suffix) for unit, suffix in units if rounded >= unit)
    return f"{rounded / unit:g}{suffix}"
