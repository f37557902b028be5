"""Cross-entropy over a vocabulary. In a small model, its passes over the logits are a fifth of a step."""

from typing import Any

import torch
from torch import Tensor, nn


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    """Summed over rows. A label is a token, or a distribution."""
    if smoothing or labels.is_floating_point():
        return nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    return _InPlace.apply(logits, labels[:, None])


class _InPlace(torch.autograd.Function):
    """The log-probabilities turn into the gradient, where torch would fill two more arrays of their size."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        logs = logits.log_softmax(-1)
        context.save_for_backward(logs, labels)
        return -logs.gather(1, labels).sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        logs, labels = context.saved_tensors
        return logs.exp_().scatter_(1, labels, logs.gather(1, labels) - 1).mul_(gradients[0]), None
