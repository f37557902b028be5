"""RSA, mutual kNN and distance correlation, which compare the distances between rows in one view and in another."""

import math
import warnings
import zlib

import numpy as np
import torch
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, directions, unit_rows
from repana.measures.neighbours import nearest_others
from repana.measures.similarity import ConstantStates, paired_matrices
from repana.measures.views.covariances import HIGH_CHANCE

MUTUAL_NEIGHBOURS = 10


def rsa(x: Array, y: Array) -> float:
    """Compute the representational similarity of two views.

    It is Spearman's correlation between the views' correlation distances (1 minus Pearson's r), over all pairs of
    rows. It is symmetric, and unchanged by uniform scaling. Time and memory grow with the square of the rows.

    Args:
        x: (n, a) rows. It needs three rows and two columns.
        y: (n, b) another view of the same rows.

    Returns:
        A similarity in [-1, 1], which is near 0 for unrelated views, and 0 if all distances of a view are equal.

    Examples:
        >>> x = [[1, 2, 3], [1, 3, 2], [3, 1, 0], [0, 0, 5]]
        >>> round(rsa(x, [[2 * value + 7 for value in row] for row in x]), 4)
        1.0
    """
    x, y = paired_matrices(x, y)
    if len(x) < 3 or min(x.shape[1], y.shape[1]) < 2:
        raise RepanaError(
            f"RSA got shapes {tuple(x.shape)} and {tuple(y.shape)}.", hint="Pass at least three rows and two columns."
        )
    return float((ranked_distances(x) * ranked_distances(y)).sum(dtype=torch.float64).clamp(-1, 1))


def ranked_distances(states: Tensor) -> Tensor:
    """Return the (n, n) ranks of the correlation distances, centred and scaled to norm 1, with a zero diagonal."""
    units = directions(states.double() - states.double().mean(1, keepdim=True)).cpu().numpy()
    ranks = rankdata(squareform(-units @ units.T, checks=False).round(12))  # equal rows must tie despite rounding
    matrix = torch.from_numpy(squareform(ranks - ranks.mean()))
    return (matrix / matrix.norm().clamp(min=1e-30)).float()


def mutual_knn(x: Array, y: Array, k: int = MUTUAL_NEIGHBOURS) -> float:
    """Compute the share of nearest neighbours that two views have in common (Huh et al. 2024).

    Each row's `k` nearest other rows are found by cosine, in each view. It is symmetric, and unchanged by rotations
    and by scaling any row. The rows are not centred. Among equal rows, each view picks at random, but repeatably. The
    value falls as rows are added, so compare it only between samples of one size.

    Args:
        x: (n, a) rows, none of them zero.
        y: (n, b) another view of the same rows.
        k: The number of neighbours, from 1 to n - 1.

    Returns:
        A similarity in [0, 1]. Unrelated views give k / (n - 1).

    Examples:
        >>> x, y = [[9, 1], [9, 2], [1, 9], [2, 9]], [[9, 1], [9, 2], [9, 4], [1, 9]]
        >>> mutual_knn(x, y, k=1)
        0.75
    """
    x, y = paired_matrices(x, y)
    if not isinstance(k, int | np.integer) or not 1 <= k < len(x):
        raise RepanaError(
            f"k = {k!r}, and each of the {len(x)} rows has {len(x) - 1} others.",
            hint="Choose a whole number from 1 up to that.",
        )
    return shared_neighbours(*(untied_neighbours(unit_rows(*side), int(k)) for side in ((x, "x"), (y, "y"))))


def untied_neighbours(states: Tensor, k: int) -> Tensor:
    """Return each row's `k` cosine neighbours among the other rows, with ties broken by an order that the states seed.

    If both views broke ties by row number, they would share neighbours even when they are unrelated.
    """
    rng = np.random.default_rng(zlib.crc32(states.cpu().numpy().tobytes()))
    order = torch.from_numpy(rng.permutation(len(states))).to(states.device)
    return order[nearest_others(states[order], k)][order.argsort()]


def shared_neighbours(first: Tensor, second: Tensor) -> float:
    """Return the share of entries that two (n, k) lists of neighbours have in common, row by row."""
    both = torch.cat([first, second], dim=1).sort().values
    return int((both[:, 1:] == both[:, :-1]).sum()) / first.numel()


def distance_correlation(x: Array, y: Array) -> float:
    """Compute the distance correlation of two views (Székely, Rizzo and Bakirov 2007).

    It is the square root of the correlation between the views' double-centred matrices of Euclidean distances, and
    detects nonlinear dependence too. It is symmetric, and unchanged by shifts, rotations and uniform scaling. With few
    rows and many columns it is high for unrelated views, and then warns. Time and memory grow with the square of the
    rows.

    Args:
        x: (n, a) rows.
        y: (n, b) another view of the same rows.

    Returns:
        A similarity in [0, 1]. With many rows, it tends to 0 only for independent views.

    Examples:
        >>> x, y = [[-1], [0], [1]] * 20, [[1], [0], [1]] * 20  # y is x squared, so their Pearson's r is 0
        >>> round(distance_correlation(x, y), 4)
        0.5623
    """
    first, second = map(centred_distances, paired_matrices(x, y))
    if not (first.any() and second.any()):
        raise ConstantStates
    if (chance := float(first.trace() * second.trace()) / (len(first) - 1)) > HIGH_CHANCE:
        warnings.warn(
            f"The distance correlation of {len(first)} rows is about {math.sqrt(chance):.2f} by chance alone. "
            "Compare it with that of shuffled rows.",
            stacklevel=2,
        )
    return distance_correlation_of(first, second)


def centred_distances(states: Tensor) -> Tensor:
    """Return the double-centred (n, n) Euclidean distances, scaled to norm 1 unless all are 0."""
    shifted = states.double() - states[0]  # so that a large mean costs no precision
    distances = torch.cdist(shifted, shifted).fill_diagonal_(0)
    means = distances.mean(0)
    distances.sub_(means).sub_(means[:, None]).add_(means.mean())
    return distances.div_(distances.norm().clamp(min=1e-300))


def distance_correlation_of(first: Tensor, second: Tensor) -> float:
    """Compute the distance correlation from two results of `centred_distances`."""
    return float((first * second).sum(dtype=torch.float64).clamp(0, 1).sqrt())
