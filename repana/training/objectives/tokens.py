"""The objectives that predict tokens: mt, lm and mlm."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from repana.models import ReferenceConfig, ReferenceTransformer
from repana.specs.quantization_config import FLOAT_STAGE
from repana.training.data import batches
from repana.training.data.token_ids import Sides
from repana.training.data.vocabulary import END, PAD, Vocabulary
from repana.training.objectives.cross_entropy import cross_entropy
from repana.training.objectives.distillation import Teacher
from repana.training.objectives.task import Batch, BatchLoss, Task
from repana.training.objectives.token_targets import IGNORED, OBJECTIVES, Noise, Objective, make_batch
from repana.training.recipe import Recipe


class TokenTask(Task):
    """Trains a model to predict tokens, with batches of sentences of similar length."""

    unit = "nats per token"
    teacher: Teacher | None = None
    _is_distilling = False

    def __init__(self, recipe: Recipe, vocabulary: int, train: Sides, valid: Sides) -> None:
        super().__init__(recipe)
        self.vocabulary, self.train, self.valid = Vocabulary.learned(vocabulary), train, valid
        self.chance, self.held_out_size = math.log(vocabulary), len(valid[0].lengths) if valid else 0

    @cached_property
    def objective(self) -> Objective:
        """The function that turns token ids into inputs and labels."""
        return OBJECTIVES[self.recipe.objective]

    def build_model(self) -> Any:
        """Build the reference Transformer: causal for `lm`, and with a decoder for `mt`."""
        config = ReferenceConfig(
            **self.seed_and_get_config(),
            vocab_size=len(self.vocabulary.is_ordinary),
            decoder_layers=self.recipe.decoder_layers if self.recipe.objective == "mt" else 0,
            causal=self.recipe.objective == "lm",
            positions=self.recipe.positions,
            max_position_embeddings=self.recipe.max_length,
            pad_token_id=PAD,
            eos_token_id=END,
            decoder_start_token_id=PAD,
            binarisation=self.recipe.scheme and self.recipe.scheme.as_json(),
            stage=FLOAT_STAGE,
        )
        return ReferenceTransformer(config)

    def begin_step(self, model: Any, step: int) -> None:
        """Set the model's quantization stage. Distillation starts after the float stage."""
        model.config.stage = self.recipe.stage(step)
        self._is_distilling = model.config.stage > FLOAT_STAGE

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """Yield the rows of each step after the first `done`, in batches of about `batch_tokens` tokens."""
        return batches.schedule(self.train, self.recipe.batch_tokens, self.recipe.seed, done)

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Build a training batch from the given rows."""
        return self.training_batch(self._take(self.train, rows), rng)

    def held_out(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield the held-out sentences in batches of similar length, each with its row numbers."""
        for rows in batches.by_length(self.valid, 2048, rng):
            yield rows, self._make_batch(self._take(self.valid, rows), Noise(rng, self.vocabulary))

    def count(self, batch: Batch) -> int:
        """Return the number of tokens that the batch's loss is summed over."""
        return int((batch["labels"] != IGNORED).sum())

    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Return the summed cross-entropy. Logits are computed only at positions that have a label."""
        labelled = batch["labels"] != IGNORED
        smoothing = self.recipe.label_smoothing if model.training else 0.0
        inputs = {name: value for name, value in batch.items() if name != "labels"} | {"logits_at": labelled}
        output, labels = model(**inputs), batch["labels"][labelled]
        if self.teacher and self._is_distilling and model.training:
            labels, smoothing = self.teacher.probabilities(inputs), 0
        loss = cross_entropy(output.logits, labels, smoothing)
        return BatchLoss(loss, output.encoder_last_hidden_state, batch["attention_mask"])

    def _take(self, sides: Sides, rows: np.ndarray) -> list[list[np.ndarray]]:
        """Return the token ids of the sentences `rows`, for each side. Only mt uses the target side."""
        return [side.take(rows) for side in (sides if self.recipe.objective == "mt" else sides[:1])]

    def training_batch(self, sides: list[list[np.ndarray]], rng: np.random.Generator) -> Batch:
        """Turn the token ids of each side into inputs and labels, with the recipe's masking rate and token dropout."""
        noise = Noise(rng, self.vocabulary, self.recipe.mask_rate)
        return self._make_batch(sides, noise, self.recipe.token_dropout)

    def _make_batch(self, sides: list[list[np.ndarray]], noise: Noise, token_dropout: float = 0) -> Batch:
        """Apply the objective to the token ids of each side."""
        return make_batch(self.objective, sides, noise, token_dropout)
