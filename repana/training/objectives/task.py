"""The interface between the training loop and an objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from repana.measures import jackknife
from repana.training.recipe import Recipe

T = TypeVar("T")
HELD_OUT_SEED = 0  # fixed, so that every run is evaluated with the same masks
Batch = dict[str, Tensor]
"""Each tensor has a row for each example."""


class BatchLoss(NamedTuple):
    """The result of `Task.loss`."""

    loss: Tensor
    """The loss, summed over the labels that `Task.count` counts."""
    states: Tensor
    """The encoder's output."""
    real: Tensor | None = None
    """The attention mask for `states`, or None if there is no padding."""
    extra: Tensor | None = None
    """An auxiliary mean loss, which is optimized but not included in the reported loss."""


class Task(ABC):
    """An objective with its data: it builds the model, supplies the batches and computes the loss."""

    unit: str
    """The unit of the loss, for figures and messages."""
    chance: float
    """The loss of a guess that ignores the input."""
    held_out_size: int
    tokenizer: Any = None

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def build_model(self) -> Any:
        """Build the model with its initial weights."""

    @abstractmethod
    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """Yield the example indices of each step's batch, skipping the first `done` steps."""

    @abstractmethod
    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Build the training batch for the examples `rows`."""

    @abstractmethod
    def held_out(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield all held-out examples in batches, as (example indices, batch)."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Run the model on a batch and compute the loss."""

    def begin_step(self, model: Any, step: int) -> None:  # noqa: B027 - most tasks are the same at every step
        """Prepare the model for a training step. By default, do nothing."""

    def count(self, batch: Batch) -> int:
        """Return the number of labels in a batch, by which the loss is divided. By default, one per example."""
        return len(next(iter(batch.values())))

    def held_out_groups(self, rng: np.random.Generator) -> np.ndarray:
        """Assign each held-out example to a random jackknife group."""
        return rng.permutation(self.held_out_size) % jackknife.GROUPS

    def seed_and_get_config(self) -> dict[str, Any]:
        """Seed torch for weight initialization, and return the config values common to all reference models."""
        recipe = self.recipe
        torch.manual_seed(recipe.seed)
        return {
            "hidden_size": recipe.width,
            "intermediate_size": recipe.feed_forward or 4 * recipe.width,
            "num_attention_heads": recipe.heads,
            "num_hidden_layers": recipe.layers,
            "pre_norm": recipe.pre_norm,
            "dropout": recipe.dropout,
            "norm": recipe.norm,
            "norm_warmup": recipe.warmup * recipe.accumulate,
        }


class ExampleTask(Task, Generic[T]):
    """A task whose examples are held in memory.

    Batches are not grouped by length, because batches of similar examples would bias batch norm statistics.
    """

    def __init__(self, recipe: Recipe, train: Sequence[T], valid: Sequence[T]) -> None:
        super().__init__(recipe)
        self.train, self.valid, self.held_out_size = train, valid, len(valid)

    @abstractmethod
    def collate(self, examples: Sequence[T], rng: np.random.Generator) -> Batch:
        """Combine examples into a batch of tensors."""

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """Yield the rows of each step after the first `done`. Each epoch is shuffled and drops its partial batch."""
        size = min(self.recipe.batch_size, len(self.train))
        batches = len(self.train) // size
        for epoch in count(done // batches):
            order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.train))
            yield from order[: batches * size].reshape(batches, size)[max(0, done - epoch * batches) :]

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Build a batch from the given rows of the training examples."""
        return self.collate([self.train[row] for row in rows], rng)

    def held_out(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield the held-out examples in batches, each with its row numbers."""
        return ((rows, self.collate([self.valid[row] for row in rows], rng)) for rows in self.held_out_rows())

    def held_out_rows(self) -> list[np.ndarray]:
        """Split the indices of the held-out examples into batches of at most 640."""
        return np.array_split(np.arange(len(self.valid)), 1 + len(self.valid) // 640)

    def check(self) -> None:
        """Validate recipe keys that do not affect the examples. Called for each recipe that reuses them."""
