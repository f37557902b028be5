"""Which sentences each step trains on. It follows from the seed and the step alone, so a run resumes exactly."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from repana.training.data.token_ids import Sides


def by_length(sides: Sides, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
    """All sentences, in batches of about `tokens` source tokens and of like length on both sides."""
    shuffled = rng.permutation(len(sides[0].lengths))
    source, *others = (side.lengths[shuffled] for side in sides)
    # Targets go up and down in turn, so that a batch which spans two source lengths has like targets too.
    order = shuffled[np.lexsort([*(np.where(source % 2, own, -own) for own in others), source])]
    sizes = sides[0].lengths[order]
    return np.split(order, np.flatnonzero(np.diff((sizes.cumsum(dtype=np.int64) - sizes) // tokens)) + 1)


def schedule(sides: Sides, tokens: int, seed: int, done: int) -> Iterator[np.ndarray]:
    """The batches of all steps after the first `done`, epoch after epoch."""
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        batches = by_length(sides, tokens, rng)
        yield from (batches[index] for index in rng.permutation(len(batches))[done:])
        done = max(0, done - len(batches))


def shuffled(sizes: np.ndarray, tokens: int, seed: int, done: int) -> Iterator[np.ndarray]:
    """The same for examples of these sizes, regardless of length, and with no short batch at an epoch's end."""

    def every_batch() -> Iterator[np.ndarray]:
        rows, room = [], tokens
        for epoch in count():
            for row in np.random.default_rng([seed, epoch, 2]).permutation(len(sizes)).tolist():
                rows.append(row)
                if (room := room - int(sizes[row])) <= 0:
                    yield np.array(rows)
                    rows, room = [], max(1, room + tokens)

    return islice(every_batch(), done, None)
