"""Exact nearest neighbours, by blocked matrix products."""

from dataclasses import dataclass

import torch
from torch import Tensor

from repana.errors import RepanaError
from repana.measures.arrays import BLOCK_ROWS, Array, as_matrix, like, unit_rows, widened
from repana.measures.products import inner

_BLOCK_ENTRIES = 1 << 22
_BUNDLE = 32
_LONGEST_IN_HALF = 128  # so that no score passes 3 x 128^2, under float16's largest number
_CANCELLATION = 1e-4  # below this share of |query|^2, a float32 squared distance keeps under three digits


@dataclass(frozen=True)
class Neighbours:
    indices: Array
    """(queries, k) rows of the pool, nearest first."""
    distances: Array
    """(queries, k)."""


def nearest_neighbours(queries: Array, pool: Array, k: int, metric: str = "cosine") -> Neighbours:
    """The `k` rows of `pool` (m, d) that are nearest to each row of `queries` (n, d).

    `metric` is "cosine" (1 - cosine similarity, in [0, 2]) or "euclidean". A query that is in the pool finds itself.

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
    centre = centre_of(p)
    indices = search(q - centre, p - centre, k)

    # Expanded squares find the neighbours; plain differences measure them.
    step = max(1, _BLOCK_ENTRIES // (k * p.shape[1]))
    blocks = zip(q.split(step), indices.split(step), strict=True)
    distances, order = torch.cat([(p[found] - block[:, None]).norm(dim=2) for block, found in blocks]).sort(stable=True)
    if metric == "cosine":
        distances = distances.square() / 2
    return Neighbours(like(queries, indices.gather(1, order)), like(queries, distances))


def nearest_others(x: Tensor, k: int, queries: Array = slice(None)) -> Tensor:
    """The cosine neighbours of the rows `queries` among the other rows. A row's twin counts; the row does not."""
    if k >= len(x):
        raise RepanaError(f"k = {k}, but each of the {len(x)} rows has only {len(x) - 1} others. Choose a smaller k.")
    x = torch.nn.functional.normalize(x, dim=1)
    x = x - centre_of(x)
    own = torch.arange(len(x), device=x.device)[queries]
    found = search(x[own], x, k + 1)
    is_self = found == own[:, None]
    return found.gather(1, is_self.to(torch.uint8).argsort(dim=1, stable=True)[:, :k])


def nearest_cosine(queries: Tensor, pool: Tensor) -> Tensor:
    """Each query's one nearest row of the pool. A zero row is allowed, and is near to nothing."""
    queries, pool = (torch.nn.functional.normalize(x, dim=1) for x in (queries, pool))
    return search(queries - centre_of(pool), pool - centre_of(pool), 1)[:, 0]


def centre_of(x: Tensor) -> Tensor:
    """A central point. Outliers do not move a median, and it is one of the values, so subtracting it is often exact."""
    return x[:: max(1, len(x) // 255)].median(0).values


def nearest_in_half(queries: Tensor, pool: Tensor) -> Tensor:
    """Each query's nearest row by a float16 product, for a GPU. Centre both sides before.

    Of two rows whose squared distances differ by under a thousandth of the squared lengths, it may take either.
    """
    longest = torch.maximum(queries.norm(dim=1).max(), pool.norm(dim=1).max())
    scale = _LONGEST_IN_HALF / longest.clamp(min=1e-30)
    pool = pool * scale
    return inner((queries * scale).half(), (-2 * pool).half(), pool.square().sum(1).half()).argmin(1)


def search(queries: Tensor, pool: Tensor, k: int, lengths: Tensor | None = None) -> Tensor:
    """Indices of the `k` Euclidean neighbours of each query, nearest first. Centre both sides before.

    Whoever searches for the same queries again and again may pass their `lengths`.
    """
    norms, doubled, step = pool.square().sum(1), -2 * pool, _block_rows(len(pool))
    squares = (queries.norm(dim=1) if lengths is None else lengths).square()
    found = []
    for block, own in zip(queries.split(step), squares.split(step), strict=True):
        best, indices = _smallest(inner(block, doubled, norms), k)
        if block.dtype == torch.float32 and (doubtful := best[:, -1] + own < _CANCELLATION * own).any():
            indices[doubtful] = search(block[doubtful].double(), pool.double(), k)
        found.append(indices)
    return torch.cat(found)


def _block_rows(pool: int) -> int:
    """Scores that stay in the cache, but 256 queries if memory allows: each block reads the whole pool again."""
    return max(64, min(BLOCK_ROWS, _BLOCK_ENTRIES // pool), min(256, 8 * _BLOCK_ENTRIES // pool))


def _smallest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, sooner. The k smallest of a row lie in the k bundles of columns whose minima are smallest."""
    if k == 1:  # numpy's argmin is vectorised, and torch's is not
        first = torch.from_numpy(scores.numpy().argmin(1)) if scores.is_cpu else scores.argmin(1)
        return scores.gather(1, first[:, None]), first[:, None]
    bundles, device = scores.shape[1] // _BUNDLE, scores.device
    if bundles < 8 * k:
        return scores.topk(k, largest=False)
    minima = scores[:, : _BUNDLE * bundles].unflatten(1, (_BUNDLE, bundles)).amin(1)
    firsts = minima.topk(k, largest=False, sorted=False).indices
    columns = (firsts[:, :, None] + bundles * torch.arange(_BUNDLE, device=device)).flatten(1)
    spare = torch.arange(_BUNDLE * bundles, scores.shape[1], device=device)
    columns = torch.cat([columns, spare.expand(len(scores), -1)], dim=1)
    best, places = scores.gather(1, columns).topk(k, largest=False)
    return best, columns.gather(1, places)
