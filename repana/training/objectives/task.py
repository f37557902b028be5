"""What the loop asks of an objective."""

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
HELD_OUT_SEED = 0  # every run is judged on the same masks
Batch = dict[str, Tensor]
"""Each tensor has a row for each example."""


class Scored(NamedTuple):
    loss: Tensor
    """Summed over all that `Task.count` counts."""
    states: Tensor
    """The encoder's output."""
    real: Tensor | None = None
    extra: Tensor | None = None
    """A mean that is trained on too, and is no part of the reported loss."""


class Task(ABC):
    unit: str
    """Of the loss."""
    chance: float
    """The loss of a guess that ignores the input."""
    held_out_size: int
    tokenizer: Any = None

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def build_model(self) -> Any: ...

    @abstractmethod
    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """The examples of every step after the first `done`."""

    @abstractmethod
    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch: ...

    @abstractmethod
    def held_out(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Batch]]:
        """All held-out examples in batches, each with their numbers."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Scored: ...

    def begin_step(self, model: Any, step: int) -> None:  # noqa: B027 - most tasks are the same at every step
        """Called before each update."""

    def count(self, batch: Batch) -> int:
        return len(next(iter(batch.values())))

    def held_out_groups(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self.held_out_size) % jackknife.GROUPS

    def seeded_shape(self) -> dict[str, Any]:
        """The settings that all reference models share. The weights that are drawn next follow from the seed."""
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
    """Its examples are in memory, and are drawn regardless of length: a batch of like ones would skew batch norms."""

    def __init__(self, recipe: Recipe, train: Sequence[T], valid: Sequence[T]) -> None:
        super().__init__(recipe)
        self.train, self.valid, self.held_out_size = train, valid, len(valid)

    @abstractmethod
    def collate(self, examples: Sequence[T], rng: np.random.Generator) -> Batch: ...

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        size = min(self.recipe.batch_size, len(self.train))
        batches = len(self.train) // size
        for epoch in count(done // batches):
            order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.train))
            yield from order[: batches * size].reshape(batches, size)[max(0, done - epoch * batches) :]

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        return self.collate([self.train[row] for row in rows], rng)

    def held_out(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Batch]]:
        return ((rows, self.collate([self.valid[row] for row in rows], rng)) for rows in self.held_out_rows())

    def held_out_rows(self) -> list[np.ndarray]:
        return np.array_split(np.arange(len(self.valid)), 1 + len(self.valid) // 640)

    def check(self) -> None:
        """Refuses keys of the recipe that played no part in preparing the examples."""
