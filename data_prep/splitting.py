"""Assigning pairs to splits from the keys of their two sentences alone."""

from collections.abc import Mapping

import numpy as np

TRAIN = "train"
DUPLICATE, RESERVED, LEAKING = "duplicate", "in a tagged corpus", "shares a sentence with another split"


def assign(keys: np.ndarray, reserved: np.ndarray, sizes: Mapping[str, int], seed: int) -> tuple[np.ndarray, list[str]]:
    """For each row of the (pairs, 2) `keys`, an index into the returned fates: a split, or why the pair is dropped.

    A held-out split has one pair for each of its source sentences. Any other pair that shares a sentence with it, in
    either language, is dropped.
    """
    fates = [TRAIN, *sizes, DUPLICATE, RESERVED, LEAKING]
    fate = np.zeros(len(keys), dtype=np.uint8)
    order = np.lexsort(keys.T)
    fate[order[1:][(keys[order[1:]] == keys[order[:-1]]).all(1)]] = fates.index(DUPLICATE)
    fate[(fate == 0) & _among(keys, reserved)] = fates.index(RESERVED)
    rng = np.random.default_rng(seed)
    for name, size in sizes.items():
        drawn = rng.permutation(np.flatnonzero(fate == 0))[: 3 * size]
        chosen = drawn[np.sort(np.unique(keys[drawn, 0], return_index=True)[1])][:size]
        fate[chosen] = fates.index(name)
        fate[(fate == 0) & _among(keys, keys[chosen].ravel())] = fates.index(LEAKING)
    return fate, fates


def _among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether either sentence of each pair is one of `others`. Unlike np.isin, it never sorts a copy of the keys."""
    others = np.sort(others)
    if not len(others):
        return np.zeros(len(keys), dtype=bool)
    return np.any([others[np.searchsorted(others, side) % len(others)] == side for side in keys.T], axis=0)
