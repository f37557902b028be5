"""Turn token ids into the inputs and labels of the mt, lm and mlm objectives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from repana.extraction.network import pad
from repana.training.data.vocabulary import PAD, Vocabulary
from repana.training.objectives.task import Batch

IGNORED = -100
# By default, mlm selects 15% of the tokens. Of those, it masks 80%, replaces 10% at random and keeps the rest.
SELECTED_SHARE, MASKED_SHARE, REPLACED_SHARE = 0.15, 0.8, 0.1


@dataclass(frozen=True)
class Noise:
    """The source of randomness for corrupting one batch."""

    rng: np.random.Generator
    vocabulary: Vocabulary
    mask_rate: float = SELECTED_SHARE

    def uniform(self, like: Tensor) -> Tensor:
        """Draw numbers in [0, 1) with the shape of `like`."""
        return torch.from_numpy(self.rng.random(like.shape))

    def is_ordinary(self, ids: Tensor) -> Tensor:
        """Return which of the ids are not special tokens."""
        return torch.from_numpy(self.vocabulary.is_ordinary)[ids]

    def replace(self, ids: Tensor, chosen: Tensor) -> Tensor:
        """Replace the `chosen` positions with random ordinary tokens. Special tokens are never replaced."""
        ordinary = self.vocabulary.ordinary_ids
        drawn = torch.from_numpy(ordinary[self.rng.integers(len(ordinary), size=ids.shape)])
        return torch.where(chosen & self.is_ordinary(ids), drawn, ids)


def _translation(source: Tensor, target: Tensor, _: Noise) -> Batch:
    """Build a teacher-forced translation batch."""
    # The decoder starts from <pad>. It needs no mask, since causal attention already hides its padding.
    decoder_input = nn.functional.pad(target[:, :-1], (1, 0), value=PAD)
    return {
        "input_ids": source,
        "decoder_input_ids": decoder_input,
        "labels": target.masked_fill(target == PAD, IGNORED),
    }


def _next_token(source: Tensor, _: Tensor, __: Noise) -> Batch:
    """Build a batch in which each position predicts the next token."""
    following = source[:, 1:]
    return {"input_ids": source[:, :-1], "labels": following.masked_fill(following == PAD, IGNORED)}


def _masked_token(source: Tensor, _: Tensor, noise: Noise) -> Batch:
    """Build a batch with BERT's token-level masking."""
    selected, draw = (noise.uniform(source) < noise.mask_rate) & noise.is_ordinary(source), noise.uniform(source)
    corrupted = noise.replace(
        source.masked_fill(selected & (draw < MASKED_SHARE), noise.vocabulary.mask),
        selected & (draw >= 1 - REPLACED_SHARE),
    )
    return {"input_ids": corrupted, "labels": source.masked_fill(~selected, IGNORED)}


Objective = Callable[[Tensor, Tensor, Noise], Batch]
OBJECTIVES: dict[str, Objective] = {
    "mt": _translation,
    "lm": _next_token,
    "mlm": _masked_token,
}


def make_batch(
    objective: Objective, sides: Sequence[Sequence[np.ndarray]], noise: Noise, token_dropout: float = 0
) -> Batch:
    """Pad the sentences and apply an objective. Token dropout corrupts the encoder's input, never the labels."""
    padding = noise.vocabulary.pad
    padded = [
        ids.masked_fill(~is_token, padding) for ids, is_token in (pad(side, torch.device("cpu")) for side in sides)
    ]
    batch = objective(padded[0], padded[-1], noise)
    ids = batch["input_ids"]
    corrupted = noise.replace(ids, noise.uniform(ids) < token_dropout)
    return batch | {"input_ids": corrupted, "attention_mask": ids != padding}
