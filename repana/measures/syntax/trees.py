"""Distances in dependency trees, and the scores of predicted distances (Hewitt and Manning 2019)."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.stats import rankdata

SPEARMAN_LENGTHS = range(5, 51)
"""The sentence lengths, in words, that Hewitt and Manning average the Spearman correlation over."""


def tree_distances(heads: Sequence[int | None]) -> np.ndarray | None:
    """Return the (words, words) lengths of the paths in a tree, given each word's head, which is -1 for the root.

    Return None unless the heads form one tree: if one is None, or there is a cycle or more than one root.

    >>> tree_distances([1, -1, 1]).tolist(), tree_distances([1, 0, -1])
    ([[0.0, 1.0, 2.0], [1.0, 0.0, 1.0], [2.0, 1.0, 0.0]], None)
    """
    if None in heads or heads.count(-1) != 1:
        return None
    arcs = np.array(heads)[:, None] == np.arange(len(heads))
    distances = shortest_path(arcs, directed=False)
    return distances if np.isfinite(distances).all() else None


def spanning_arcs(distances: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return the (arcs, 2) word numbers, lower first, of the minimum spanning tree of the words that `scored` marks.

    >>> spanning_arcs(np.array([[0, 5, 1], [5, 0, 2], [1, 2, 0]]), np.ones(3, dtype=bool)).tolist()
    [[0, 2], [1, 2]]
    """
    words = np.flatnonzero(scored)
    if len(words) < 2:
        return np.zeros((0, 2), dtype=int)
    # scipy reads 0 as "no arc", and adding a constant changes no tree.
    tree = minimum_spanning_tree(np.triu(distances[np.ix_(words, words)].astype(float) + 1, 1))
    return words[np.transpose(tree.nonzero())]


def gold_arcs(gold: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return the (arcs, 2) word numbers of a tree's arcs between words that `scored` marks, from its distances."""
    return np.argwhere(np.triu(gold == 1) & scored & scored[:, None])


def arcs_found(predicted: np.ndarray, gold: np.ndarray, scored: np.ndarray) -> int:
    """Return how many arcs of the minimum spanning tree of predicted distances are in the gold tree."""
    return int((gold[tuple(spanning_arcs(predicted, scored).T)] == 1).sum())


def distance_spearman(predicted: np.ndarray, gold: np.ndarray) -> float:
    """Return the mean over a sentence's words of the Spearman correlation of their predicted and gold distances.

    As in Hewitt and Manning's code, a word's distance to itself is included. Constant distances count as 0.
    """
    a, b = (ranks - ranks.mean(1, keepdims=True) for ranks in rankdata([predicted, gold], axis=2))
    scales = np.sqrt((a * a).sum(1) * (b * b).sum(1))
    return float(np.mean((a * b).sum(1) / np.where(scales > 0, scales, 1)))


def mean_over_lengths(values: np.ndarray, lengths: np.ndarray) -> float:
    """Return the mean of one value per sentence, in which every sentence length that occurs has the same weight."""
    return float(np.average(values, weights=1 / np.bincount(lengths)[lengths]))
