"""The uniformity loss of U-MAE (Zhang et al. 2022), which differs from `measures.uniformity`."""

import torch
from torch import Tensor, nn

from repana.training.objectives.task import BatchLoss


def uniformity_loss(result: BatchLoss, on: str, has_cls: bool) -> Tensor:
    """Return the mean squared cosine between [CLS] states (`on="cls"`), token states, or the sum of both."""
    states, real = result.states[:, int(has_cls) :], result.real
    state_sets = [result.states[:, 0]] if on != "tokens" else []
    if on != "cls":
        state_sets.append(states.flatten(0, 1) if real is None else states[real[:, int(has_cls) :].bool()])
    return torch.stack([mean_squared_cosine(rows) for rows in state_sets]).sum()


def mean_squared_cosine(rows: Tensor) -> Tensor:
    """Return the mean squared cosine over all pairs of distinct rows."""
    units = nn.functional.normalize(rows.float(), dim=1)
    # X'X and XX' have the same Frobenius norm, so compute the smaller one.
    gram = units.T @ units if len(units) > units.shape[1] else units @ units.T
    return (gram.square().sum() - units.square().sum(1).square().sum()) / max(1, len(units) * (len(units) - 1))
