"""The registry of similarity measures, which every study that compares layers reads.

To add a measure, write a function of a `Pair` and decorate it with `similarity`.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import BLOCK_ROWS, Array, directions
from repana.measures.kernels.products import inner
from repana.measures.moments import Moments
from repana.measures.neighbours import nearest_others
from repana.measures.similarity import View, chance_cka, cka_of, paired_matrices, pwcca_both_ways

SVCCA_VARIANCE = 0.99
OVERLAP_ROWS = 2000
_RSA_ROWS = 1000
_HIGH_CHANCE = 0.1


@dataclass(frozen=True)
class Prepared:
    """A layer's rows, whitened once in float64 so that products with other layers are accurate in float32."""

    view: View
    whitened: Tensor
    """(rank, n)."""
    squares: Tensor
    """Each centred row's squared length."""
    head: Tensor
    """The first rows, unchanged, for measures that compare rows with each other."""

    @classmethod
    def of(cls, states: Tensor, precision: float) -> "Prepared":
        """Prepare (n, width) states. `precision` is their relative rounding step."""
        view = View.of(Moments.of(states), precision)
        whitened, squares = [], []
        for block in states.split(BLOCK_ROWS):
            centred = block - view.mean
            whitened.append((centred @ view.whitener).float().T)
            squares.append(centred.square().sum(1))
        return cls(view, torch.cat(whitened, dim=1), torch.cat(squares), states[:OVERLAP_ROWS].float().clone())

    @cached_property
    def colouring(self) -> Tensor:
        """The (width, rank) matrix that undoes the whitening."""
        return self.view.covariance @ self.view.whitener

    @cached_property
    def principal(self) -> Tensor:
        """The whitening matrix for the fewest principal components that hold 99% of the variance."""
        variances, directions = (part.flip(-1) for part in torch.linalg.eigh(self.view.covariance))
        kept = int((variances.cumsum(0) < SVCCA_VARIANCE * variances.sum()).sum()) + 1
        return directions[:, :kept] * variances[:kept].rsqrt()

    @cached_property
    def ranked_distances(self) -> Tensor:
        """The standardised ranks of the correlation distances between the first rows."""
        return _ranked_distances(self.head[:_RSA_ROWS])

    @cached_property
    def neighbours(self) -> Tensor:
        """The nearest neighbours of the first rows among themselves."""
        return nearest_others(self.head, min(50, max(5, len(self.head) // 20)))


@dataclass(frozen=True)
class Pair:
    """Two layers' views of the same rows. With `order`, row i of `x` meets row `order[i]` of `y`, for a null."""

    x: Prepared
    y: Prepared
    order: Tensor | None = None

    @cached_property
    def cross(self) -> Tensor:
        """The cross-covariance of the two layers."""
        y = self.y.whitened if self.order is None else self.y.whitened[:, self.order]
        correlations = inner(self.x.whitened, y).double() / (y.shape[1] - 1)
        return self.x.colouring @ correlations @ self.y.colouring.T

    @cached_property
    def pwcca(self) -> tuple[float, float]:
        """PWCCA weighted by `x`, and weighted by `y`."""
        return pwcca_both_ways(self.x.view, self.y.view, self.cross)


FromMoments = Callable[[View, View, Tensor], float]


@dataclass(frozen=True)
class Similarity:
    """A measure of how alike two layers are."""

    title: str
    compute: Callable[[Pair], float]
    within_model: bool = False
    """Whether it is also reported between the layers of one model."""
    most_rows: int | None = None
    """How many of the rows it uses, if not all."""
    from_moments: FromMoments | None = None
    """The same measure from two views and their cross-covariance. With it, a training series reports the measure."""
    directed: Callable[[Pair], tuple[float, float]] | None = None
    """For an asymmetric measure, its values from the side of `x` and from the side of `y`."""

    def both_ways(self, pair: Pair) -> tuple[float, float]:
        """Return the values from the side of `x` and from the side of `y`."""
        return self.directed(pair) if self.directed else (value := self.compute(pair), value)


SIMILARITIES: dict[str, Similarity] = {}
"""By the name that each has in result tables."""


def similarity(name: str, title: str, **traits: Any) -> Callable[[Callable[[Pair], float]], Callable[[Pair], float]]:
    """Register the decorated function as a similarity measure. `traits` are fields of `Similarity`."""

    def register(compute: Callable[[Pair], float]) -> Callable[[Pair], float]:
        SIMILARITIES[name] = Similarity(title, compute, **traits)
        return compute

    return register


@similarity(
    "pwcca",
    "PWCCA",
    within_model=True,
    from_moments=lambda x, y, cross: sum(pwcca_both_ways(x, y, cross)) / 2,
    directed=lambda pair: pair.pwcca,
)
def _mean_pwcca(pair: Pair) -> float:
    """Return the mean of PWCCA's two directions."""
    return sum(pair.pwcca) / 2


@similarity("svcca", "SVCCA")
def _svcca(pair: Pair) -> float:
    """Return the mean canonical correlation of the leading principal components (Raghu et al. 2017)."""
    return float(_singular_values(pair.x.principal.T @ pair.cross @ pair.y.principal).clamp(max=1).mean())


@similarity(
    "cka", "Linear CKA", within_model=True, from_moments=lambda x, y, cross: cka_of(x.covariance, y.covariance, cross)
)
def _cka(pair: Pair) -> float:
    """Return the linear CKA of a pair of state matrices."""
    return cka_of(pair.x.view.covariance, pair.y.view.covariance, pair.cross)


@similarity("debiased_cka", "Debiased CKA")
def _debiased_cka(pair: Pair) -> float:
    """Return the linear CKA of a pair, computed with the unbiased estimator of HSIC."""
    x, y = pair.x, pair.y
    squares = y.squares if pair.order is None else y.squares[pair.order]
    return _debiased_cka_of(x.view.covariance, y.view.covariance, pair.cross, x.squares, squares)


@similarity("procrustes", "Orthogonal Procrustes")
def _procrustes(pair: Pair) -> float:
    """Return 1 - d^2 / 2, for the distance d of the centred layers at norm 1 after the best rotation."""
    scale = (pair.x.view.covariance.trace() * pair.y.view.covariance.trace()).sqrt()
    return min(1.0, float(_singular_values(pair.cross).sum() / scale))


@similarity("neighbour_overlap", "Neighbour overlap", most_rows=OVERLAP_ROWS)
def _neighbour_overlap(pair: Pair) -> float:
    """Return the share of a row's nearest neighbours in `x` that are also among them in `y`."""
    mine, theirs = pair.x.neighbours, pair.y.neighbours
    if pair.order is not None:
        return mine.shape[1] / (len(mine) - 1)
    return float((mine[:, :, None] == theirs[:, None, :]).sum() / mine.numel())


@similarity("rsa", "RSA", most_rows=_RSA_ROWS)
def _rsa(pair: Pair) -> float:
    """Return the rank correlation of the two layers' distances between rows."""
    mine, theirs = pair.x.ranked_distances, pair.y.ranked_distances
    if pair.order is not None:
        order = pair.order[: len(theirs)].argsort().argsort()  # a permutation of the first rows among themselves
        theirs = theirs[order][:, order]
    return float((mine * theirs).sum(dtype=torch.float64))


def rsa(x: Array, y: Array) -> float:
    """Compute the representational similarity of two views.

    It is Spearman's correlation between the views' correlation distances (1 minus Pearson's r), over all pairs of
    rows. It is symmetric, and unchanged by uniform scaling. Time and memory grow with the square of the rows.

    Args:
        x: (n, a) rows. It needs three rows and two columns.
        y: (n, b) another view of the same rows.

    Returns:
        A similarity in [-1, 1], which is near 0 for unrelated views, and 0 if all distances of a view are equal.

    Example:
        >>> x = [[1, 2, 3], [1, 3, 2], [3, 1, 0], [0, 0, 5]]
        >>> round(rsa(x, [[2 * value + 7 for value in row] for row in x]), 4)
        1.0
    """
    x, y = paired_matrices(x, y)
    if len(x) < 3 or min(x.shape[1], y.shape[1]) < 2:
        raise RepanaError(
            f"RSA got shapes {tuple(x.shape)} and {tuple(y.shape)}.", hint="Pass at least three rows and two columns."
        )
    return float((_ranked_distances(x) * _ranked_distances(y)).sum(dtype=torch.float64).clamp(-1, 1))


def _ranked_distances(states: Tensor) -> Tensor:
    """Return the (n, n) ranks of the correlation distances, centred and scaled to norm 1, with a zero diagonal."""
    units = directions(states.double() - states.double().mean(1, keepdim=True)).cpu().numpy()
    ranks = rankdata(squareform(-units @ units.T, checks=False).round(12))  # equal rows must tie despite rounding
    matrix = torch.from_numpy(squareform(ranks - ranks.mean()))
    return (matrix / matrix.norm().clamp(min=1e-30)).float()


def cka(x: Array, y: Array, debiased: bool = False) -> float:
    """Compute the linear centred kernel alignment of two views (Kornblith et al. 2019).

    It is |C_xy|^2 / (|C_xx| |C_yy|), in Frobenius norms of covariances. It is symmetric, and unchanged by shifts,
    rotations and uniform scaling. With few rows and many columns it is high for unrelated views, and then warns.

    Args:
        x: (n, a) rows.
        y: (n, b) another view of the same rows.
        debiased: Use the unbiased estimate of HSIC (Song et al. 2012), which is near 0 for unrelated views of any
            size. It needs four rows.

    Returns:
        A similarity in [0, 1]. The debiased form can be slightly negative.

    Example:
        >>> x, y = [[1, 0], [0, 1], [-1, -1]] * 10, [[0, 5], [-5, 0], [5, -5]] * 10
        >>> round(cka(x, y), 4), round(cka(x, y, debiased=True), 4)
        (1.0, 1.0)
    """
    x, y = paired_matrices(x, y)
    xx, yy, xy = Moments.of(x).covariance, Moments.of(y).covariance, Moments.of(x, y).covariance
    value = cka_of(xx, yy, xy)
    if debiased:
        if len(x) < 4:
            raise RepanaError(f"Debiased CKA got {len(x)} rows and needs at least 4.", hint="Pass more rows.")
        squares = ((side.double() - side.double().mean(0)).square().sum(1) for side in (x, y))
        return _debiased_cka_of(xx, yy, xy, *squares)
    if (chance := chance_cka(xx, yy, len(x))) > _HIGH_CHANCE:
        warnings.warn(
            f"CKA of {len(x)} rows is about {chance:.2f} by chance alone. Pass debiased=True, or more rows.",
            stacklevel=2,
        )
    return value


def _debiased_cka_of(xx: Tensor, yy: Tensor, xy: Tensor, squares_x: Tensor, squares_y: Tensor) -> float:
    """Compute debiased CKA from covariances and the squared lengths of the centred rows."""
    within = _hsic(xx, squares_x, squares_x) * _hsic(yy, squares_y, squares_y)
    return float(_hsic(xy, squares_x, squares_y) / within.sqrt()) if within > 0 else 0.0


def _singular_values(matrix: Tensor) -> Tensor:
    """Compute singular values from the smaller Gram matrix."""
    short = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    return torch.linalg.eigvalsh(short @ short.T).clamp(min=0).sqrt()


def _hsic(covariance: Tensor, squares_x: Tensor, squares_y: Tensor) -> Tensor:
    """Return the unbiased HSIC of linear kernels, up to a factor that depends only on the number of rows."""
    n = len(squares_x)
    diagonal = squares_x.sum() * squares_y.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * (squares_x @ squares_y)
    return ((n - 1) * covariance).square().sum() + diagonal
