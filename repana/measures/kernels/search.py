"""Find each query's nearest rows by blocked matrix products."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from repana.measures.arrays import BLOCK_ROWS
from repana.measures.kernels.products import BFLOAT16_IS_FAST, inner, inner_each

_BLOCK_ENTRIES = 1 << 22
_MOST_ENTRIES = 7 << 20  # above 32 MB, malloc takes fresh pages from the system every time
_BUNDLE = 32
_LONGEST_IN_HALF = 128  # so that no score passes 3 x 128^2, under float16's largest number
_CANCELLATION = 1e-4  # below this share of |query|^2, a float32 squared distance keeps under three digits
_WORTH_SCREENING = 16_384  # rows of the pool
_TRIAL_QUERIES = 256
_BFLOAT16_STEP = 1.1 * 2**-8  # its rounding, and a tenth more for the float32 sums


def centre_of(x: Tensor) -> Tensor:
    """Return a central point. A median resists outliers, and subtracting it is often exact."""
    return x[:: max(1, len(x) // 255)].median(0).values


def nearest_in_half(queries: Tensor, pool: Tensor, k: int) -> Tensor:
    """Return each query's `k` nearest rows by a float16 product, for a GPU. Centre both sides first.

    Of two rows whose squared distances differ by under a thousandth of the squared lengths, it may take either.
    """
    longest = torch.maximum(queries.norm(dim=1).max(), pool.norm(dim=1).max())
    scale = _LONGEST_IN_HALF / longest.clamp(min=1e-30)
    pool = pool * scale
    return _smallest(inner((queries * scale).half(), (-2 * pool).half(), pool.square().sum(1).half()), k)[1]


def search(queries: Tensor, pool: Tensor, k: int, lengths: Tensor | None = None) -> Tensor:
    """Return the indices of each query's `k` Euclidean neighbours, nearest first. Centre both sides first.

    A caller that searches for the same queries many times may pass their `lengths`.
    """
    suits = BFLOAT16_IS_FAST and pool.is_cpu and pool.dtype == torch.float32 and len(queries) >= 4 * _TRIAL_QUERIES
    if not (suits and len(pool) >= max(_WORTH_SCREENING, 8 * _BUNDLE * _candidates(k))):
        return _search_all(queries, pool, k, lengths)
    found, sure = screen(queries, pool, k)
    if not sure.all():
        found[~sure] = _search_all(queries[~sure], pool, k)
    return found


def screen(queries: Tensor, pool: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Search among candidates that a bfloat16 product picks, and mark the queries whose result is provably exact.

    It gives up after the first queries if most are unsure, as when many rows are equal.
    """
    norms, step = _squared_lengths(pool), _block_rows(len(pool) // 2)
    scores = inner_each(queries.bfloat16().split(step), pool.bfloat16().mul_(-2), norms.bfloat16())
    found, sure = torch.zeros(len(queries), k, dtype=torch.long), torch.zeros(len(queries), dtype=torch.bool)
    for start in range(0, len(queries), step):
        batch = slice(start, start + step)
        rough, candidates = _smallest(next(scores), _candidates(k))
        distances, places = distances_to(queries[batch], pool, candidates).topk(k, largest=False)
        # A nearer row is no longer than `reach`, so rounding both sides and its norm leaves its score under `most`.
        length, radius = queries[batch].norm(dim=1), distances[:, -1]
        reach = (length + radius).clamp(max=norms.max().sqrt())
        most = radius**2 - length**2 + _BFLOAT16_STEP * reach * (4 * length + reach)
        found[batch], sure[batch] = candidates.gather(1, places), rough[:, -1] > most + _BFLOAT16_STEP * most.abs()
        if batch.stop >= _TRIAL_QUERIES and sure.sum() < batch.stop / 2:
            break
    return found, sure


def distances_to(queries: Tensor, pool: Tensor, indices: Tensor) -> Tensor:
    """Return each query's distances from the pool rows that `indices` lists for it, by plain differences."""
    step = max(1, _BLOCK_ENTRIES // (4 * indices.shape[1] * pool.shape[1]))
    blocks = zip(queries.split(step), indices.split(step), strict=True)
    return torch.cat([embedding(own, pool).sub_(block[:, None]).norm(dim=2) for block, own in blocks])


def _candidates(k: int) -> int:
    """Return how many candidates the screen keeps for `k` neighbours."""
    return max(32, 2 * k)


def _squared_lengths(rows: Tensor) -> Tensor:
    """Return each row's squared length, working in blocks to save memory."""
    return torch.cat([part.square().sum(1) for part in rows.split(BLOCK_ROWS)])


def _search_all(queries: Tensor, pool: Tensor, k: int, lengths: Tensor | None = None) -> Tensor:
    """Search the whole pool. Queries whose float32 distances cancel too much are searched again in float64."""
    norms, step = _squared_lengths(pool), _block_rows(len(pool))
    squares = (queries.norm(dim=1) if lengths is None else lengths).square()
    left, right = (-2 * queries, pool) if len(queries) < len(pool) else (queries, -2 * pool)  # copy the smaller
    scores, found = inner_each(left.split(step), right, norms), []
    for block, block_squares in zip(queries.split(step), squares.split(step), strict=True):
        best, indices = _smallest(next(scores), k)
        if (
            block.dtype == torch.float32
            and (doubtful := best[:, -1] + block_squares < _CANCELLATION * block_squares).any()
        ):
            indices[doubtful] = _search_all(block[doubtful].double(), pool.double(), k)
        found.append(indices)
    return torch.cat(found)


def _block_rows(pool: int) -> int:
    """Return how many queries to score at once: few enough for the cache, but 256 if memory allows."""
    return max(64, min(BLOCK_ROWS, _BLOCK_ENTRIES // pool), min(256, _MOST_ENTRIES // pool))


def _smallest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compute a faster `topk` of the smallest scores. They lie in the `k` bundles of columns with the lowest minima."""
    if k == 1:  # numpy's argmin is vectorised, and torch's is not
        first = torch.from_numpy(scores.numpy().argmin(1)) if scores.is_cpu else scores.argmin(1)
        return scores.gather(1, first[:, None]), first[:, None]
    bundles, device = scores.shape[1] // _BUNDLE, scores.device
    if bundles < 8 * k:
        return scores.topk(k, largest=False)
    minima = scores[:, : _BUNDLE * bundles].unflatten(1, (_BUNDLE, bundles)).amin(1)
    best_bundles = minima.topk(k, largest=False, sorted=False).indices
    columns = (best_bundles[:, :, None] + bundles * torch.arange(_BUNDLE, device=device)).flatten(1)
    spare = torch.arange(_BUNDLE * bundles, scores.shape[1], device=device)
    columns = torch.cat([columns, spare.expand(len(scores), -1)], dim=1)
    best, places = scores.gather(1, columns).topk(k, largest=False)
    return best, columns.gather(1, places)
