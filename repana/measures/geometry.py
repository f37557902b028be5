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
from repana.measures.similarity import paired_matrices

_TILE = 1024


def uniformity(x: Array) -> float:
    """Measure how evenly the directions of rows cover the sphere (Wang and Isola 2020).

    It is ln mean exp(-2 |u - v|^2) over distinct pairs of rows, each scaled to length 1. The rows are not centred.

    Args:
        x: (n, d) rows, none of them zero.

    Returns:
        A value in [-8, 0], where lower is more uniform. 0 is collapse on one direction, and points spread evenly on
        the sphere give -4 + ln 0F1(; d/2; 4), which tends to -4.

    Examples:
        >>> round(uniformity(100 * np.eye(4)), 6)
        -4.0
    """
    units = unit_rows(as_matrix(x, "x"), "x")
    if len(units) < 2:
        raise RepanaError("Uniformity is a mean over pairs, and x has one row. Pass two or more.")
    return math.log(kernel_sums([units]).item() / (len(units) * (len(units) - 1)))


def alignment(x: Array, y: Array) -> float:
    """Measure how close the two rows of each related pair are (Wang and Isola 2020).

    It is the mean of |u - v|^2 over the pairs, with each row scaled to length 1. It is symmetric. Rows that have
    collapsed on one direction are perfectly aligned, so read it together with `uniformity`.

    Args:
        x: (n, d) rows, none of them zero.
        y: (n, d) their partners, in the same space and the same order.

    Returns:
        A value in [0, 4], where lower is closer: 0 for equal directions, 2 for orthogonal ones, 4 for opposite ones.

    Examples:
        >>> round(alignment([[1, 0], [0, 1]], [[5, 0], [3, 0]]), 4)
        1.0
    """
    x, y = paired_matrices(x, y)
    if x.shape[1] != y.shape[1]:
        raise RepanaError(
            f"x has {x.shape[1]} columns and y has {y.shape[1]}.", hint="Pass pairs of rows from one space."
        )
    return min(4.0, float((unit_rows(x, "x") - unit_rows(y, "y")).square().sum(1).mean()))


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
    """Return the singular values of the uncentred rows over sqrt(n), largest first."""
    return singular_values_from(moments.mean_products)


def singular_values_from(products: Tensor) -> np.ndarray:
    """Return the singular values of x, largest first, given x^T x or x x^T. Rounding noise becomes 0."""
    squares = torch.linalg.eigvalsh(products).flip(0)
    return torch.where(squares > 1e-13 * squares[0], squares, 0).sqrt().cpu().numpy()


def effective_rank(x: Array) -> float:
    """Count the directions that rows use, each weighted by its singular value (Roy and Vetterli 2007).

    It is exp of the entropy of the singular values, scaled to sum to 1. The rows are not centred, so a large mean
    lowers it. Rotations and uniform scaling leave it unchanged. It grows with the number of rows.

    Args:
        x: (n, d) rows, not all of them zero.

    Returns:
        A value from 1 to the rank of `x`, which it reaches if all nonzero singular values are equal.

    Examples:
        >>> round(effective_rank([[2, 0, 0], [0, 2, 0], [0, 0, 0]]), 4)
        2.0
    """
    x = as_matrix(x, "x")
    if not x.any():
        raise RepanaError("x is zero, so it has no effective rank.", hint="Pass rows that are not all zero.")
    return rank_of_spectrum(singular_values(Moments.of(x if len(x) >= x.shape[1] else x.T)))


def rank_of_spectrum(spectrum: np.ndarray) -> float:
    """Return the effective rank of a matrix with these singular values."""
    shares = spectrum[spectrum > 0] / spectrum.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def top_variance_share(moments: Moments, dimensions: int) -> float:
    """Return the share of variance in the `dimensions` columns that vary most, or NaN if the rows do not vary."""
    variances = moments.covariance.diagonal()
    if variances.sum() <= 1e-12 * moments.mean_x.square().sum():
        return math.nan
    return float(variances.topk(min(dimensions, len(variances))).values.sum() / variances.sum())


def isoscore(x: Array) -> float:
    """Measure how evenly the variance of rows is spread over all directions (Rudman et al. 2022).

    It is (PR - 1) / (d - 1), where the participation ratio PR is the squared sum of the covariance's eigenvalues over
    the sum of their squares. Shifts, rotations and uniform scaling leave it unchanged, so unlike `uniformity` it
    ignores a shared mean. Few rows lower it: isotropic noise scores about n / (n + d).

    Args:
        x: (n, d) rows that are not all equal. It needs two columns.

    Returns:
        A value in [0, 1]: 0 if one direction holds all the variance, and 1 if all directions hold the same.

    Examples:
        >>> round(isoscore([[1, 0, 7], [-1, 0, 7], [0, 1, 7], [0, -1, 7]]), 4)
        0.5
    """
    x = as_matrix(x, "x")
    if x.shape[1] < 2:
        raise RepanaError("IsoScore compares directions, and x has one column.", hint="Pass two or more.")
    if math.isnan(score := isoscore_of(Moments.of(x), 4 * torch.finfo(torch.float64).eps)):
        raise RepanaError("All rows of x are the same, so they have no IsoScore.", hint="Pass rows that vary.")
    return score


def isoscore_of(moments: Moments, rounding: float) -> float:
    """Return the IsoScore, or NaN if there is one column or the rows vary by at most `rounding` times their mean."""
    covariance = moments.covariance
    variance = covariance.trace()
    if len(covariance) < 2 or variance <= rounding**2 * moments.mean_x.square().sum():
        return math.nan
    participation = 1 / float((covariance / variance).square().sum())  # the norms need no eigenvalues
    return min(max((participation - 1) / (len(covariance) - 1), 0.0), 1.0)
