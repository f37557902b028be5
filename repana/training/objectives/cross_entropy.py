"""A memory-efficient cross-entropy. In a small model, passes over the logits are a large part of a step."""

from typing import Any

import torch
from torch import Tensor, nn


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    """Return the cross-entropy summed over rows. `labels` holds token ids or probability distributions."""
    if smoothing or labels.is_floating_point():
        return nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    return _InPlaceCrossEntropy.apply(logits, labels[:, None])


class _InPlaceCrossEntropy(torch.autograd.Function):
    """Cross-entropy that overwrites its log-probabilities with the gradient, saving two large tensors."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the summed cross-entropy of (rows, vocabulary) logits with (rows, 1) labels."""
        log_probs = logits.log_softmax(-1)
        context.save_for_backward(log_probs, labels)
        return -log_probs.gather(1, labels).sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        """Return softmax minus one-hot, computed in the memory of the saved log probabilities."""
        log_probs, labels = context.saved_tensors
        return log_probs.exp_().scatter_(1, labels, log_probs.gather(1, labels) - 1).mul_(gradients[0]), None
