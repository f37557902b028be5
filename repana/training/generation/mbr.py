"""Minimum Bayes risk: of several samples, the translation that agrees best with the others, by sentence chrF."""

from collections.abc import Sequence

import numpy as np

_ORDERS, _BETA = 6, 2  # sacrebleu's


def most_agreeable(samples: Sequence[str]) -> str:
    """Repeats are kept, since they show what the model believes."""
    utilities = pairwise_chrf(samples)
    return samples[int((utilities.sum(1) - utilities.diagonal()).argmax())]


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """Each row's text against each column's as the reference. sacrebleu would count a text's n-grams for every pair."""
    letters = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        grams = [[text[start : start + order] for start in range(len(text) - order + 1)] for text in letters]
        matches, sizes = _shared(grams), np.array(list(map(len, grams)))
        precision += matches / sizes.clip(min=1)[:, None]
        recall += matches / sizes.clip(min=1)
        orders += np.outer(sizes, sizes) > 0
    scores = (1 + _BETA**2) * precision * recall / (_BETA**2 * precision + recall).clip(min=1e-30)
    return 100 * scores / orders.clip(min=1)


def _shared(bags: Sequence[Sequence[str]]) -> np.ndarray:
    """The sizes of the bags' intersections: a matrix product, once the k-th copy of an item has its own column."""
    columns: dict[tuple[str, int], int] = {}
    places = []
    for row, bag in enumerate(bags):
        copies: dict[str, int] = {}
        for item in bag:
            copies[item] = copies.get(item, 0) + 1
            places.append((row, columns.setdefault((item, copies[item]), len(columns))))
    holds = np.zeros((len(bags), len(columns)), dtype=np.float32)
    holds[tuple(np.array(places, dtype=int).reshape(-1, 2).T)] = 1
    return (holds @ holds.T).astype(float)
