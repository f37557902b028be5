"""Assign sentence pairs to splits, using only the hashes of their sentences."""

from collections.abc import Mapping

import numpy as np

TRAIN = "train"
DUPLICATE, RESERVED, LEAKING = "duplicate", "in a tagged corpus", "shares a sentence with another split"


def assign(keys: np.ndarray, reserved: np.ndarray, sizes: Mapping[str, int], seed: int) -> tuple[np.ndarray, list[str]]:
    """Assign each pair to a split, or to a reason for dropping it.

    A held-out split has no repeated source sentence. Any other pair that shares a sentence with it, in either language,
    is dropped.

    Args:
        keys: (pairs, 2) hashes of the source and target sentences.
        reserved: Hashes of sentences that must not appear in any split.
        sizes: The number of pairs in each held-out split.
        seed: The seed for drawing those pairs.

    Returns:
        For each pair an index into the list of outcomes, and that list: the splits, then the reasons.
    """
    outcomes = [TRAIN, *sizes, DUPLICATE, RESERVED, LEAKING]
    assignment = np.zeros(len(keys), dtype=np.uint8)
    order = np.lexsort(keys.T)
    assignment[order[1:][(keys[order[1:]] == keys[order[:-1]]).all(1)]] = outcomes.index(DUPLICATE)
    assignment[(assignment == 0) & _has_sentence_in(keys, reserved)] = outcomes.index(RESERVED)
    rng = np.random.default_rng(seed)
    for name, size in sizes.items():
        drawn = rng.permutation(np.flatnonzero(assignment == 0))[: 3 * size]
        chosen = drawn[np.sort(np.unique(keys[drawn, 0], return_index=True)[1])][:size]
        assignment[chosen] = outcomes.index(name)
        assignment[(assignment == 0) & _has_sentence_in(keys, keys[chosen].ravel())] = outcomes.index(LEAKING)
    return assignment, outcomes


def _has_sentence_in(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return whether either sentence of each pair is in `others`. Unlike `np.isin`, this never copies all keys."""
    others = np.sort(others)
    if not len(others):
        return np.zeros(len(keys), dtype=bool)
    return np.any([others[np.searchsorted(others, side) % len(others)] == side for side in keys.T], axis=0)
