"""Supersense embeddings, which are added to the input and used to predict word senses (Levine et al. 2020)."""

import torch
from torch import Tensor, nn


class SenseTable(nn.Module):
    """One embedding per WordNet supersense, and the supersenses that each token can have."""

    allowed: Tensor
    """(vocabulary, senses): 1 if the token, read as a whole word, can have the supersense."""

    def __init__(self, vocabulary: int, senses: int, width: int) -> None:
        """Initialize with zeros. No random numbers are drawn, so the model's other weights are unaffected."""
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(senses, width))
        self.register_buffer("allowed", torch.zeros(vocabulary, senses, dtype=torch.uint8))

    def forward(self, ids: Tensor) -> Tensor:
        """Return, for each token, the sum of the embeddings of its allowed supersenses."""
        return self.allowed[ids].to(self.weight.dtype) @ self.weight

    def logits(self, states: Tensor) -> Tensor:
        """Score every supersense for each state."""
        return states @ self.weight.T


def sense_losses(logits: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the two supersense losses of each word from (words, senses) logits and a boolean mask.

    Returns:
        The negative log of the total probability of the allowed senses, and a regularizer that is lowest when the
        allowed senses are equally likely.
    """
    log_probs = logits.float().log_softmax(-1)
    allowed_loss = -log_probs.masked_fill(~allowed, -torch.inf).logsumexp(-1)
    regularizer = -(log_probs * allowed).sum(-1) / allowed.sum(-1)
    return allowed_loss, regularizer
