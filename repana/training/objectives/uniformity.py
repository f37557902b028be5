"""The uniformity loss of U-MAE (Zhang et al. 2022). It is not the measure of that name."""

import torch
from torch import Tensor, nn

from repana.training.objectives.task import Scored


def uniformity_loss(scored: Scored, on: str, has_cls: bool) -> Tensor:
    """`on` is cls, tokens, or both, which adds the two."""
    states, real = scored.states[:, int(has_cls) :], scored.real
    clouds = [scored.states[:, 0]] if on != "tokens" else []
    if on != "cls":
        clouds.append(states.flatten(0, 1) if real is None else states[real[:, int(has_cls) :].bool()])
    return torch.stack([mean_squared_cosine(cloud) for cloud in clouds]).sum()


def mean_squared_cosine(rows: Tensor) -> Tensor:
    """Over all distinct pairs. The Gram matrices of the rows and of the columns have one norm: take the smaller."""
    units = nn.functional.normalize(rows.float(), dim=1)
    gram = units.T @ units if len(units) > units.shape[1] else units @ units.T
    return (gram.square().sum() - units.square().sum(1).square().sum()) / max(1, len(units) * (len(units) - 1))
