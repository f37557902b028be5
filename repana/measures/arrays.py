"""Taking users' arrays in, and handing results back."""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError

Array: TypeAlias = Any  # a tensor, a numpy array or nested lists

BLOCK_ROWS = 4096  # rows handled at once, so that temporaries stay small


def as_matrix(x: Array, name: str) -> Tensor:
    """A finite floating-point matrix, in the precision it came in. It may share memory with `x`."""
    # torch shares neither read-only nor reversed arrays, so those are copied.
    matrix = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.require(x, requirements=("C", "W")))
    if matrix.ndim != 2 or not matrix.numel():
        raise RepanaError(f"{name} has shape {tuple(matrix.shape)}. Pass a (rows, columns) matrix that is not empty.")
    if not matrix.is_floating_point():
        return matrix.double()
    if not all_finite(matrix):
        row = int((~matrix.isfinite()).any(1).nonzero()[0])
        raise RepanaError(f"{name} holds NaN or infinity in row {row}. Drop or mend such rows.")
    return matrix


def all_finite(x: Tensor) -> bool:
    """One pass, without the temporaries of `isfinite().all()`."""
    return all(bool(extreme.isfinite()) for extreme in torch.aminmax(x))


def widened(x: Tensor) -> Tensor:
    """At least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_rows(x: Tensor, name: str) -> Tensor:
    """Each row scaled to length 1."""
    x = widened(x)
    largest = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True))
    if not largest.all():
        row = int((largest == 0).nonzero()[0, 0])
        raise RepanaError(f"Row {row} of {name} is zero, so it has no direction. Drop such rows.")
    x = x / largest  # or the squares of large values overflow
    return x.div_(x.norm(dim=1, keepdim=True))


def like(original: Array, result: Tensor) -> Array:
    return result if isinstance(original, Tensor) else result.cpu().numpy()
