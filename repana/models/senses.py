"""Supersense embeddings, which join the input and predict a word's supersense (Levine et al. 2020)."""

import torch
from torch import Tensor, nn


class SenseTable(nn.Module):
    allowed: Tensor
    """(vocabulary, senses): 1 where a token spells a word that may have it, even if it can open longer ones."""

    def __init__(self, vocabulary: int, senses: int, width: int) -> None:
        """It draws nothing, so that a model's other weights are the same with it and without."""
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(senses, width))
        self.register_buffer("allowed", torch.zeros(vocabulary, senses, dtype=torch.uint8))

    def forward(self, ids: Tensor) -> Tensor:
        return self.allowed[ids].to(self.weight.dtype) @ self.weight

    def logits(self, states: Tensor) -> Tensor:
        return states @ self.weight.T


def sense_losses(logits: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """For each word: the loss for weight outside its allowed set, and the regulariser that spreads it inside."""
    logs = logits.float().log_softmax(-1)
    return -logs.masked_fill(~allowed, -torch.inf).logsumexp(-1), -(logs * allowed).sum(-1) / allowed.sum(-1)
