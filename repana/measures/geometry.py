"""How a cloud of states fills its space."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures import jackknife
from repana.measures.arrays import Array, as_matrix, unit_rows
from repana.measures.moments import Moments
from repana.measures.products import inner

_TILE = 1024


def uniformity(x: Array) -> float:
    """ln mean exp(-2 |u - v|^2) over distinct pairs of the rows of `x` (n, d), each scaled to length 1.

    Wang and Isola (2020). It lies in [-8, 0], and lower is more uniform: 0 is collapse on one direction, and points
    spread evenly on a sphere give -4 + ln 0F1(; d/2; 4), which tends to -4. The rows are not centred.

    >>> round(uniformity(100 * np.eye(4)), 6)
    -4.0
    """
    units = unit_rows(as_matrix(x, "x"), "x")
    if len(units) < 2:
        raise RepanaError("Uniformity is a mean over pairs, and x has one row. Pass two or more.")
    return math.log(kernel_sums([units]).item() / (len(units) * (len(units) - 1)))


def uniformity_bound(width: int) -> float:
    """That of points spread evenly on the sphere, which no distribution goes below: -4 + ln 0F1(; d/2; 4)."""
    return math.log1p(np.cumprod([4 / (n * (width / 2 + n - 1)) for n in range(1, 30)]).sum()) - 4


def uniformity_replicates(states: Tensor, groups: np.ndarray) -> np.ndarray:
    units = [unit_rows(states[groups == group], "the states") for group in np.unique(groups)]
    sums, pairs = (
        jackknife.over_pairs(of(units))[: None if len(units) > 1 else 1] for of in (kernel_sums, pair_counts)
    )
    return np.log(sums / pairs)


def kernel_sums(groups: Sequence[Tensor]) -> np.ndarray:
    """(groups, groups) sums of exp(-2 |u - v|^2) over ordered pairs of distinct unit rows."""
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
    """(groups, groups) sums of cosines over ordered pairs of distinct unit rows."""
    totals = torch.stack([rows.sum(0, dtype=torch.float64) for rows in groups]).cpu().numpy()
    return totals @ totals.T - np.diag([len(rows) for rows in groups])


def pair_counts(groups: Sequence[Tensor]) -> np.ndarray:
    """(groups, groups) numbers of ordered pairs of distinct rows."""
    sizes = np.array([len(rows) for rows in groups])
    return np.outer(sizes, sizes) - np.diag(sizes)


def singular_values(moments: Moments) -> np.ndarray:
    """Those of the uncentred rows over sqrt(n), largest first, with 0 for what is only rounding."""
    squares = torch.linalg.eigvalsh(moments.mean_products).flip(0)
    return torch.where(squares > 1e-13 * squares[0], squares, 0).sqrt().cpu().numpy()


def effective_rank(spectrum: np.ndarray) -> float:
    """exp of the entropy of the singular values, scaled to sum to 1 (Roy and Vetterli 2007): from 1 to the rank."""
    shares = spectrum[spectrum > 0] / spectrum.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def top_variance_share(moments: Moments, dimensions: int) -> float:
    """The share of all variance that lies in the `dimensions` columns with the most. NaN if the rows do not vary."""
    variances = moments.covariance.diagonal()
    if variances.sum() <= 1e-12 * moments.mean_x.square().sum():
        return math.nan
    return float(variances.topk(min(dimensions, len(variances))).values.sum() / variances.sum())
