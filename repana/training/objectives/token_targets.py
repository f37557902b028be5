"""What each objective on tokens shows the model, and what it asks it to predict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from repana.extraction.network import pad
from repana.training.data.vocabulary import FIRST_ORDINARY, MASK, PAD
from repana.training.objectives.task import Batch

IGNORED = -100
SELECTED, MASKED, REPLACED = 0.15, 0.8, 0.1


@dataclass(frozen=True)
class Noise:
    """The random draws of one batch."""

    rng: np.random.Generator
    vocabulary: int

    def uniform(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.random(like.shape))

    def replace(self, ids: Tensor, chosen: Tensor) -> Tensor:
        """Random ordinary tokens in the chosen places. Special tokens stay."""
        drawn = torch.from_numpy(self.rng.integers(FIRST_ORDINARY, self.vocabulary, ids.shape))
        return torch.where(chosen & (ids >= FIRST_ORDINARY), drawn, ids)


def _translation(source: Tensor, target: Tensor, _: Noise) -> Batch:
    # The decoder starts from <pad>. It needs no mask, since its padding lies in the future of every label.
    given = nn.functional.pad(target[:, :-1], (1, 0), value=PAD)
    return {"input_ids": source, "decoder_input_ids": given, "labels": target.masked_fill(target == PAD, IGNORED)}


def _next_token(source: Tensor, _: Tensor, __: Noise) -> Batch:
    following = source[:, 1:]
    return {"input_ids": source[:, :-1], "labels": following.masked_fill(following == PAD, IGNORED)}


def _masked_token(source: Tensor, _: Tensor, noise: Noise) -> Batch:
    selected, fate = (noise.uniform(source) < SELECTED) & (source >= FIRST_ORDINARY), noise.uniform(source)
    shown = noise.replace(source.masked_fill(selected & (fate < MASKED), MASK), selected & (fate >= 1 - REPLACED))
    return {"input_ids": shown, "labels": source.masked_fill(~selected, IGNORED)}


Objective = Callable[[Tensor, Tensor, Noise], Batch]
OBJECTIVES: dict[str, Objective] = {
    "mt": _translation,
    "lm": _next_token,
    "mlm": _masked_token,
}


def make_batch(
    objective: Objective, sides: Sequence[Sequence[np.ndarray]], noise: Noise, token_dropout: float = 0
) -> Batch:
    """Token dropout alters what the encoder reads, and never a label."""
    padded = [pad(side, torch.device("cpu"))[0] for side in sides]
    batch = objective(padded[0], padded[-1], noise)
    ids = batch["input_ids"]
    return batch | {"input_ids": noise.replace(ids, noise.uniform(ids) < token_dropout), "attention_mask": ids != PAD}
