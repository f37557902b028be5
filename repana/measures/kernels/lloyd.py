"""Lloyd's k-means algorithm, for rows that are centred and in memory."""

import math

import numpy as np
import torch
from torch import Tensor

from repana.measures.arrays import BLOCK_ROWS
from repana.measures.kernels.products import inner
from repana.measures.kernels.search import search

ITERATIONS = 50
_SETTLED = 1e-3  # the share of rows that may still change cluster at the end
_SEEDING_ROUNDS = 512


def lloyd(rows: Tensor, centroids: Tensor, iterations: int = ITERATIONS) -> tuple[Tensor, Tensor]:
    """Run Lloyd's algorithm until it settles, and return the centroids and each row's nearest one."""
    k, lengths = len(centroids), rows.norm(dim=1)
    labels = search(rows, centroids, 1, lengths)[:, 0]
    sums = sums_by(rows, labels, k)
    for _ in range(iterations):
        centroids = _move(rows, centroids, labels, sums)
        before, labels = labels, search(rows, centroids, 1, lengths)[:, 0]
        changed = (labels != before).nonzero()[:, 0]
        if len(changed) <= _SETTLED * len(rows):
            break
        sums += sums_by(rows[changed], labels[changed], k) - sums_by(rows[changed], before[changed], k)
    return centroids, labels


def seeding_rows(k: int) -> int:
    """Return how many rows to sample when choosing `k` starting centroids."""
    return max(8192, 8 * k)


def seeds(rows: Tensor, k: int, rng: np.random.Generator, rounds: int = _SEEDING_ROUNDS, trials: int = 0) -> Tensor:
    """Choose starting centroids by k-means++ on a sample.

    Each round draws candidates by squared distance, and keeps those that reduce the error most. There are `trials`
    candidates for each centroid, or by default 2 + ln k.
    """
    sample = rows[torch.from_numpy(rng.permutation(len(rows))[: seeding_rows(k)])]
    norms = sample.square().sum(1)
    per_round = math.ceil(k / rounds)
    chosen = [0]
    nearest = (sample - sample[0]).square().sum(1)
    while len(chosen) < k and nearest.sum() > 0:
        weights = nearest.cpu().double().numpy()
        drawn = rng.choice(len(sample), per_round * (trials or 2 + int(math.log(k))), p=weights / weights.sum())
        candidates = torch.from_numpy(np.unique(drawn)).to(rows.device)
        distances = inner(sample, -2 * sample[candidates], norms[candidates]).add_(norms[:, None])
        distances = torch.minimum(distances.clamp_(min=0), nearest[:, None])
        best = distances.sum(0).argsort(stable=True)[: min(per_round, k - len(chosen))]
        chosen += candidates[best].tolist()
        nearest = distances[:, best].amin(1)
    return sample[chosen + [0] * (k - len(chosen))]


def _move(rows: Tensor, centroids: Tensor, labels: Tensor, sums: Tensor) -> Tensor:
    """Move each centroid to the mean of its rows. One without rows moves to a row with a large error."""
    counts = labels.bincount(minlength=len(centroids))[:, None]
    moved = torch.where(counts > 0, (sums / counts).to(rows.dtype), centroids)
    empty = (counts == 0).nonzero()[:, 0]
    if len(empty):
        errors = squared_errors(rows, moved, labels)
        worst = errors.topk(min(len(empty), int((errors > 0).sum()))).indices
        moved[empty[: len(worst)]] = rows[worst]
    return moved


def sums_by(rows: Tensor, labels: Tensor, k: int) -> Tensor:
    """Sum the rows of each cluster in float64, so that adding and removing rows does not accumulate rounding."""
    return add_by(rows.new_zeros(k, rows.shape[1], dtype=torch.float64), rows, labels)


def add_by(sums: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Add each row to the float64 sum of its cluster, in place, and return the sums."""
    for block, block_labels in zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True):
        sums.index_add_(0, block_labels, block.double())
    return sums


def squared_errors(rows: Tensor, centroids: Tensor, labels: Tensor) -> Tensor:
    """Return each row's squared distance from its centroid."""
    blocks = zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True)
    return torch.cat([(block - centroids[block_labels]).square_().sum(1) for block, block_labels in blocks])
