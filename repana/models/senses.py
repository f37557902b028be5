"""Supersense embeddings, which are added to the input and used to predict word senses (Levine et al. 2020)."""

from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from repana._utils.errors import require_known_format
from repana._utils.files import reading

SENSES_FILE = "senses.safetensors"
_FORMAT_VERSION = 1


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


class SavedSenses(NamedTuple):
    """The supersense table of a model that has no place for one in its own weights."""

    table: SenseTable
    use: str
    """The recipe key `senses` with which it was trained."""

    def write(self, folder: Path) -> None:
        """Save the table in a checkpoint's folder."""
        metadata = {"format_version": str(_FORMAT_VERSION), "use": self.use}
        save_file(self.table.state_dict(), folder / SENSES_FILE, metadata)

    @classmethod
    def read(cls, path: Path) -> "SavedSenses":
        """Load a file that `write` saved."""
        with reading(path, SafetensorError), safe_open(path, "pt") as file:
            metadata = file.metadata()
            require_known_format(str(path), int(metadata["format_version"]), _FORMAT_VERSION)
            weight, allowed = file.get_tensor("weight"), file.get_tensor("allowed")
            table = SenseTable(len(allowed), *weight.shape)
            table.load_state_dict({"weight": weight, "allowed": allowed})
            return cls(table, metadata["use"])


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
