"""Exact nearest neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix, directions, like, safe_scale, unit_rows, widened
from repana.measures.kernels.search import centre_of, distances_to, search


@dataclass(frozen=True)
class Neighbours:
    """The result of `nearest_neighbours`."""

    indices: Array
    """(queries, k) rows of the pool, nearest first."""
    distances: Array
    """(queries, k)."""


def nearest_neighbours(queries: Array, pool: Array, k: int, metric: str = "cosine") -> Neighbours:
    """Find each query's exact nearest rows in a pool. A query that is in the pool finds itself.

    Args:
        queries: (n, d) rows.
        pool: (m, d) rows to search among.
        k: The number of neighbours, from 1 to m.
        metric: "cosine" (1 - cosine similarity, in [0, 2]) or "euclidean".

    Returns:
        An object with `indices` and `distances`, each (n, k), nearest first.

    Examples:
        >>> found = nearest_neighbours([[0.0, 0.0]], [[3.0, 4.0], [1.0, 0.0], [9.0, 9.0]], 2, "euclidean")
        >>> found.indices.tolist(), found.distances.tolist()
        ([[1, 0]], [[1.0, 5.0]])
    """
    if metric not in ("cosine", "euclidean"):
        raise RepanaError(f"There is no metric {metric!r}. Use 'cosine' or 'euclidean'.")
    q, p = widened(as_matrix(queries, "queries")), widened(as_matrix(pool, "pool"))
    if q.shape[1] != p.shape[1]:
        raise RepanaError(f"The queries have {q.shape[1]} columns and the pool has {p.shape[1]}. They must agree.")
    if not 1 <= k <= len(p):
        raise RepanaError(f"k = {k}, but the pool has {len(p)} rows. Choose k from 1 to {len(p)}.")
    dtype = torch.promote_types(q.dtype, p.dtype)
    q, p = q.to(p.device, dtype), p.to(dtype)
    if metric == "cosine":
        q, p = unit_rows(q, "queries"), unit_rows(p, "pool")
    if (scale := safe_scale(q, p)) != 1:
        q, p = q * scale, p * scale
    centre = centre_of(p)
    indices = search(q - centre, p - centre, k)

    # Expanded squares find the neighbours; plain differences measure them.
    distances, order = distances_to(q, p, indices).sort(stable=True)
    if metric == "cosine":
        distances = distances.square() / 2
    return Neighbours(like(queries, indices.gather(1, order)), like(queries, distances / scale))


def nearest_others(x: Tensor, k: int, queries: Array = slice(None)) -> Tensor:
    """Return the cosine neighbours of the rows `queries` among the other rows of `x`."""
    if k >= len(x):
        raise RepanaError(f"k = {k}, but each of the {len(x)} rows has only {len(x) - 1} others. Choose a smaller k.")
    x = directions(x)
    x = x - centre_of(x)
    query_rows = torch.arange(len(x), device=x.device)[queries]
    found = search(x[query_rows], x, k + 1)
    is_self = found == query_rows[:, None]
    return found.gather(1, is_self.to(torch.uint8).argsort(dim=1, stable=True)[:, :k])


def nearest_cosine(queries: Tensor, pool: Tensor) -> Tensor:
    """Return the index of each query's nearest row in the pool, by cosine. Zero rows are allowed."""
    queries, pool = directions(queries), directions(pool)
    return search(queries - centre_of(pool), pool - centre_of(pool), 1)[:, 0]
