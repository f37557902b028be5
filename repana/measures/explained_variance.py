"""The share of the states' variance that a label explains. Unlike k-means mutual information, it does not saturate."""

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife


class ClassSums:
    """Running sums of states for each jackknife group and class, so that the states can be read in pieces.

    Args:
        classes: The number of classes.
        centre: (width,) any point near the states. It is subtracted so that a large mean costs no precision.
        groups: The number of jackknife groups.
    """

    def __init__(self, classes: int, centre: Tensor, groups: int = jackknife.GROUPS) -> None:
        self._centre = centre.double()
        self._counts = np.zeros((groups, classes))
        self._squares = np.zeros(groups)
        self._sums = self._centre.new_zeros(groups, classes, len(centre))

    def add(self, states: Tensor, labels: np.ndarray, groups: np.ndarray) -> None:
        """Add (rows, width) states with their classes and jackknife groups. A row labelled -1 is left out."""
        known = labels >= 0
        centred = states[torch.from_numpy(known)].double() - self._centre
        labels, groups = labels[known], groups[known]
        cells = torch.from_numpy(groups * self._counts.shape[1] + labels).to(centred.device)
        self._sums.flatten(0, 1).index_add_(0, cells, centred)
        np.add.at(self._counts, (groups, labels), 1)
        np.add.at(self._squares, groups, centred.square().sum(1).cpu().numpy())

    def replicates(self) -> np.ndarray:
        """Return the jackknife replicates of the adjusted R²: near 0 for unrelated labels, and at most 1."""
        totals = (jackknife.over_sums(list(parts)) for parts in (self._counts, self._sums, self._squares))
        return np.array([_adjusted_r_squared(*replicate) for replicate in zip(*totals, strict=True)])


def _adjusted_r_squared(counts: np.ndarray, sums: Tensor, squares: float) -> float:
    """Return 1 minus the within-class variance over the total variance, each with its own degrees of freedom."""
    rows, classes = counts.sum(), np.count_nonzero(counts)
    total = squares - float(sums.sum(0).square().sum()) / max(1, rows)
    if rows <= classes or total <= 0:
        return 0.0
    within = squares - (sums.square().sum(1).cpu().numpy() / counts.clip(min=1)).sum()
    return float(1 - (within / (rows - classes)) / (total / (rows - 1)))
