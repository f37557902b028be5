"""How far each row has moved between two versions of the same states. Equal rows give exactly 0."""

from collections.abc import Callable

import torch
from torch import Tensor

from repana.measures.arrays import directions, safe_scale

_OTHER_PAIRINGS = 5  # with one, the chance level would be as noisy as the value that it is compared with
_CACHED_VALUES = 1 << 18  # a block of this size stays in the processor's cache


def relative_distances(before: Tensor, after: Tensor) -> Tensor:
    """Return |after - before| / |before| for each row. A row that was zero and has moved gives 1."""
    scale = safe_scale(before, after)
    moved, length = (after - before).mul_(scale).norm(dim=1), (before * scale).norm(dim=1)
    return torch.where(length > 0, moved / length, (moved > 0).to(moved.dtype))


def cosine_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return 1 - cosine for each pair of rows, from the difference of unit rows so that small values stay precise."""
    return (directions(a) - directions(b)).square().sum(1) / 2


def with_chance(distance: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Return (2, rows) distances: from each row of `a` to its partner in `b`, and on average to other rows of `b`.

    The rows must be in random order. If `distance` gives several values for each row, the result is (2, values, rows).
    """
    shifts, parts = range(1, max(2, min(1 + _OTHER_PAIRINGS, len(b)))), []
    for rows in torch.arange(len(a)).split(max(1, _CACHED_VALUES // a.shape[1])):
        own = a[rows]
        others = torch.stack([distance(own, b[(rows - shift) % len(b)]) for shift in shifts])
        parts.append(torch.stack([distance(own, b[rows]), others.mean(0)]))
    return torch.cat(parts, dim=-1)
