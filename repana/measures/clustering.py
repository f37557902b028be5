"""k-means."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repana.errors import RepanaError
from repana.measures.arrays import BLOCK_ROWS, Array, as_matrix, like, widened
from repana.measures.neighbours import centre_of, search
from repana.measures.products import inner

_MAX_ITERATIONS = 50
_SETTLED = 1e-3  # the share of rows that may still change cluster at the end
_SEEDING_ROUNDS = 512


@dataclass(frozen=True)
class Clustering:
    centroids: Array
    """(k, d)."""
    labels: Array
    """(n,) each row's nearest centroid."""
    inertia: float
    """The sum of squared distances from rows to their centroids."""
    clusters_used: int
    """Less than k when there are fewer than k distinct rows."""


def kmeans(x: Array, k: int, seed: int = 0) -> Clustering:
    """Clusters the rows of `x` (n, d) by Lloyd's algorithm, from a greedy k-means++ start.

    It stops when at most 0.1% of the rows change cluster, or after 50 iterations.

    >>> kmeans([[0.0], [2.0], [10.0], [12.0]], 2).inertia
    4.0
    """
    rows = widened(as_matrix(x, "x"))
    if not 1 <= k <= len(rows):
        raise RepanaError(f"k = {k}, but there are {len(rows)} rows. Choose k from 1 to {len(rows)}.")
    centre = centre_of(rows)
    rows = rows - centre
    centroids = _seed(rows, k, np.random.default_rng(seed))
    labels = search(rows, centroids, 1)[:, 0]
    sums = _sums(rows, labels, k)
    for _ in range(_MAX_ITERATIONS):
        centroids = _move(rows, centroids, labels, sums)
        before, labels = labels, search(rows, centroids, 1)[:, 0]
        changed = (labels != before).nonzero()[:, 0]
        if len(changed) <= _SETTLED * len(rows):
            break
        sums += _sums(rows[changed], labels[changed], k) - _sums(rows[changed], before[changed], k)
    inertia = float(_errors(rows, centroids, labels).sum(dtype=torch.float64))
    return Clustering(like(x, centroids + centre), like(x, labels), inertia, len(labels.unique()))


def _seed(rows: Tensor, k: int, rng: np.random.Generator) -> Tensor:
    """k-means++ on a sample: each round draws candidates by squared distance and keeps those that help most."""
    sample = rows[torch.from_numpy(rng.permutation(len(rows))[: max(8192, 8 * k)])]
    norms = sample.square().sum(1)
    per_round = math.ceil(k / _SEEDING_ROUNDS)
    chosen = [0]
    nearest = (sample - sample[0]).square().sum(1)
    while len(chosen) < k and nearest.sum() > 0:
        weights = nearest.cpu().double().numpy()
        drawn = rng.choice(len(sample), per_round * (2 + int(math.log(k))), p=weights / weights.sum())
        candidates = torch.from_numpy(np.unique(drawn)).to(rows.device)
        distances = inner(sample, -2 * sample[candidates], norms[candidates]).add_(norms[:, None])
        distances = torch.minimum(distances.clamp_(min=0), nearest[:, None])
        best = distances.sum(0).argsort(stable=True)[: min(per_round, k - len(chosen))]
        chosen += candidates[best].tolist()
        nearest = distances[:, best].amin(1)
    return sample[chosen + [0] * (k - len(chosen))]


def _move(rows: Tensor, centroids: Tensor, labels: Tensor, sums: Tensor) -> Tensor:
    """Each centroid goes to the mean of its rows, and one without rows goes to a row that is badly served."""
    counts = labels.bincount(minlength=len(centroids))[:, None]
    moved = torch.where(counts > 0, (sums / counts).to(rows.dtype), centroids)
    empty = (counts == 0).nonzero()[:, 0]
    if len(empty):
        errors = _errors(rows, moved, labels)
        worst = errors.topk(min(len(empty), int((errors > 0).sum()))).indices
        moved[empty[: len(worst)]] = rows[worst]
    return moved


def _sums(rows: Tensor, labels: Tensor, k: int) -> Tensor:
    """In float64, so that rows can come and go without drift, and the mean of equal rows is that row."""
    sums = rows.new_zeros(k, rows.shape[1], dtype=torch.float64)
    for block, own in zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True):
        sums.index_add_(0, own, block.double())
    return sums


def _errors(rows: Tensor, centroids: Tensor, labels: Tensor) -> Tensor:
    blocks = zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True)
    return torch.cat([(block - centroids[own]).square_().sum(1) for block, own in blocks])
