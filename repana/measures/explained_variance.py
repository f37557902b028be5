"""The share of the states' variance that a label explains. Unlike k-means mutual information, it does not saturate."""

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife


class ClassSums:
    """Running sums of states for each jackknife group and class, so that the states can be read in pieces.

    Args:
        classes: The number of classes.
        width: The width of the states. Centre them roughly, so that a large mean costs no precision.
        groups: The number of jackknife groups.
    """

    def __init__(self, classes: int, width: int, groups: int = jackknife.GROUPS) -> None:
        self._counts = np.zeros((groups, classes))
        self._squares = np.zeros(groups)
        self._sums = torch.zeros(groups * classes + 1, width, dtype=torch.float64)  # the last row is for no class

    def add(self, states: Tensor, labels: np.ndarray, groups: np.ndarray) -> None:
        """Add (rows, width) states with their classes and jackknife groups. A row labelled -1 is left out."""
        states, known = states.double(), labels >= 0
        cells = torch.from_numpy(np.where(known, groups * self._counts.shape[1] + labels, self._counts.size))
        self._sums.index_add_(0, cells, states)
        np.add.at(self._counts, (groups[known], labels[known]), 1)
        np.add.at(self._squares, groups[known], states.norm(dim=1).square().numpy()[known])

    def replicates(self) -> np.ndarray:
        """Return the jackknife replicates of the adjusted R²: near 0 for unrelated labels, and at most 1."""
        sums = self._sums[:-1].unflatten(0, self._counts.shape)
        totals = (jackknife.over_sums(list(parts)) for parts in (self._counts, sums, self._squares))
        return np.array([_adjusted_r_squared(*replicate) for replicate in zip(*totals, strict=True)])


def _adjusted_r_squared(counts: np.ndarray, sums: Tensor, squares: float) -> float:
    """Return 1 minus the within-class variance over the total variance, each with its own degrees of freedom."""
    rows, classes = counts.sum(), np.count_nonzero(counts)
    total = squares - float(sums.sum(0).square().sum()) / max(1, rows)
    if rows <= classes or total <= 0:
        return 0.0
    within = squares - (sums.square().sum(1).cpu().numpy() / counts.clip(min=1)).sum()
    return float(1 - (within / (rows - classes)) / (total / (rows - 1)))
