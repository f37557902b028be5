"""How far each row has moved between two versions of the same states. Equal rows give exactly 0."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def relative_distances(before: Tensor, after: Tensor) -> Tensor:
    """|after - before| / |before|. A row that was zero and has moved counts as 1."""
    moved, length = (after - before).norm(dim=1), before.norm(dim=1)
    return torch.where(length > 0, moved / length, (moved > 0).to(moved.dtype))


def cosine_distances(a: Tensor, b: Tensor) -> Tensor:
    """1 - cosine, in [0, 2], from the difference of unit rows, which keeps its digits when it is small."""
    return (normalize(a, dim=1) - normalize(b, dim=1)).square().sum(1) / 2
