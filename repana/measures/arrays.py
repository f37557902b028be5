"""Check and convert the arrays that users pass to the measures."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError

Array: TypeAlias = Any  # a tensor, a numpy array or nested lists

BLOCK_ROWS = 4096  # rows handled at once, so that temporaries stay small
_SAFE_EXPONENTS = range(-20, 40)


def as_matrix(x: Array, name: str) -> Tensor:
    """Convert `x` to a finite floating-point matrix, keeping its precision. It may share memory with `x`."""
    # torch shares neither read-only nor reversed arrays, so those are copied.
    matrix = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.require(x, requirements=("C", "W")))
    if matrix.ndim != 2 or not matrix.numel():
        raise RepanaError(f"{name} has shape {tuple(matrix.shape)}. Pass a (rows, columns) matrix that is not empty.")
    if not matrix.is_floating_point():
        return matrix.double()
    if not all_finite(matrix):
        row = int((~matrix.isfinite()).any(1).nonzero()[0])
        raise RepanaError(f"{name} holds NaN or infinity in row {row}. Drop or fix such rows.")
    return matrix


def all_finite(x: Tensor) -> bool:
    """Return whether all values are finite, without the temporaries of `isfinite().all()`."""
    return all(bool(extreme.isfinite()) for extreme in torch.aminmax(x))


def widened(x: Tensor) -> Tensor:
    """Convert to float32, unless the type is already wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def safe_scale(*arrays: Tensor) -> float:
    """Return a factor that keeps the squares of these values within the range of float32.

    It is 1 for ordinary values. Otherwise it is a power of two, so multiplying by it does not round.
    """
    largest = max((abs(float(extreme)) for x in arrays if x.numel() for extreme in torch.aminmax(x)), default=0)
    exponent = math.frexp(largest)[1]
    return 1.0 if exponent in _SAFE_EXPONENTS else 2.0 ** -max(exponent, -126)


def directions(x: Tensor) -> Tensor:
    """Scale each row to length 1, and leave a zero row as it is."""
    return torch.nn.functional.normalize(x if (scale := safe_scale(x)) == 1 else x * scale, dim=1)


def unit_rows(x: Tensor, name: str) -> Tensor:
    """Scale each row to length 1. A zero row raises an error that calls the array `name`."""
    x = widened(x)
    largest = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True))
    if not largest.all():
        row = int((largest == 0).nonzero()[0, 0])
        raise RepanaError(f"Row {row} of {name} is zero, so it has no direction. Drop such rows.")
    x = x / largest  # or the squares of large values overflow
    return x.div_(x.norm(dim=1, keepdim=True))


def like(original: Array, result: Tensor) -> Array:
    """Return `result` as a tensor if `original` is one, and otherwise as a numpy array."""
    return result if isinstance(original, Tensor) else result.cpu().numpy()
