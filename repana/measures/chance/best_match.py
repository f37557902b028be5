"""A permutation test for the most similar pair of layers of two models, which allows for picking that pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from repana.measures.chance.shuffles import permute_blocks


@dataclass(frozen=True)
class BestMatch:
    """The pair of layers with the highest mutual kNN."""

    first: int
    """The index of its layer among those of the first model."""
    second: int
    value: float
    chance: float
    """The mean of the highest value of any pair, over the permutations."""
    p_value: float


def best_match(
    first: Sequence[np.ndarray],
    second: Sequence[np.ndarray],
    blocks: np.ndarray,
    permutations: int,
    rng: np.random.Generator,
) -> BestMatch:
    """Find the most similar pair of layers, and test it against the most similar pair of unrelated models.

    Each permutation is applied to all layers of the second model at once, which keeps the correlation between its
    layers. It moves whole blocks, because the words of a sentence are often neighbours in any model.

    Args:
        first: For each layer of one model, the (n, k) neighbours of each row.
        second: The same for the other model.
        blocks: The block of each row, such as its sentence.
        permutations: How many to draw. The smallest p-value is 1 / (1 + permutations).
        rng: The source of randomness.
    """
    mine, theirs = np.stack(first), np.stack(second)
    rows, unmoved = len(blocks), np.arange(len(blocks))

    def links(neighbours: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return (layers, n * k) codes for the links from each row to its neighbours, with the rows renumbered."""
        return (numbers[:, None] * rows + numbers[neighbours]).reshape(len(neighbours), -1)

    # Each distinct link of the first model gets a row that marks the layers which have it. Row 0 is for other links.
    distinct, link = np.unique(links(mine, unmoved).ravel(), return_inverse=True)
    layer = np.repeat(np.arange(len(mine)), mine[0].size)
    has_link = sparse.csr_array((np.ones(len(link)), (1 + link, layer)))
    row_of_link = np.zeros(rows * rows, dtype=np.int32)
    row_of_link[distinct] = 1 + np.arange(len(distinct))

    def shared(numbers: np.ndarray) -> np.ndarray:
        """Count the links that each pair of layers has in common."""
        found = row_of_link[links(theirs, numbers)]
        other_layer, place = found.nonzero()
        hits = (np.ones(len(place)), (other_layer, found[other_layer, place]))
        return (sparse.csr_array(hits, shape=(len(theirs), has_link.shape[0])) @ has_link).toarray().T

    counts = shared(unmoved)
    maxima = np.array([shared(permute_blocks(blocks, rng)).max() for _ in range(permutations)])
    p_value = (1 + int((maxima >= counts.max()).sum())) / (1 + permutations)
    best = divmod(int(counts.argmax()), len(theirs))
    return BestMatch(*best, float(counts.max() / mine[0].size), float(maxima.mean() / mine[0].size), p_value)
