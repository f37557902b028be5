"""Grouping examples of like length, so that little of the work is padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

T = TypeVar("T")
WINDOW = 1024  # sentences tokenised at once
_SPARE_PADDING = 0.15


@dataclass(frozen=True)
class Examples:
    """The token ids of one stack's examples, end to end in corpus order."""

    ids: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, example_of_row: np.ndarray) -> "Examples":
        lengths = np.bincount(example_of_row)
        return cls(ids, lengths, lengths.cumsum() - lengths)

    @classmethod
    def joined(cls, examples: Sequence[np.ndarray]) -> "Examples":
        lengths = np.array([len(one) for one in examples])
        return cls(np.concatenate(examples).astype(np.int64), lengths, lengths.cumsum() - lengths)

    def take(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [self.ids[self.starts[index] : self.starts[index] + self.lengths[index]] for index in chosen]

    def example_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        return spanned(self.starts[chosen], self.lengths[chosen])


def spanned(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The rows of some spans, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def longest_first(lengths: np.ndarray) -> np.ndarray:
    return np.lexsort(-lengths.T[::-1])


def plan_shards(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """The examples of each shard, longest first so that a lack of memory shows at once.

    `lengths` is (examples, stacks). A shard holds about `tokens` tokens.
    """
    order = longest_first(lengths)
    sizes = lengths.sum(1)[order]
    shard = (sizes.cumsum() - sizes) // tokens
    return np.split(order, np.flatnonzero(np.diff(shard)) + 1)


def plan_batches(lengths: np.ndarray, budget: int, pads: bool) -> list[slice]:
    """Cuts examples that are sorted by length into batches of at most `budget` tokens, padding included.

    A batch also ends before it becomes wasteful, once it is large enough to keep the processor busy.
    """
    cuts, longest, real = [0], lengths[0], 0
    for index, own in enumerate(lengths):
        count = index - cuts[-1]
        widest = np.maximum(longest, own)
        padded, real = (count + 1) * widest.sum(), real + own.sum()
        wasteful = padded - real > _SPARE_PADDING * padded and real > budget / 4
        if count and (padded > budget or wasteful or (not pads and (own != longest).any())):
            cuts.append(index)
            widest, real = own, own.sum()
        longest = widest
    return [slice(start, end) for start, end in pairwise([*cuts, len(lengths)])]


def windows(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while window := list(islice(iterator, WINDOW)):
        yield window
