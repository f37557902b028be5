"""Minimum Bayes risk (MBR) decoding: choose the sample with the highest chrF against the other samples."""

from collections.abc import Sequence

import numpy as np

_MAX_ORDER, _BETA = 6, 2  # sacrebleu's defaults for chrF


def select_by_consensus(samples: Sequence[str]) -> str:
    """Return the sample with the highest total chrF against the others.

    Duplicates are kept, because they show which translations the model finds likely.
    """
    utilities = pairwise_chrf(samples)
    return samples[int((utilities.sum(1) - utilities.diagonal()).argmax())]


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """Return the sentence chrF of each text (rows) against each text as the reference (columns).

    The values equal sacrebleu's, but each text's n-grams are counted once instead of once per pair.
    """
    characters = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in range(1, _MAX_ORDER + 1):
        ngrams = [[text[start : start + order] for start in range(len(text) - order + 1)] for text in characters]
        matches, sizes = _intersection_sizes(ngrams), np.array(list(map(len, ngrams)))
        precision += matches / sizes.clip(min=1)[:, None]
        recall += matches / sizes.clip(min=1)
        orders += np.outer(sizes, sizes) > 0
    scores = (1 + _BETA**2) * precision * recall / (_BETA**2 * precision + recall).clip(min=1e-30)
    return 100 * scores / orders.clip(min=1)


def _intersection_sizes(multisets: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the size of the intersection of each pair of multisets.

    The k-th copy of each item gets its own column in a 0/1 matrix, so one matrix product gives all sizes.
    """
    columns: dict[tuple[str, int], int] = {}
    cells = []
    for row, multiset in enumerate(multisets):
        copies: dict[str, int] = {}
        for item in multiset:
            copies[item] = copies.get(item, 0) + 1
            cells.append((row, columns.setdefault((item, copies[item]), len(columns))))
    contains = np.zeros((len(multisets), len(columns)), dtype=np.float32)
    contains[tuple(np.array(cells, dtype=int).reshape(-1, 2).T)] = 1
    return (contains @ contains.T).astype(float)
