from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from repana.measures.syntax import trees
from repana.measures.syntax.probe import Parsed, fit_probe, predict_distances


def random_heads(length, rng):
    order = rng.permutation(length)
    heads = np.full(length, -1)
    heads[order[1:]] = order[rng.integers(np.arange(1, length))]
    return heads.tolist()


def ancestors(heads, word):
    return set() if word < 0 else {word} | ancestors(heads, heads[word])


@settings(max_examples=25)
@given(st.integers(2, 12), st.integers(0, 1000))
def test_distances_count_the_ancestors_not_shared_and_give_the_tree_back(length, seed):
    heads = random_heads(length, np.random.default_rng(seed))
    above, every = [ancestors(heads, word) for word in range(length)], np.ones(length, dtype=bool)
    distances = trees.tree_distances(heads)
    assert distances.tolist() == [[len(a ^ b) for b in above] for a in above]
    arcs = sorted(sorted(arc) for arc in enumerate(heads) if arc[1] >= 0)
    assert sorted(trees.spanning_arcs(distances, every).tolist()) == trees.gold_arcs(distances, every).tolist() == arcs


@pytest.mark.parametrize("heads", [[1, 0], [-1, -1], [-1, None], [-1, 1], [-1, 2, 1], [-1, 7], []])
def test_heads_that_are_no_tree(heads):
    assert trees.tree_distances(heads) is None


def test_the_spanning_tree_is_the_lightest_and_skips_punctuation():
    points = np.random.default_rng(0).normal(size=(6, 2))
    points[4] = points[0]  # a distance of 0 is an arc too
    distances, scored = np.linalg.norm(points[:, None] - points, axis=2), np.arange(6) != 2

    def connects(arcs):
        graph = np.eye(6)
        graph[tuple(np.transpose(arcs))] = 1
        return np.linalg.matrix_power(graph + graph.T, 5)[0, scored].all()

    candidates = filter(connects, combinations(combinations(np.flatnonzero(scored), 2), 4))
    lightest = min(sum(distances[arc] for arc in arcs) for arcs in candidates)
    arcs = trees.spanning_arcs(distances, scored)
    assert connects(arcs) and distances[tuple(arcs.T)].sum() == pytest.approx(lightest)


def test_the_correlation_equals_scipys_and_lengths_count_equally():
    rng = np.random.default_rng(0)
    gold, predicted = trees.tree_distances(random_heads(9, rng)), rng.random((9, 9))
    expected = np.mean([spearmanr(a, b).statistic for a, b in zip(predicted, gold, strict=True)])
    assert trees.distance_spearman(predicted, gold) == pytest.approx(expected)
    assert trees.distance_spearman(0 * gold, gold) == 0
    assert trees.mean_over_lengths(np.array([0.1, 0.3, 0.8]), np.array([5, 5, 9])) == pytest.approx(0.5)


def test_the_probe_recovers_an_exact_embedding_among_large_noise_at_any_scale():
    """With one axis for each word's arc to its head, squared distances equal tree distances."""
    rng = np.random.default_rng(0)

    def sentences(count):
        heads = [random_heads(rng.integers(4, 9), rng) for _ in range(count)]
        paths = np.array([np.isin(range(8), list(ancestors(own, word))) for own in heads for word in range(len(own))])
        states = np.hstack([paths, rng.normal(size=paths.shape), np.ones((len(paths), 1))]) * np.logspace(-3, 3, 17)
        return Parsed(torch.from_numpy(states).float(), list(map(trees.tree_distances, heads)))

    with torch.no_grad():
        matrix = fit_probe(sentences(150), sentences(20), rng)
    test = sentences(20)
    errors = [np.abs(a - b).mean() for a, b in zip(predict_distances(matrix, test), test.distances, strict=True)]
    assert np.mean(errors) < 0.15
