"""Rounding to a few levels, with a straight-through gradient (Zhang et al. 2023)."""

from typing import Any

import torch
from torch import Tensor

SMALLEST_BOUND = 1e-8


def levels_of(values: Tensor, bits: int = 1, bound: float = 0) -> tuple[Tensor, Tensor]:
    """Odd whole numbers of size under 2^bits, and each row's unit. Their product is the rounded value.

    Without a fixed `bound`, a row's is its largest magnitude.
    """
    bounds = values.new_full((*values.shape[:-1], 1), bound) if bound else values.detach().abs().amax(-1, keepdim=True)
    unit = bounds.clamp(min=max(SMALLEST_BOUND, 2**bits * torch.finfo(values.dtype).tiny)) / 2**bits
    return _Levels.apply(values, unit, bits, bound), unit


def quantize(values: Tensor, bits: int = 1, bound: float = 0) -> Tensor:
    """With one bit, +B/2 for a value of 0 or more and -B/2 for any other."""
    levels, unit = levels_of(values, bits, bound)
    return levels * unit


class _Levels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, unit: Tensor, bits: int, bound: float) -> Tensor:
        context.save_for_backward(unit, values.abs() <= bound if bound else None)
        if bits == 1:
            return (values >= 0).to(values.dtype).mul_(2).sub_(1)
        return (values / (2 * unit)).floor_().clamp_(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1).mul_(2).add_(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        unit, inside = context.saved_tensors
        gradient = gradients[0] / unit
        return gradient if inside is None else gradient * inside, None, None, None
