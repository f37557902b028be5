"""k-means, of a matrix or of rows that are read a piece at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix, like, safe_scale, widened
from repana.measures.kernels.lloyd import add_by, lloyd, seeding_rows, seeds, squared_errors, sums_by
from repana.measures.kernels.search import centre_of, nearest_in_half, search

METHODS = ("auto", "lloyd", "nearby", "split", "minibatch")
LARGE = 500_000_000  # rows times clusters; not the width, so that models of any size get one method
_PIECE_ROWS = 8192
_GPU_PIECE_ROWS = 65_536
_FITTED_ROWS = 131_072  # the most that are held to split one coarse cluster
_COARSE_ROWS = 256  # for each coarse cluster
_SEEDING_ROWS = 24  # for each centroid of a split
_SPLIT_ITERATIONS, _SPLIT_ROUNDS = 10, 16
_EPOCHS = 3
_LOCAL_ITERATIONS = (3, 5)  # after each pass over all centroids
_SHORTLIST = 4  # centroids that such a pass notes for each row
_NEIGHBOURHOOD, _CANDIDATES = 16, 112  # clusters that are handled together, and the centroids that their rows try
_NEARBY_ROUNDS, _NEARBY_TRIALS = 64, 4

Read = Callable[[np.ndarray], Tensor]
"""A function that returns a copy of some rows. They are requested in ascending order."""


@dataclass(frozen=True)
class Clustering:
    """The result of `kmeans`."""

    centroids: Array
    """(k, d)."""
    labels: Array
    """(n,) each row's nearest centroid."""
    inertia: float
    """The sum of squared distances from rows to their centroids."""
    clusters_used: int
    """Less than k when there are fewer than k distinct rows."""
    method: str = "lloyd"


def kmeans(x: Array, k: int, seed: int = 0, method: str = "auto") -> Clustering:
    """Cluster rows by k-means from a greedy k-means++ start, and assign each row to its nearest centroid.

    Args:
        x: (n, d) rows.
        k: The number of clusters, from 1 to n.
        seed: Seeds the start.
        method: "lloyd" iterates until at most 0.1% of the rows change cluster, or 50 times. "nearby" lets a row try
            only nearby centroids in most of its iterations. "split" finds sqrt(k) coarse
            clusters and runs Lloyd's algorithm within each. "minibatch" (Sculley 2010) makes three passes in random
            batches. "auto" is "lloyd" while n times k is under 500 million, and "nearby" from there.

    Returns:
        An object with `centroids` (k, d), `labels` (n,), `inertia`, `clusters_used` and `method`.

    Examples:
        >>> kmeans([[0.0], [2.0], [10.0], [12.0]], 2).inertia
        4.0
    """
    matrix = as_matrix(x, "x")
    found = cluster(lambda rows: widened(matrix[torch.from_numpy(rows)]), len(matrix), k, seed, method)
    return Clustering(like(x, found.centroids), like(x, found.labels), found.inertia, found.clusters_used, found.method)


def method_for(n: int, k: int, method: str) -> str:
    """Return the k-means method to use: `method` if it is valid, or for "auto", the choice for `n` and `k`."""
    if method not in METHODS:
        raise RepanaError(f"There is no k-means method {method!r}. Use one of: {', '.join(METHODS)}.")
    return method if method != "auto" else "lloyd" if n * k < LARGE else "nearby"


def cluster(read: Read, n: int, k: int, seed: int, method: str) -> Clustering:
    """Run k-means on `n` rows, on the device that `read` puts them on. Only "lloyd" holds them all at once."""
    if not 1 <= k <= n:
        raise RepanaError(f"k = {k}, but there are {n} rows. Choose k from 1 to {n}.")
    method, rng = method_for(n, k, method), np.random.default_rng(seed)
    sample = read(np.arange(n)[:: max(1, n // 255)])
    scale = safe_scale(sample)
    centre = centre_of(sample.mul_(scale))

    def centred(rows: np.ndarray) -> Tensor:
        return (read(rows) if scale == 1 else read(rows).mul_(scale)).sub_(centre)

    if method == "lloyd":
        rows = centred(np.arange(n))
        centroids, labels = lloyd(rows, seeds(rows, k, rng))
        errors = squared_errors(rows, centroids, labels)
    else:
        source = _kept_on_gpu(centred, n, sample)
        centroids = {"nearby": _nearby, "split": _split, "minibatch": _minibatch}[method](source, n, k, rng)
        labels, errors = _assign(source, n, centroids)
    inertia = float(errors.sum(dtype=torch.float64)) / scale / scale
    return Clustering((centroids + centre) / scale, labels, inertia, len(labels.unique()), method)


def _kept_on_gpu(read: Read, n: int, sample: Tensor) -> Read:
    """Return a reader that copies the rows to the GPU only once, if they fill at most half of its free memory."""
    if not sample.is_cuda or 2 * n * sample[0].nbytes > torch.cuda.mem_get_info(sample.device)[0]:
        return read
    rows = sample.new_empty(n, sample.shape[1])
    for piece in _pieces(np.arange(n), sample):
        rows[piece] = read(piece)
    return rows.__getitem__


def _nearby(read: Read, n: int, k: int, rng: np.random.Generator) -> Tensor:
    """Find centroids by Lloyd's algorithm with few iterations in which a row tries every centroid."""
    centroids = seeds(read(_sample(np.arange(n), seeding_rows(k), rng)), k, rng, _NEARBY_ROUNDS, _NEARBY_TRIALS)
    for iterations in _LOCAL_ITERATIONS:
        centroids = _refine(read, n, centroids, iterations, rng)
    return centroids


def _refine(read: Read, n: int, centroids: Tensor, iterations: int, rng: np.random.Generator) -> Tensor:
    """Make one iteration in which a row tries all centroids, and then `iterations` in which it tries nearby ones.

    The first notes each row's nearest few centroids. Clusters that lie close together form a neighbourhood, whose rows
    then try the centroids that are noted most often for them.
    """
    k = len(centroids)
    shortlists, sums = np.empty((n, min(k, _SHORTLIST)), dtype=np.int32), torch.zeros_like(centroids).double()
    for piece in _pieces(np.arange(n), centroids):
        rows = read(piece)
        nearest = _nearest(rows, centroids, shortlists.shape[1])
        shortlists[piece] = nearest.cpu().numpy()
        add_by(sums, rows, nearest[:, 0])
    labels = shortlists[:, 0].astype(np.int64)
    centroids = _means(sums, labels, centroids)
    centres = seeds(centroids, math.ceil(k / _NEIGHBOURHOOD), rng, _SPLIT_ROUNDS)
    neighbourhood_of = lloyd(centroids, centres, 5)[1].cpu().numpy()
    for _ in range(iterations):
        for members in _members(neighbourhood_of[labels]):
            votes = np.bincount(shortlists[members].ravel(), minlength=k)
            candidates = np.union1d(np.argsort(-votes, kind="stable")[:_CANDIDATES], labels[members])
            _reassign(read, members, centroids, candidates, labels, sums)
        centroids = _means(sums, labels, centroids)
    return centroids


def _reassign(
    read: Read, members: np.ndarray, centroids: Tensor, candidates: np.ndarray, labels: np.ndarray, sums: Tensor
) -> None:
    """Move some rows to the nearest of the candidate centroids, and update `labels` and the clusters' `sums`."""
    pool = centroids[candidates]
    for piece in _pieces(members, centroids):
        rows = read(piece)
        # Every product here has a new shape, for which `search` would compile a kernel.
        scores = torch.addmm(pool.square().sum(1), rows, pool.T, alpha=-2)
        chosen = candidates[scores.argmin(1).cpu().numpy()]
        moved = np.flatnonzero(chosen != labels[piece])
        for sign, clusters in ((-1, labels[piece][moved]), (1, chosen[moved])):
            add_by(sums, sign * rows[moved], torch.from_numpy(clusters).to(rows.device))
        labels[piece] = chosen


def _means(sums: Tensor, labels: np.ndarray, centroids: Tensor) -> Tensor:
    """Return the mean of each cluster. One without rows keeps its centroid."""
    counts = torch.from_numpy(np.bincount(labels, minlength=len(sums))).to(sums.device)[:, None]
    return torch.where(counts > 0, (sums / counts).to(centroids.dtype), centroids)


def _members(labels: np.ndarray) -> list[np.ndarray]:
    """Return the ascending rows of each label from 0 to the highest."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def _pieces(rows: np.ndarray, like: Tensor) -> list[np.ndarray]:
    """Split row numbers into the pieces that are read at once on the device of `like`."""
    step = _GPU_PIECE_ROWS if like.is_cuda else _PIECE_ROWS
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _split(read: Read, n: int, k: int, rng: np.random.Generator) -> Tensor:
    """Find centroids by splitting coarse clusters, each into a share of `k` equal to its share of the error.

    Centroids that a tight cluster cannot use go to the others.
    """
    count = math.isqrt(k)
    coarse = _fit(read(_sample(np.arange(n), _COARSE_ROWS * count, rng)), count, rng)
    labels, errors = (part.cpu().numpy() for part in _assign(read, n, coarse))
    sizes, errors = np.bincount(labels), np.bincount(labels, errors)
    members = _members(labels)
    unfilled, parts = [index for index in np.argsort(errors, kind="stable") if sizes[index]], dict[int, Tensor]()
    left = k
    while unfilled and left > k // 100:  # again only if the last had too few distinct rows for its share
        turn, unfilled = unfilled, []
        left += sum(len(parts.pop(index, ())) for index in turn)
        for place, index in enumerate(turn):
            others = turn[place + 1 :]
            share = errors[index] / max(errors[index] + errors[others].sum(), np.finfo(float).tiny)
            part_k = int(min(max(1, round(left * share), left - sizes[others].sum()), sizes[index], left - len(others)))
            parts[index] = _fit(read(_sample(members[index], max(_FITTED_ROWS, 8 * part_k), rng)), part_k, rng)
            left -= len(parts[index])
            unfilled += [index] if len(parts[index]) == part_k < sizes[index] else []
    centroids = torch.cat(list(parts.values()))
    return torch.cat([centroids, centroids[:1].expand(left, -1)])


def _fit(rows: Tensor, k: int, rng: np.random.Generator) -> Tensor:
    """Run a few Lloyd iterations, and return the centroids that have rows."""
    centre = centre_of(rows)
    sample = rows.sub_(centre)[torch.from_numpy(rng.permutation(len(rows))[: max(1024, _SEEDING_ROWS * k)])]
    centroids, labels = lloyd(rows, seeds(sample, k, rng, _SPLIT_ROUNDS), _SPLIT_ITERATIONS)
    return centroids[labels.unique()] + centre


def _minibatch(read: Read, n: int, k: int, rng: np.random.Generator) -> Tensor:
    """Find centroids by mini-batch k-means, where each is the mean of all rows assigned to it so far."""
    centroids = seeds(read(_sample(np.arange(n), seeding_rows(k), rng)), k, rng)
    counts = torch.zeros(k, 1, dtype=torch.long, device=centroids.device)
    for _ in range(_EPOCHS):
        for batch in np.array_split(rng.permutation(n), math.ceil(n / max(1024, k))):
            rows = read(np.sort(batch))
            labels = _nearest(rows, centroids)[:, 0]
            counts += labels.bincount(minlength=k)[:, None]
            centroids += (sums_by(rows.sub_(centroids[labels]), labels, k) / counts.clamp(min=1)).to(rows.dtype)
    return centroids


def _assign(read: Read, n: int, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Return every row's nearest centroid, and its squared distance from that centroid."""
    labels, errors = torch.empty(n, dtype=torch.long, device=centroids.device), centroids.new_empty(n)
    for piece in _pieces(np.arange(n), centroids):
        rows, block = read(piece), slice(piece[0], piece[-1] + 1)
        labels[block] = _nearest(rows, centroids)[:, 0]
        errors[block] = squared_errors(rows, centroids, labels[block])
    return labels, errors


def _nearest(rows: Tensor, centroids: Tensor, count: int = 1) -> Tensor:
    """Return the (rows, count) nearest centroids, using float16 on a GPU."""
    in_half = rows.is_cuda and rows.dtype == torch.float32
    return nearest_in_half(rows, centroids, count) if in_half else search(rows, centroids, count)


def _sample(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Draw at most `most` of the rows, in ascending order."""
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
