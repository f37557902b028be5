"""Canonical correlation and CKA of two views of the same rows, from their covariances."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix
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

    Example:
        >>> x, y = [[2, 1], [2, -1], [-2, 1], [-2, -1]] * 10, [[1, 1], [1, -1], [-1, -1], [-1, 1]] * 10
        >>> round(pwcca(x, y), 4), round(pwcca(y, x), 4)
        (0.6667, 0.5)
    """
    x, y = paired_matrices(x, y)
    require_rows("PWCCA", len(x), max(x.shape[1], y.shape[1]), "columns")
    first, second = (View.of(Moments.of(side), torch.finfo(side.dtype).eps) for side in (x, y))
    return pwcca_both_ways(first, second, Moments.of(x, y).covariance)[0]


@dataclass(frozen=True)
class View:
    """One side of a canonical correlation analysis, whitened once for any number of comparisons."""

    mean: Tensor
    covariance: Tensor
    whitener: Tensor
    """(width, rank): maps centred rows to uncorrelated columns of variance 1."""

    @classmethod
    def of(cls, moments: Moments, precision: float) -> "View":
        """Whiten a view. `precision` is the relative rounding step of the values behind the moments."""
        covariance = moments.covariance
        variances = covariance.diagonal()
        # On the correlation matrix, a few huge columns cannot push real directions under the cut.
        scale = torch.where(variances > 0, variances.rsqrt(), 0)
        eigenvalues, directions = torch.linalg.eigh(covariance * scale * scale[:, None])
        # LayerNorm empties one direction and rounding refills it. Whitening would blow that noise up.
        rounding = (precision / 2) ** 2 * ((variances + moments.mean_x**2) * scale**2) @ directions**2
        real = eigenvalues > rounding.clamp(min=_RANK_CUT * eigenvalues[-1])
        if not real.any():
            raise ConstantStates
        return cls(moments.mean_x, covariance, scale[:, None] * directions[:, real] * eigenvalues[real].rsqrt())

    def weighted_mean(self, correlations: Tensor, variates: Tensor) -> float:
        """Average canonical correlations, weighting each by how much of this view its variate accounts for."""
        weights = (self.covariance @ (self.whitener @ variates)).abs().sum(0)
        return min(1.0, float(weights @ correlations / weights.sum()))


def pwcca_both_ways(x: View, y: View, cross: Tensor) -> tuple[float, float]:
    """Return PWCCA weighted by `x`, and weighted by `y`, from their cross-covariance."""
    left, correlations, right = _canonical(x.whitener.T @ cross @ y.whitener)
    correlations = correlations.clamp(0, 1)
    return x.weighted_mean(correlations, left), y.weighted_mean(correlations, right)


def _canonical(whitened: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the thin SVD as U, s, V. An eigendecomposition is twice as fast, and is used unless some s is near 0."""
    if len(whitened) > whitened.shape[1]:
        return _canonical(whitened.T)[::-1]
    squares, left = torch.linalg.eigh(whitened @ whitened.T)
    if squares[0] > 1e-12:
        return left, squares.sqrt(), whitened.T @ left * squares.rsqrt()
    left, correlations, right = torch.linalg.svd(whitened, full_matrices=False)
    return left, correlations, right.T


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
