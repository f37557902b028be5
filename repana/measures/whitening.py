"""Whitening of sentence embeddings (Su et al. 2021)."""

import torch
from torch import Tensor

from repana.measures.moments import Moments

_ACCUMULATED_ROUNDING = 1e-5  # the relative error of a float32 state after many blocks
_SMALLEST_SHARE = 1e-10  # of the largest variance: float32 cannot resolve less


def whiten(x: Tensor, components: int, precision: float = 0) -> Tensor:
    """Centre the rows, project them on their first principal axes, and scale each axis to variance 1.

    Axes that hold only rounding error, such as the one that a layer norm removes, are left out. Scaling them up would
    add pure noise.

    Args:
        x: (n, d) rows.
        components: The largest number of axes to keep.
        precision: The relative rounding error of `x`.

    Returns:
        (n, k) float32 rows, with the axis of the largest variance first. k is 0 if all rows are equal.

    Examples:
        >>> whiten(torch.tensor([[1.0, 5.0], [3.0, 5.0], [5.0, 5.0]]), 2).abs().tolist()
        [[1.0], [0.0], [1.0]]
    """
    moments = Moments.of(x)
    variances, axes = (part.flip(-1) for part in torch.linalg.eigh(moments.covariance))
    mean_squares = moments.covariance.diagonal() + moments.mean_x.square()
    rounding = max(precision, _ACCUMULATED_ROUNDING) ** 2 * (mean_squares @ axes.square())
    kept = (variances > rounding.clamp(min=_SMALLEST_SHARE * variances[0].abs())).nonzero()[:components, 0]
    return ((x.double() - moments.mean_x) @ (axes[:, kept] / variances[kept].sqrt())).float()
