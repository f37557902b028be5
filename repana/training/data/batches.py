"""Assign examples to training steps.

The batches depend only on the seed and the step number, so a resumed run sees the same batches.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from repana.training.data.token_ids import Sides


def by_length(sides: Sides, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Split all sentences into batches of about `tokens` source tokens, grouping sentences of similar length."""
    shuffled = rng.permutation(len(sides[0].lengths))
    source, *targets = (side.lengths[shuffled] for side in sides)
    # Sort targets ascending and descending in turn, so that a batch spanning two source lengths has similar targets.
    order = shuffled[np.lexsort([*(np.where(source % 2, target, -target) for target in targets), source])]
    sizes = sides[0].lengths[order]
    return np.split(order, np.flatnonzero(np.diff((sizes.cumsum(dtype=np.int64) - sizes) // tokens)) + 1)


def schedule(sides: Sides, tokens: int, seed: int, done: int) -> Iterator[np.ndarray]:
    """Yield the sentence indices of each step's batch, epoch after epoch, skipping the first `done` steps."""
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        batches = by_length(sides, tokens, rng)
        yield from (batches[index] for index in rng.permutation(len(batches))[done:])
        done = max(0, done - len(batches))


def shuffled(sizes: np.ndarray, tokens: int, seed: int, done: int) -> Iterator[np.ndarray]:
    """Return endless batches of about `tokens` tokens in random order, skipping the first `done` steps.

    Unlike `schedule`, this does not group examples by length, and a batch may span the end of an epoch.
    """

    def every_batch() -> Iterator[np.ndarray]:
        rows, room = [], tokens
        for epoch in count():
            for row in np.random.default_rng([seed, epoch, 2]).permutation(len(sizes)).tolist():
                rows.append(row)
                if (room := room - int(sizes[row])) <= 0:
                    yield np.array(rows)
                    rows, room = [], max(1, room + tokens)

    return islice(every_batch(), done, None)
