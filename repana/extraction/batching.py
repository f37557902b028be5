"""Group examples of similar length into shards and batches, so that little work is spent on padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

from repana.corpus.sentence import Sentence
from repana.modalities.featurizer import Featurizer

T = TypeVar("T")
WINDOW = 1024  # examples tokenized at once
_MAX_PADDING_SHARE = 0.15


@dataclass(frozen=True)
class Examples:
    """The token ids of one stack's examples, concatenated in corpus order. A *row* is an index into `ids`."""

    ids: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, example_of_row: np.ndarray) -> "Examples":
        """Build from the `token_id` and `sentence` columns of a token table."""
        lengths = np.bincount(example_of_row)
        return cls(ids, lengths, lengths.cumsum() - lengths)

    @classmethod
    def joined(cls, examples: Sequence[np.ndarray]) -> "Examples":
        """Build from one array of ids for each example."""
        lengths = np.array([len(ids) for ids in examples])
        return cls(np.concatenate(examples).astype(np.int64), lengths, lengths.cumsum() - lengths)

    def take(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Return the token ids of each example whose number is in `chosen`."""
        return [self.ids[self.starts[index] : self.starts[index] + self.lengths[index]] for index in chosen]

    def example_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the example that contains each row."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """Return the indices in `ids` of the tokens of some examples. `chosen` has the examples' numbers."""
        return spanned(self.starts[chosen], self.lengths[chosen])


class FeaturizedBatch(list[np.ndarray]):
    """A batch for a model that does not read token ids. The ids only give each example's number of tokens."""

    def __init__(self, ids: Sequence[np.ndarray], featurizer: Featurizer, examples: Sequence[Sentence]) -> None:
        super().__init__(ids)
        self.featurizer, self.examples = featurizer, examples


@dataclass(frozen=True)
class FeaturizedExamples(Examples):
    """Token ids together with the examples themselves, from which a featurizer builds the model's inputs."""

    featurizer: Featurizer
    examples: Sequence[Sentence]

    def take(self, chosen: np.ndarray) -> FeaturizedBatch:
        """Return the chosen examples as a batch."""
        return FeaturizedBatch(super().take(chosen), self.featurizer, [self.examples[index] for index in chosen])


def spanned(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the indices that some spans cover, concatenated.

    >>> spanned(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def longest_first(lengths: np.ndarray) -> np.ndarray:
    """Return the order that sorts examples by decreasing length. `lengths` has shape (examples, stacks)."""
    return np.lexsort(-lengths.T[::-1])


def plan_shards(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Return the examples of each shard, longest first, so that a lack of memory shows at the start of a capture.

    Args:
        lengths: Numbers of tokens, of shape (examples, stacks).
        tokens: The approximate number of tokens in a shard.
    """
    order = longest_first(lengths)
    sizes = lengths.sum(1)[order]
    shard = (sizes.cumsum() - sizes) // tokens
    return np.split(order, np.flatnonzero(np.diff(shard)) + 1)


def plan_batches(lengths: np.ndarray, budget: int, pads: bool, max_size: int | None = None) -> list[slice]:
    """Split examples that are sorted by length into batches.

    Once a batch is large enough to keep the device busy, it also ends before too much of it would be padding.

    Args:
        lengths: Numbers of tokens, of shape (examples, stacks).
        budget: The most tokens in a batch, including padding. A longer example gets a batch of its own.
        pads: Whether a batch may hold examples of different lengths.
        max_size: The most examples in a batch.
    """
    cuts, longest, real = [0], lengths[0], 0
    for index, length in enumerate(lengths):
        size = index - cuts[-1]
        widest = np.maximum(longest, length)
        padded, real = (size + 1) * widest.sum(), real + length.sum()
        is_full = padded > budget or size == max_size
        is_wasteful = padded - real > _MAX_PADDING_SHARE * padded and real > budget / 4
        if size and (is_full or is_wasteful or (not pads and (length != longest).any())):
            cuts.append(index)
            widest, real = length, length.sum()
        longest = widest
    return [slice(start, end) for start, end in pairwise([*cuts, len(lengths)])]


def windows(items: Iterable[T]) -> Iterator[list[T]]:
    """Yield consecutive lists of up to `WINDOW` items."""
    iterator = iter(items)
    while window := list(islice(iterator, WINDOW)):
        yield window
