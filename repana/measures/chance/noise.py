"""Isotropic Gaussian noise, which gives the chance level of the geometric measures."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from repana.measures.arrays import safe_scale
from repana.measures.geometry import uniformity_bound

_SIMULATED_PAIRS = 20_000


@dataclass(frozen=True)
class Noise:
    """Standard normal rows that are correlated within blocks, such as the tokens of one sentence.

    Correlated rows cover a space less evenly than as many independent ones, even if no direction is preferred.
    """

    blocks: np.ndarray
    """The block of each row, numbered from 0."""
    width: int
    correlation: float

    @classmethod
    def like(cls, states: Tensor, blocks: np.ndarray) -> "Noise":
        """Match the shape of (rows, width) states, and the correlation between two rows of one block."""
        _, blocks, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
        pairs, centred = int(sizes @ (sizes - 1)), (states - states.mean(0)).mul_(safe_scale(states))
        squares = float(centred.square().sum())
        if not pairs or not squares:
            return cls(blocks, states.shape[1], 0)
        sums = centred.new_zeros(len(sizes), states.shape[1]).index_add_(0, torch.from_numpy(blocks), centred)
        correlation = (float(sums.square().sum()) - squares) / pairs / (squares / len(states))
        return cls(blocks, states.shape[1], min(max(correlation, 0), 1))

    def draw(self, rng: np.random.Generator) -> Tensor:
        """Return (rows, width) noise."""
        own = rng.standard_normal((len(self.blocks), self.width), dtype=np.float32)
        if self.correlation:
            shared = rng.standard_normal((self.blocks.max() + 1, self.width), dtype=np.float32)
            own = math.sqrt(1 - self.correlation) * own + math.sqrt(self.correlation) * shared[self.blocks]
        return torch.from_numpy(own)

    def mean_cosine(self) -> float:
        """Return the expected mean cosine over all pairs of rows."""
        return self._share_within_blocks * float(self._cosines_within_blocks.mean())

    def uniformity(self, centred: bool = False) -> float:
        """Return the expected uniformity, or that of the rows after their mean is subtracted."""
        share, within = self._share_within_blocks, np.exp(4 * self._cosines_within_blocks - 4).mean()
        value = math.log((1 - share) * math.exp(uniformity_bound(self.width)) + share * within)
        # Centring moves the mean cosine to -1 / (n - 1), and uniformity by four times as much.
        return value - 4 * (self.mean_cosine() + 1 / (len(self.blocks) - 1)) if centred else value

    def isoscore(self) -> float:
        """Return the expected IsoScore, from the mean squared trace and the mean squared norm of the scatter matrix."""
        sizes, rows = np.bincount(self.blocks), len(self.blocks)
        # Sums over the rows' correlation matrix give the degrees of freedom that remain after centring.
        row_sums = 1 + self.correlation * (sizes - 1)
        mean, squares = sizes @ row_sums / rows, rows + self.correlation**2 * (sizes @ (sizes - 1))
        freedom = (rows - mean) ** 2 / (squares - 2 * (sizes @ row_sums**2) / rows + mean**2)
        return float((freedom - 1) / (freedom + self.width + 1))

    @property
    def _share_within_blocks(self) -> float:
        """The share of all pairs whose two rows are in one block."""
        sizes, rows = np.bincount(self.blocks), len(self.blocks)
        return float(sizes @ (sizes - 1)) / max(1, rows * (rows - 1))

    @cached_property
    def _cosines_within_blocks(self) -> np.ndarray:
        """A sample of the cosine between two rows of one block, from the parts of one along and across the other."""
        rng, rest = np.random.default_rng(0), math.sqrt(1 - self.correlation**2)
        first, across = (np.sqrt(rng.gamma(df / 2, 2, _SIMULATED_PAIRS)) for df in (self.width, self.width - 1))
        along = self.correlation * first + rest * rng.standard_normal(_SIMULATED_PAIRS)
        return along / np.hypot(along, rest * across)
