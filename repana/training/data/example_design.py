"""Choose which sentences share a training example (Levine et al. 2022).

Sentences are concatenated with their end tokens, which act as separators.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from repana.extraction.batching import Examples
from repana.training.data import batches
from repana.training.data.retrieval import Neighbours
from repana.training.recipe import Recipe


def assign_passages(lengths: Sequence[int] | np.ndarray, limit: int) -> np.ndarray:
    """Return each sentence's passage number, joining consecutive sentences while they fit in `limit` tokens."""
    numbers, passage, room = np.empty(len(lengths), np.int64), -1, 0
    for index, length in enumerate(np.asarray(lengths).tolist()):
        if length > room or passage < 0:
            passage, room = passage + 1, limit
        numbers[index], room = passage, room - length
    return numbers


def passages(sentences: Examples, limit: int) -> Examples:
    """Join consecutive sentences into passages of at most `limit` tokens."""
    lengths = np.bincount(assign_passages(sentences.lengths, limit), sentences.lengths).astype(np.int64)
    return Examples(sentences.ids, lengths, lengths.cumsum() - lengths)


def with_one_summary_token(examples: list[np.ndarray], tokenizer: Any) -> list[np.ndarray]:
    """Remove every [CLS] but the first from each example, unless that token also separates the sentences."""
    if (cls := tokenizer.cls_token_id) in (None, tokenizer.sep_token_id):
        return examples
    return [np.delete(ids, 1 + np.flatnonzero(ids[1:] == cls)) for ids in examples]


@dataclass(frozen=True)
class ExampleDesign:
    """Builds batches that mix ordinary passages with anchor sentences followed by their companions.

    In a batch, an index `row >= 0` is a passage, and a negative one is the anchor `-1 - row`.
    """

    recipe: Recipe
    sentences: Examples
    anchors: Examples
    companions: np.ndarray
    """(anchors, k) indices of the sentences that accompany each anchor, padded with -1."""

    @classmethod
    def of(cls, recipe: Recipe, sentences: Examples, anchors: Examples, related: Neighbours) -> "ExampleDesign":
        """Choose each anchor's companions: those of its neighbours that are similar enough and fit in the example."""
        rows = np.where(related.cosines >= recipe.least_cosine, related.rows, -1)
        if recipe.examples.startswith("random"):
            # The control shuffles neighbours between anchors, so that it trains on the same sentences.
            rows[rows >= 0] = np.random.default_rng(recipe.seed).permutation(rows[rows >= 0])
        room = recipe.max_length - anchors.lengths
        for column in rows.T:
            needed = sentences.lengths[column]
            column[needed > room] = -1
            room = room - needed * (column >= 0)
        return cls(recipe, sentences, anchors, rows)

    @cached_property
    def _passages(self) -> Examples:
        """The training sentences, joined in order into passages of up to `max_length` tokens."""
        return passages(self.sentences, self.recipe.max_length)

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """Return the indices of each step's batch, skipping the first `done` steps."""
        tokens, seed = self.recipe.batch_tokens, self.recipe.seed
        anchor_tokens = max(1, round(self.recipe.anchor_share * tokens))
        sizes = self.anchors.lengths + (self.sentences.lengths[self.companions] * (self.companions >= 0)).sum(1)
        anchor_batches = (-1 - rows for rows in batches.shuffled(sizes, anchor_tokens, seed, done))
        if anchor_tokens >= tokens:
            return anchor_batches
        passage_batches = batches.schedule([self._passages], tokens - anchor_tokens, seed, done)
        return (np.concatenate(both) for both in zip(passage_batches, anchor_batches, strict=True))

    def take(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the token ids of the examples in a batch from `schedule`."""
        anchors = -1 - rows[rows < 0]
        groups = [
            [anchor, *self.sentences.take(companions[companions >= 0])]
            for anchor, companions in zip(self.anchors.take(anchors), self.companions[anchors], strict=True)
        ]
        groups = _separate_groups(groups) if groups and self.recipe.examples.endswith("apart") else groups
        return [*self._passages.take(rows[rows >= 0]), *map(np.concatenate, groups)]


def _separate_groups(groups: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    """Regroup sentences into examples of similar length, so that no two from one group share an example."""
    examples: list[dict[int, np.ndarray]] = [{} for _ in range(max(len(groups), *map(len, groups)))]
    sentences = [(number, sentence) for number, group in enumerate(groups) for sentence in group]
    for number, sentence in sorted(sentences, key=lambda pair: -len(pair[1])):
        free = (example for example in examples if number not in example)
        min(free, key=lambda example: sum(map(len, example.values())))[number] = sentence
    return [[example[number] for number in sorted(example)] for example in examples]
