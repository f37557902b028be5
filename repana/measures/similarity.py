"""Canonical correlation and CKA of two views of the same rows, from their covariances."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix, safe_scale
from repana.measures.kernels.products import inner
from repana.measures.moments import Moments

ROWS_PER_DIMENSION = 20  # with fewer, canonical correlations are mostly chance
_RANK_CUT = 1e-10


class ConstantStates(RepanaError):
    """Raised when all rows of a view are equal."""

    def __init__(self) -> None:
        super().__init__("All rows of one view are the same, so no similarity is defined. Pass rows that vary.")


def pwcca(x: Array, y: Array) -> float:
    """Compute the projection-weighted canonical correlation of two views (Morcos et al. 2018).

    It is sum(alpha_i rho_i) / sum(alpha_i) over the canonical correlations rho_i, where alpha_i is the summed
    absolute inner product of the i-th canonical variate with the columns of `x`. **The weights come from `x`**, so
    it is not symmetric. Shifts, uniform scaling and any invertible map of `y` leave it unchanged; rotating `x` does
    not. It warns below 20 rows per column, where noise scores high.

    Args:
        x: (n, a) rows.
        y: (n, b) another view of the same rows.

    Returns:
        A similarity in [0, 1]. The PWCCA distance is 1 minus this.

    Examples:
        >>> x, y = [[2, 1], [2, -1], [-2, 1], [-2, -1]] * 10, [[1, 1], [1, -1], [-1, -1], [-1, 1]] * 10
        >>> round(pwcca(x, y), 4), round(pwcca(y, x), 4)
        (0.6667, 0.5)
    """
    x, y = paired_matrices(x, y)
    require_rows("PWCCA", len(x), max(x.shape[1], y.shape[1]), "columns")
    first, second = (View.of(Moments.of(side), torch.finfo(side.dtype).eps) for side in (x, y))
    canonical = Canonical.of(first, second, Moments.of(x, y).covariance)
    return canonical.mean(canonical.weights(first, canonical.left))


@dataclass(frozen=True)
class View:
    """One side of a canonical correlation analysis, whitened once for any number of comparisons."""

    mean: Tensor
    whitener: Tensor
    """(width, rank): maps centred rows to uncorrelated columns of variance 1."""
    colouring: Tensor
    """(width, rank): the covariance of the rows with those columns. Its transpose undoes the whitening."""

    @classmethod
    def of(cls, moments: Moments, precision: float) -> "View":
        """Whiten a view. `precision` is the relative rounding step of the values behind the moments."""
        covariance = moments.covariance
        variances = covariance.diagonal()
        # On the correlation matrix, a few huge columns cannot push real directions under the cut.
        scale = torch.where(variances > 0, variances.rsqrt(), 0)
        rounding = (precision / 2) ** 2 * (variances + moments.mean_x**2) * scale**2
        correlation = covariance * scale * scale[:, None]
        whitener, colouring = _by_cholesky(correlation, rounding) or _by_eigenvectors(correlation, rounding)
        return cls(moments.mean_x, scale[:, None] * whitener, variances.sqrt()[:, None] * colouring)

    @cached_property
    def covariance(self) -> Tensor:
        """The covariance matrix. It is rebuilt on demand, because a jackknife holds many views."""
        return self.colouring @ self.colouring.T


def _by_cholesky(correlation: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return a whitener and its colouring if `_by_eigenvectors` would surely keep every direction. This is faster."""
    factor, failure = torch.linalg.cholesky_ex(correlation)
    if failure:
        return None
    inverse = torch.linalg.solve_triangular(factor, torch.ones_like(rounding).diag(), upper=False)
    lowest_eigenvalue = 1 / inverse.square().sum()  # a lower bound
    return (inverse.T, factor) if lowest_eigenvalue > rounding.max().clamp(min=_RANK_CUT * len(factor)) else None


def _by_eigenvectors(correlation: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor]:
    """Return a whitener and its colouring, for the directions with more variance than the columns' `rounding`."""
    eigenvalues, directions = torch.linalg.eigh(correlation)
    # LayerNorm empties one direction and rounding refills it. Whitening would blow that noise up.
    real = eigenvalues > (rounding @ directions**2).clamp(min=_RANK_CUT * eigenvalues[-1])
    if not real.any():
        raise ConstantStates
    return directions[:, real] * eigenvalues[real].rsqrt(), directions[:, real] * eigenvalues[real].sqrt()


class Canonical(NamedTuple):
    """Canonical correlations, with their (rank, pairs) directions in the whitened space of each view."""

    left: Tensor
    correlations: Tensor
    right: Tensor

    @classmethod
    def of(cls, x: View, y: View, cross: Tensor, dtype: torch.dtype = torch.float64) -> "Canonical":
        """Analyse two views, given their cross-covariance. The faster float32 suffices to measure noise."""
        return cls.of_whitened((x.whitener.T @ cross @ y.whitener).to(dtype))

    @classmethod
    def of_whitened(cls, cross: Tensor) -> "Canonical":
        """Compute the thin SVD of a whitened cross-covariance, by an eigendecomposition, which is twice as fast."""
        if len(cross) > cross.shape[1]:
            return cls(*cls.of_whitened(cross.T)[::-1])
        squares, left = torch.linalg.eigh(inner(cross, cross))
        right = inner(cross.T, left.T)
        correlations = right.norm(dim=0)
        if correlations.min() > 1e-6 and (squares[0] > 1e-12 or cross.dtype == torch.float32):
            return cls(left, correlations.clamp(max=1), right.div_(correlations))
        left, correlations, right = torch.linalg.svd(cross, full_matrices=False)
        return cls(left, correlations.clamp(max=1), right.T)

    def weights(self, view: View, directions: Tensor) -> Tensor:
        """Return the share of a view that each variate accounts for. `directions` is `left` or `right`."""
        colouring = (view.colouring * safe_scale(view.colouring)).to(directions.dtype)
        weights = inner(colouring, directions.T).abs_().sum(0)
        return weights / weights.sum()

    def mean(self, weights: Tensor) -> float:
        """Return the weighted mean of the correlations."""
        return min(1.0, float(weights @ self.correlations))

    def both_ways(self, x: View, y: View) -> tuple[float, float]:
        """Return PWCCA weighted by `x`, and weighted by `y`."""
        return self.mean(self.weights(x, self.left)), self.mean(self.weights(y, self.right))


def cka_of(xx: Tensor, yy: Tensor, xy: Tensor) -> float:
    """Compute linear CKA from covariances."""
    if not (xx.any() and yy.any()):
        raise ConstantStates
    return min(1.0, float((xy.norm() / xx.norm()) * (xy.norm() / yy.norm())))


def chance_cka(xx: Tensor, yy: Tensor, rows: int) -> float:
    """Return the mean linear CKA of two views with these covariances, over all shuffles of one view's rows."""
    return float(xx.trace() / xx.norm() * yy.trace() / yy.norm()) / (rows - 1)


def paired_matrices(x: Array, y: Array) -> tuple[Tensor, Tensor]:
    """Convert two arrays to matrices on one device, and check that they have the same number of rows."""
    x, y = as_matrix(x, "x"), as_matrix(y, "y")
    if len(x) != len(y):
        raise RepanaError(f"x has {len(x)} rows and y has {len(y)}. Pass the same occurrences in the same order.")
    return x, y.to(x.device)


def require_rows(measure: str, rows: int, width: int, unit: str) -> None:
    """Raise an error if all canonical correlations would be 1, and warn if they are mostly chance."""
    enough = f"{width} {unit} call for {ROWS_PER_DIMENSION * width} rows"
    if rows < width + 2:
        raise RepanaError(
            f"{measure} got {rows} rows and needs at least {width + 2}, or every correlation is 1; {enough}. "
            "Pass more rows, or project on fewer columns."
        )
    if rows < ROWS_PER_DIMENSION * width:
        warnings.warn(f"{measure} of {rows} rows is high by chance alone: {enough}.", stacklevel=3)
