"""Uniform quantization with a straight-through gradient (Zhang et al. 2023)."""

from typing import Any

import torch
from torch import Tensor

MIN_BOUND = 1e-8


def quantize_to_levels(values: Tensor, bits: int = 1, bound: float = 0) -> tuple[Tensor, Tensor]:
    """Quantize each row to odd integer levels of magnitude below 2^bits.

    Values are clipped at `bound`, or if that is 0, at the row's largest magnitude.

    Returns:
        The levels and each row's unit (scale). `levels * unit` is the quantized value.
    """
    bounds = values.new_full((*values.shape[:-1], 1), bound) if bound else values.detach().abs().amax(-1, keepdim=True)
    unit = bounds.clamp(min=max(MIN_BOUND, 2**bits * torch.finfo(values.dtype).tiny)) / 2**bits
    return _Levels.apply(values, unit, bits, bound), unit


def quantize(values: Tensor, bits: int = 1, bound: float = 0) -> Tensor:
    """Quantize each row. With one bit and bound B, non-negative values become B/2 and negative ones -B/2."""
    levels, unit = quantize_to_levels(values, bits, bound)
    return levels * unit


class _Levels(torch.autograd.Function):
    """Maps values to integer levels. The gradient passes straight through for values within the bound."""

    @staticmethod
    def forward(context: Any, values: Tensor, unit: Tensor, bits: int, bound: float) -> Tensor:
        """Round each value to its level, which is an odd integer that counts multiples of `unit`."""
        context.save_for_backward(unit, values.abs() <= bound if bound else None)
        if bits == 1:
            return (values >= 0).to(values.dtype).mul_(2).sub_(1)
        return (values / (2 * unit)).floor_().clamp_(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1).mul_(2).add_(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        """Pass the gradient straight through, except for values outside a fixed bound."""
        unit, inside = context.saved_tensors
        gradient = gradients[0] / unit
        return gradient if inside is None else gradient * inside, None, None, None
