"""Measures of how a set of states fills its space."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures import jackknife
from repana.measures.arrays import Array, as_matrix, unit_rows
from repana.measures.kernels.products import inner
from repana.measures.moments import Moments

_TILE = 1024


def uniformity(x: Array) -> float:
    """Measure how evenly the directions of rows cover the sphere (Wang and Isola 2020).

    It is ln mean exp(-2 |u - v|^2) over distinct pairs of rows, each scaled to length 1. The rows are not centred.

    Args:
        x: (n, d) rows, none of them zero.

    Returns:
        A value in [-8, 0], where lower is more uniform. 0 is collapse on one direction, and points spread evenly on
        the sphere give -4 + ln 0F1(; d/2; 4), which tends to -4.

    Example:
        >>> round(uniformity(100 * np.eye(4)), 6)
        -4.0
    """
    units = unit_rows(as_matrix(x, "x"), "x")
    if len(units) < 2:
        raise RepanaError("Uniformity is a mean over pairs, and x has one row. Pass two or more.")
    return math.log(kernel_sums([units]).item() / (len(units) * (len(units) - 1)))


def uniformity_bound(width: int) -> float:
    """Return the lowest uniformity that a distribution can have at this width: -4 + ln 0F1(; d/2; 4)."""
    return math.log1p(np.cumprod([4 / (n * (width / 2 + n - 1)) for n in range(1, 30)]).sum()) - 4


def uniformity_replicates(states: Tensor, groups: np.ndarray) -> np.ndarray:
    """Return the jackknife replicates of uniformity, given each row's group."""
    units = [unit_rows(states[groups == group], "the states") for group in np.unique(groups)]
    sums, pairs = (
        jackknife.over_pairs(of(units))[: None if len(units) > 1 else 1] for of in (kernel_sums, pair_counts)
    )
    return np.log(sums / pairs)


def kernel_sums(groups: Sequence[Tensor]) -> np.ndarray:
    """Return (groups, groups) sums of exp(-2 |u - v|^2) over ordered pairs of distinct unit rows."""
    tiles = [(group, tile) for group, rows in enumerate(groups) for tile in rows.split(_TILE) if len(tile)]
    sums = np.zeros((len(groups), len(groups)))
    for index, (first, a) in enumerate(tiles):
        for second, b in tiles[index:]:
            # Every term is at least e^-8, so the sum needs no log-sum-exp.
            kernel = inner(a, b).clamp_(-1, 1).sub_(1).mul_(4).exp_()
            part = float((kernel.triu_(1) if a is b else kernel).sum())
            sums[first, second] += part
            sums[second, first] += part
    return sums


def cosine_sums(groups: Sequence[Tensor]) -> np.ndarray:
    """Return (groups, groups) sums of cosines over ordered pairs of distinct unit rows."""
    totals = torch.stack([rows.sum(0, dtype=torch.float64) for rows in groups]).cpu().numpy()
    return totals @ totals.T - np.diag([len(rows) for rows in groups])


def pair_counts(groups: Sequence[Tensor]) -> np.ndarray:
    """Return (groups, groups) counts of ordered pairs of distinct rows."""
    sizes = np.array([len(rows) for rows in groups])
    return np.outer(sizes, sizes) - np.diag(sizes)


def singular_values(moments: Moments) -> np.ndarray:
    """Return the singular values of the uncentred rows over sqrt(n), largest first. Rounding noise becomes 0."""
    squares = torch.linalg.eigvalsh(moments.mean_products).flip(0)
    return torch.where(squares > 1e-13 * squares[0], squares, 0).sqrt().cpu().numpy()


def effective_rank(spectrum: np.ndarray) -> float:
    """Return exp of the entropy of the singular values, scaled to sum to 1 (Roy and Vetterli 2007)."""
    shares = spectrum[spectrum > 0] / spectrum.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def top_variance_share(moments: Moments, dimensions: int) -> float:
    """Return the share of variance in the `dimensions` columns that vary most, or NaN if the rows do not vary."""
    variances = moments.covariance.diagonal()
    if variances.sum() <= 1e-12 * moments.mean_x.square().sum():
        return math.nan
    return float(variances.topk(min(dimensions, len(variances))).values.sum() / variances.sum())
