"""CKA, SVCCA and the Procrustes similarity, which follow from the covariances of two views."""

import warnings

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array
from repana.measures.moments import Moments
from repana.measures.similarity import ConstantStates, chance_cka, cka_of, paired_matrices, require_rows

SVCCA_VARIANCE = 0.99
HIGH_CHANCE = 0.1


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

    Examples:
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
        return debiased_cka_of(xx, yy, xy, *squares)
    if (chance := chance_cka(xx, yy, len(x))) > HIGH_CHANCE:
        warnings.warn(
            f"CKA of {len(x)} rows is about {chance:.2f} by chance alone. Pass debiased=True, or more rows.",
            stacklevel=2,
        )
    return value


def debiased_cka_of(xx: Tensor, yy: Tensor, xy: Tensor, squares_x: Tensor, squares_y: Tensor) -> float:
    """Compute debiased CKA from covariances and the squared lengths of the centred rows."""
    within = _hsic(xx, squares_x, squares_x) * _hsic(yy, squares_y, squares_y)
    return float(_hsic(xy, squares_x, squares_y) / within.sqrt()) if within > 0 else 0.0


def svcca(x: Array, y: Array) -> float:
    """Compute the singular vector canonical correlation of two views (Raghu et al. 2017).

    Each view is reduced to the fewest principal components that hold 99% of its variance, and the canonical
    correlations between those are averaged. It is symmetric, and unchanged by shifts, rotations and uniform scaling.
    It warns below 20 rows per component, where noise scores high.

    Args:
        x: (n, a) rows.
        y: (n, b) another view of the same rows.

    Returns:
        A similarity in [0, 1].

    Examples:
        >>> x, y = [[2, 1], [2, -1], [-2, 1], [-2, -1]] * 10, [[1, 1], [1, -1], [-1, -1], [-1, 1]] * 10
        >>> round(svcca(x, y), 4)
        0.5
    """
    x, y = paired_matrices(x, y)
    first, second = (principal_whitener(_covariance(side)) for side in (x, y))
    require_rows("SVCCA", len(x), max(first.shape[1], second.shape[1]), "components")
    return svcca_of(first, second, Moments.of(x, y).covariance)


def principal_whitener(covariance: Tensor) -> Tensor:
    """Return the whitening matrix for the fewest principal components that hold 99% of the variance."""
    variances, directions = (part.flip(-1) for part in torch.linalg.eigh(covariance))
    kept = int((variances.cumsum(0) < SVCCA_VARIANCE * variances.sum()).sum()) + 1
    return directions[:, :kept] * variances[:kept].rsqrt()


def svcca_of(x_whitener: Tensor, y_whitener: Tensor, xy: Tensor) -> float:
    """Compute SVCCA from each view's `principal_whitener` and their cross-covariance."""
    return float(_singular_values(x_whitener.T @ xy @ y_whitener).clamp(max=1).mean())


def procrustes(x: Array, y: Array) -> float:
    """Compute the orthogonal Procrustes similarity of two views.

    Both views are centred and scaled to Frobenius norm 1. It is 1 - d^2 / 2, where d is their distance after the best
    rotation or reflection, and equals the nuclear norm of x^T y. It is symmetric, and unchanged by shifts, rotations
    and uniform scaling. With few rows and many columns it is high for unrelated views.

    Args:
        x: (n, a) rows.
        y: (n, b) another view of the same rows. The narrower view counts as padded with zeros.

    Returns:
        A similarity in [0, 1]. The Procrustes distance d is sqrt(2 - 2 times this).

    Examples:
        >>> round(procrustes([[1, 0], [0, 1], [-1, -1]], [[0, 5], [-5, 0], [5, -5]]), 4)
        1.0
    """
    x, y = paired_matrices(x, y)
    return procrustes_of(_covariance(x), _covariance(y), Moments.of(x, y).covariance)


def procrustes_of(xx: Tensor, yy: Tensor, xy: Tensor) -> float:
    """Compute the Procrustes similarity from covariances."""
    return min(1.0, float(_singular_values(xy).sum() / (xx.trace() * yy.trace()).sqrt()))


def _singular_values(matrix: Tensor) -> Tensor:
    """Compute singular values from the smaller Gram matrix."""
    short = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    return torch.linalg.eigvalsh(short @ short.T).clamp(min=0).sqrt()


def _hsic(covariance: Tensor, squares_x: Tensor, squares_y: Tensor) -> Tensor:
    """Return the unbiased HSIC of linear kernels, up to a factor that depends only on the number of rows."""
    n = len(squares_x)
    diagonal = squares_x.sum() * squares_y.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * (squares_x @ squares_y)
    return ((n - 1) * covariance).square().sum() + diagonal


def _covariance(x: Tensor) -> Tensor:
    """Return the covariance of a view whose rows must not all be equal."""
    if (x == x[0]).all():
        raise ConstantStates
    return Moments.of(x).covariance
