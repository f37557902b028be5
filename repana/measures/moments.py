"""Streamed second moments, in float64."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import torch
from torch import Tensor

from repana.measures.arrays import BLOCK_ROWS

_PANEL = 128  # columns


@dataclass(frozen=True)
class Moments:
    """The count, means and scatter matrix of two views of the same rows.

    The moments of disjoint rows add, and those of a part subtract from the whole, by the centred updates of
    Chan, Golub and LeVeque. So a large mean costs no precision, and a jackknife needs no second pass.
    """

    n: int
    mean_x: Tensor
    mean_y: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, x: Tensor, y: Tensor | None = None, dtype: torch.dtype = torch.float64) -> "Moments":
        """Compute the moments of `x` with `y`, or with itself. `dtype` is the precision of each block's product."""
        if y is None:
            return total(cls._of_block(block, block, dtype) for block in x.split(BLOCK_ROWS))
        return total(map(partial(cls._of_block, dtype=dtype), x.split(BLOCK_ROWS), y.split(BLOCK_ROWS)))

    @classmethod
    def _of_block(cls, x: Tensor, y: Tensor, dtype: torch.dtype) -> "Moments":
        """Compute the moments of one block of paired rows."""
        mean_x, centred_x = _centred(x)
        if y is x:
            return cls(len(x), mean_x, mean_x, _gram(centred_x.to(dtype)).double())
        mean_y, centred_y = _centred(y)
        return cls(len(x), mean_x, mean_y, (centred_x.T.to(dtype) @ centred_y.to(dtype)).double())

    def __add__(self, other: "Moments") -> "Moments":
        return self._merge(other, 1)

    def __sub__(self, part: "Moments") -> "Moments":
        return self._merge(part, -1)

    def _merge(self, other: "Moments", sign: int) -> "Moments":
        """Add (`sign` 1) or remove (`sign` -1) the rows of `other`."""
        n = self.n + sign * other.n
        share = sign * other.n / max(1, n)
        shift_x, shift_y = other.mean_x - self.mean_x, other.mean_y - self.mean_y
        scatter = self.scatter.add(other.scatter, alpha=sign).addr_(shift_x, shift_y, alpha=self.n * share)
        return Moments(n, self.mean_x + share * shift_x, self.mean_y + share * shift_y, scatter)

    @property
    def covariance(self) -> Tensor:
        """The sample covariance of x with y."""
        return self.scatter / max(1, self.n - 1)

    @property
    def mean_products(self) -> Tensor:
        """The mean of x y^T, without centring."""
        return (self.scatter / self.n).addr_(self.mean_x, self.mean_y)


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and a centred float64 copy."""
    copy = x.to(torch.float64, copy=True)
    mean = copy.sum(0) / max(1, len(x))
    return mean, copy.sub_(mean)


def _gram(x: Tensor) -> Tensor:
    """Compute x^T x. It is symmetric, so each panel of columns is multiplied only by itself and the later ones."""
    width = x.shape[1]
    if width < 2 * _PANEL or len(x) < width:
        return x.T @ x
    gram = x.new_empty(width, width)
    for start in range(0, width, _PANEL):
        columns = slice(start, start + _PANEL)
        panel = x[:, columns].T @ x[:, start:]
        gram[columns, start:], gram[start:, columns] = panel, panel.T
    return gram


def total(parts: Iterable[Moments]) -> Moments:
    """Add up the moments of disjoint sets of rows."""
    return reduce(add, parts)
