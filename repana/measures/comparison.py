"""Every similarity of two layers at once, for layers that each meet many others."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from repana.measures.arrays import BLOCK_ROWS
from repana.measures.moments import Moments
from repana.measures.neighbours import nearest_others
from repana.measures.products import inner
from repana.measures.similarity import View, cka_of, pwcca_both_ways

SVCCA_VARIANCE = 0.99
OVERLAP_ROWS = 2000


@dataclass(frozen=True)
class Prepared:
    """A layer's rows, whitened in float64. Their products with another layer's are then well scaled for float32."""

    view: View
    whitened: Tensor
    """(rank, n)."""
    squares: Tensor
    """Each centred row's squared length."""
    head: Tensor
    """The first rows as they came, for the search of neighbours."""

    @classmethod
    def of(cls, states: Tensor, precision: float) -> "Prepared":
        view = View.of(Moments.of(states), precision)
        whitened, squares = [], []
        for block in states.split(BLOCK_ROWS):
            centred = block - view.mean
            whitened.append((centred @ view.whitener).float().T)
            squares.append(centred.square().sum(1))
        return cls(view, torch.cat(whitened, dim=1), torch.cat(squares), states[:OVERLAP_ROWS].float().clone())

    @cached_property
    def colouring(self) -> Tensor:
        """(width, rank): undoes the whitening."""
        return self.view.covariance @ self.view.whitener

    @cached_property
    def principal(self) -> Tensor:
        """Whitens on the fewest principal components that hold 99% of the variance."""
        variances, directions = (part.flip(-1) for part in torch.linalg.eigh(self.view.covariance))
        kept = int((variances.cumsum(0) < SVCCA_VARIANCE * variances.sum()).sum()) + 1
        return directions[:, :kept] * variances[:kept].rsqrt()

    @cached_property
    def neighbours(self) -> Tensor:
        return nearest_others(self.head, min(50, max(5, len(self.head) // 20)))


@dataclass(frozen=True)
class Pair:
    """Two layers' rows side by side. With `order`, row i of `x` meets row `order[i]` of `y`, as for a chance level."""

    x: Prepared
    y: Prepared
    order: Tensor | None = None

    @cached_property
    def cross(self) -> Tensor:
        y = self.y.whitened if self.order is None else self.y.whitened[:, self.order]
        correlations = inner(self.x.whitened, y).double() / (y.shape[1] - 1)
        return self.x.colouring @ correlations @ self.y.colouring.T

    @cached_property
    def pwcca(self) -> tuple[float, float]:
        """Weighted by `x`, and by `y`."""
        return pwcca_both_ways(self.x.view, self.y.view, self.cross)

    def svcca(self) -> float:
        """The mean canonical correlation of the leading principal components (Raghu et al. 2017), in [0, 1]."""
        return float(_singular_values(self.x.principal.T @ self.cross @ self.y.principal).clamp(max=1).mean())

    def cka(self) -> float:
        return cka_of(self.x.view.covariance, self.y.view.covariance, self.cross)

    def debiased_cka(self) -> float:
        """Linear CKA on the unbiased estimate of HSIC (Song et al. 2012): 0 by chance, and so sometimes below."""
        x, y = self.x, self.y
        between = _hsic(self.cross, x.squares, y.squares if self.order is None else y.squares[self.order])
        within = [_hsic(side.view.covariance, side.squares, side.squares) for side in (x, y)]
        return float(between / (within[0] * within[1]).sqrt())

    def procrustes(self) -> float:
        """1 - d^2 / 2 in [0, 1], where d is the distance of the centred layers, each scaled to norm 1, once one is
        rotated onto the other as well as it can be."""
        scale = (self.x.view.covariance.trace() * self.y.view.covariance.trace()).sqrt()
        return min(1.0, float(_singular_values(self.cross).sum() / scale))

    def neighbour_overlap(self) -> float:
        """The share of a row's nearest neighbours in `x` that are also among them in `y`. By chance, k / (n - 1)."""
        mine, theirs = self.x.neighbours, self.y.neighbours
        if self.order is not None:
            return mine.shape[1] / (len(mine) - 1)
        return float((mine[:, :, None] == theirs[:, None, :]).sum() / mine.numel())


def _singular_values(matrix: Tensor) -> Tensor:
    short = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    return torch.linalg.eigvalsh(short @ short.T).clamp(min=0).sqrt()


def _hsic(covariance: Tensor, squares_x: Tensor, squares_y: Tensor) -> Tensor:
    n = len(squares_x)
    diagonal = squares_x.sum() * squares_y.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * (squares_x @ squares_y)
    return ((n - 1) * covariance).square().sum() + diagonal
