"""Intrinsic dimension from the distances to each row's two nearest neighbours (TwoNN; Facco et al. 2017)."""

import math

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix, safe_scale, widened
from repana.measures.kernels.search import centre_of, distances_to, search

MIN_ROWS = 10
_KEPT_SHARE = 0.9
_SKETCH_WIDTH = 16  # random directions; they keep a distance to within a factor of about two
_SKETCH_ROWS = 512


def intrinsic_dimension(x: Array) -> float:
    """Estimate the dimension of the manifold that rows lie on, by TwoNN (Facco et al. 2017).

    Let mu be a row's Euclidean distance to its second neighbour over that to its first. The estimate is the slope,
    through the origin, of -ln(1 - i/n) against the i-th smallest ln mu, without the largest 10%. Equal rows count
    once. Shifts, rotations and uniform scaling leave it unchanged. It **depends on the number of rows**, and is too
    low for dimensions above about 10, so compare it only between samples of one size.

    Args:
        x: (n, d) rows, of which at least 10 are different.

    Returns:
        A positive number of dimensions, which need not be whole.

    Examples:
        >>> plane = np.random.default_rng(0).random((2000, 2)) @ [[1, 2, 0, 1], [0, 1, 3, 1]]
        >>> round(intrinsic_dimension(plane))
        2
    """
    rows = widened(as_matrix(x, "x")).unique(dim=0)
    if len(rows) < MIN_ROWS:
        raise RepanaError(f"TwoNN needs {MIN_ROWS} different rows, and x has {len(rows)}.", hint="Pass more rows.")
    (dimension,) = replicates(rows, np.zeros(len(rows), dtype=int))
    if math.isnan(dimension):
        raise RepanaError(
            "Most rows of x have two equally near neighbours, as on a grid, so TwoNN is not defined.",
            hint="Pass continuous values.",
        )
    return float(dimension)


def replicates(states: Tensor, groups: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of the dimension of distinct rows, or NaN where it is not defined.

    A group that is left out is no longer anyone's neighbour either. A single group gives only the value on all rows.
    """
    names = np.unique(groups)
    by_group = _nearest_in_each_group(states, [np.flatnonzero(groups == name) for name in names])
    values = [_slope(by_group)]
    for index, name in enumerate(names if len(names) > 1 else ()):
        values.append(_slope(np.delete(by_group[groups != name], index, axis=1)))
    return np.array(values)


def distinct_rows(states: Tensor, tolerance: float, most: int) -> np.ndarray:
    """Return the indices of the first `most` rows that do not repeat an earlier one.

    A repeat lies within about `tolerance` times its length of an earlier row. Tokens with the same prefix get such
    states from a causal model when they are in different batches, and their distances are only rounding noise.
    """
    normal = np.random.default_rng(0).normal(size=(states.shape[1], _SKETCH_WIDTH))
    directions = torch.from_numpy(normal / math.sqrt(_SKETCH_WIDTH)).to(states.device)
    sketches, kept = [], list[int]()
    for start in range(0, len(states), _SKETCH_ROWS):
        block = states[start : start + _SKETCH_ROWS].double()
        sketches.append(block @ directions)
        is_near = torch.cdist(sketches[-1], torch.cat(sketches)) <= tolerance * block.norm(dim=1, keepdim=True)
        kept += (start + np.flatnonzero(~is_near.tril_(start - 1).cpu().numpy().any(1))).tolist()
        if len(kept) >= most:
            break
    return np.array(kept[:most], dtype=int)


def _nearest_in_each_group(states: Tensor, members: list[np.ndarray]) -> np.ndarray:
    """Return (rows, groups, 2) distances to the two nearest other rows of each group, or infinity if it has fewer."""
    states = states * safe_scale(states)
    centred = states - centre_of(states)
    lengths, own = centred.norm(dim=1), torch.arange(len(states), device=states.device)[:, None]
    nearest = np.full((len(states), len(members), 2), np.inf)
    for group, indices in enumerate(members):
        pool = torch.from_numpy(indices).to(states.device)
        found = pool[search(centred, centred[pool], min(3, len(pool)), lengths)]
        distances = distances_to(states, states, found).masked_fill_(found == own, math.inf).sort().values[:, :2]
        nearest[:, group, : distances.shape[1]] = distances.cpu().numpy()
    return nearest


def _slope(distances: np.ndarray) -> float:
    """Fit the dimension, given (rows, ...) distances that include each row's two smallest."""
    first, second = np.partition(distances.reshape(len(distances), -1), 1)[:, :2].T
    logs = np.sort(np.log(second / first))[: int(_KEPT_SHARE * len(first))]
    if np.median(logs) < 1e-5:  # ties, which only rounding separates
        return math.nan
    return float(logs @ -np.log1p(-np.arange(1, len(logs) + 1) / len(first)) / (logs @ logs))
