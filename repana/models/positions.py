"""Sinusoidal position encodings (Vaswani et al. 2017), and rotary ones (Su et al. 2021)."""

import torch
from torch import Tensor


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """Return (length, width) encodings of the positions from 0: all sines, and then all cosines."""
    frequencies = 10_000 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]


def rotate(heads: Tensor, start: int) -> Tensor:
    """Turn (batch, heads, length, size) queries or keys by their positions, which are counted from `start`.

    Their products then depend only on the distance between two tokens, so padding on the left changes nothing.
    """
    length, size = heads.shape[-2:]
    sines, cosines = sinusoids(start + length, size, heads.device)[start:].to(heads.dtype).chunk(2, -1)
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=-1)
