"""The registry of similarity measures, which every study that compares layers reads.

To add a measure, write a function of a `Pair` and decorate it with `similarity`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from repana.measures.arrays import BLOCK_ROWS
from repana.measures.kernels.products import inner
from repana.measures.moments import Moments
from repana.measures.neighbours import nearest_others
from repana.measures.similarity import Canonical, View, cka_of
from repana.measures.views import covariances, distances

OVERLAP_ROWS = 2000
_DISTANCE_ROWS = 1000


@dataclass(frozen=True)
class Prepared:
    """A layer's rows, whitened once in float64 so that products with other layers are accurate in float32."""

    view: View
    whitened: Tensor
    """(n, rank)."""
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
            whitened.append((centred @ view.whitener).float())
            squares.append(centred.square().sum(1))
        return cls(view, torch.cat(whitened), torch.cat(squares), states[:OVERLAP_ROWS].float().clone())

    @cached_property
    def principal(self) -> Tensor:
        """The whitening matrix for the fewest principal components that hold 99% of the variance."""
        return covariances.principal_whitener(self.view.covariance)

    @cached_property
    def ranked_distances(self) -> Tensor:
        """The standardised ranks of the correlation distances between the first rows."""
        return distances.ranked_distances(self.head[:_DISTANCE_ROWS])

    @cached_property
    def centred_distances(self) -> Tensor:
        """The double-centred Euclidean distances between the first rows."""
        return distances.centred_distances(self.head[:_DISTANCE_ROWS]).float().cpu()

    @cached_property
    def mutual_neighbours(self) -> Tensor:
        """The few nearest neighbours of the first rows that mutual kNN compares."""
        return distances.untied_neighbours(self.head, distances.MUTUAL_NEIGHBOURS).cpu()

    @cached_property
    def neighbours(self) -> Tensor:
        """The nearest neighbours of the first rows among themselves."""
        return nearest_others(self.head, min(50, max(5, len(self.head) // 20)))


@dataclass(frozen=True)
class Pair:
    """Two layers' views of the same rows. With `order`, row i of `x` meets row `order[i]` of `y`, for a null.

    `order` must permute exactly the rows that a measure uses, which are the first `Similarity.most_rows`.
    """

    x: Prepared
    y: Prepared
    order: Tensor | None = None

    @cached_property
    def _correlations(self) -> Tensor:
        """The cross-covariance of the whitened layers, in float32."""
        y = self.y.whitened if self.order is None else self.y.whitened[self.order]
        return inner(self.x.whitened.T, y.T) / (len(y) - 1)

    @cached_property
    def cross(self) -> Tensor:
        """The cross-covariance of the two layers."""
        return self.x.view.colouring @ self._correlations.double() @ self.y.view.colouring.T

    @cached_property
    def pwcca(self) -> tuple[float, float]:
        """PWCCA weighted by `x`, and weighted by `y`."""
        if self.x is self.y and self.order is None:
            return 1.0, 1.0
        correlations = self._correlations.double() if self.order is None else self._correlations
        return Canonical.of_whitened(correlations).both_ways(self.x.view, self.y.view)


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
    from_moments=lambda x, y, cross: sum(Canonical.of(x, y, cross).both_ways(x, y)) / 2,
    directed=lambda pair: pair.pwcca,
)
def _mean_pwcca(pair: Pair) -> float:
    """Return the mean of PWCCA's two directions."""
    return sum(pair.pwcca) / 2


@similarity("svcca", "SVCCA")
def _svcca(pair: Pair) -> float:
    """Return the mean canonical correlation of the leading principal components (Raghu et al. 2017)."""
    return covariances.svcca_of(pair.x.principal, pair.y.principal, pair.cross)


@similarity(
    "cka",
    "Linear CKA",
    within_model=True,
    from_moments=lambda x, y, cross: cka_of(x.covariance, y.covariance, cross),
)
def _cka(pair: Pair) -> float:
    """Return the linear CKA of a pair of state matrices."""
    return cka_of(pair.x.view.covariance, pair.y.view.covariance, pair.cross)


@similarity("debiased_cka", "Debiased CKA")
def _debiased_cka(pair: Pair) -> float:
    """Return the linear CKA of a pair, computed with the unbiased estimator of HSIC."""
    x, y = pair.x, pair.y
    squares = y.squares if pair.order is None else y.squares[pair.order]
    return covariances.debiased_cka_of(x.view.covariance, y.view.covariance, pair.cross, x.squares, squares)


@similarity("procrustes", "Orthogonal Procrustes")
def _procrustes(pair: Pair) -> float:
    """Return 1 - d^2 / 2, for the distance d of the centred layers at norm 1 after the best rotation."""
    return covariances.procrustes_of(pair.x.view.covariance, pair.y.view.covariance, pair.cross)


@similarity("neighbour_overlap", "Neighbour overlap", most_rows=OVERLAP_ROWS)
def _neighbour_overlap(pair: Pair) -> float:
    """Return the share of a row's nearest neighbours in `x` that are also among them in `y`."""
    mine, theirs = pair.x.neighbours, pair.y.neighbours
    if pair.order is not None:
        return mine.shape[1] / (len(mine) - 1)
    return distances.shared_neighbours(mine, theirs)


@similarity("rsa", "RSA", most_rows=_DISTANCE_ROWS)
def _rsa(pair: Pair) -> float:
    """Return the rank correlation of the two layers' distances between rows."""
    return float((pair.x.ranked_distances * _reordered(pair.y.ranked_distances, pair.order)).sum(dtype=torch.float64))


@similarity("mutual_knn", "Mutual kNN", most_rows=OVERLAP_ROWS)
def _mutual_knn(pair: Pair) -> float:
    """Return the share of a row's 10 nearest neighbours in `x` that are also among them in `y` (Huh et al. 2024)."""
    theirs = pair.y.mutual_neighbours
    if pair.order is not None:
        theirs = pair.order.argsort()[theirs[pair.order]]
    return distances.shared_neighbours(pair.x.mutual_neighbours, theirs)


@similarity("distance_correlation", "Distance correlation", most_rows=_DISTANCE_ROWS)
def _distance_correlation(pair: Pair) -> float:
    """Return the distance correlation of the two layers."""
    theirs = _reordered(pair.y.centred_distances, pair.order)
    return distances.distance_correlation_of(pair.x.centred_distances, theirs)


def _reordered(matrix: Tensor, order: Tensor | None) -> Tensor:
    """Permute both the rows and the columns of a square matrix, if there is an order."""
    return matrix if order is None else matrix[order][:, order]
