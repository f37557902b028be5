"""The similarities besides PWCCA and CKA, and the test of the best pair of layers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from repana import RepanaError, measures
from repana.measures.chance import best_match
from repana.measures.chance.shuffles import permute_blocks
from repana.measures.views.distances import shared_neighbours, untied_neighbours

X, Y = np.random.default_rng(0).normal(size=(2, 30, 40))


def squared_distance_covariance(x, y):
    """Székely's three sums, which need no double centring."""
    a, b = cdist(x, x), cdist(y, y)
    return (a * b).mean() + a.mean() * b.mean() - 2 * (a.mean(0) * b.mean(0)).mean()


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(2, 6), st.integers(1, 20))
def test_the_measures_equal_their_textbook_forms_at_any_widths(seed, a, b, k):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, a)) * np.logspace(0, -1.5, a) + 0.1
    y = np.tanh(x @ rng.normal(size=(a, b))) + rng.normal(size=(150, b))
    kept = [PCA(0.99, svd_solver="full").fit_transform(view) for view in (x, y)]
    assert measures.svcca(x, y) == pytest.approx(np.cos(subspace_angles(*kept)).mean())
    padded = [np.pad(view, ((0, 0), (0, 6 - view.shape[1]))) for view in (x, y)]
    assert measures.procrustes(x, y) == pytest.approx(np.sqrt(1 - procrustes(*padded)[2]))
    near = [NearestNeighbors(n_neighbors=k, metric="cosine").fit(view).kneighbors()[1] for view in (x, y)]
    assert measures.mutual_knn(x, y, k) == pytest.approx(np.mean(list(map(np.isin, *near))))
    xy, xx, yy = map(squared_distance_covariance, (x, x, y), (y, x, y))
    assert measures.distance_correlation(x, y) == pytest.approx(np.sqrt(xy / np.sqrt(xx * yy)))


def test_equal_rows_do_not_make_unrelated_views_share_neighbours():
    rng = np.random.default_rng(0)
    x, y = X[rng.integers(4, size=600)], Y[rng.integers(4, size=600)]
    assert measures.mutual_knn(x, y) < 0.04 and measures.mutual_knn(x, x) == 1


def test_too_few_rows_give_a_warning():
    with pytest.warns(UserWarning, match="by chance alone"):
        assert measures.distance_correlation(X, Y) > 0.7
    with pytest.warns(UserWarning, match="5 components call for 100 rows"):
        measures.svcca(X[:, :5], Y[:, :5])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("svcca", [X[:8], Y[:8]], "every correlation is 1"),
        *((name, [X, 0 * Y + 0.1], "are the same") for name in ("svcca", "procrustes", "distance_correlation")),
        *((name, [X, Y[:5]], "30 rows") for name in ("svcca", "procrustes", "distance_correlation", "mutual_knn")),
        *(("mutual_knn", [X, Y, k], "29 others") for k in (0, 30, 2.5)),
        ("mutual_knn", [X, 0 * Y], "of y is zero"),
    ],
)
def test_an_undefined_value_is_refused(name, arguments, message):
    with pytest.raises(RepanaError, match=message):
        getattr(measures, name)(*arguments)


def test_a_permutation_of_blocks_is_uniform_over_those_that_keep_blocks_whole():
    blocks, rng = np.array([5, 2, 9, 5, 2]), np.random.default_rng(0)
    drawn, counts = np.unique([permute_blocks(blocks, rng) for _ in range(800)], axis=0, return_counts=True)
    assert len(drawn) == 8 and counts.min() > 70
    for order in drawn:
        np.testing.assert_array_equal(blocks[order][:, None] == blocks[order], blocks[:, None] == blocks)


def unrelated_models(blocks, rng):
    """Return the neighbours in three layers of two models, whose states share only their sentence's structure."""
    states = 2 * rng.normal(size=(6, blocks.max() + 1, 4))[:, blocks] + rng.normal(size=(6, len(blocks), 4))
    neighbours = [untied_neighbours(torch.from_numpy(layer), 3).numpy() for layer in states]
    return neighbours[:3], neighbours[3:]


def test_the_best_match_equals_a_plain_loop():
    blocks = np.repeat(np.arange(20), 3)
    first, second = unrelated_models(blocks, np.random.default_rng(0))
    second = second[:2]

    def table(order):
        moved = [torch.from_numpy(order[layer][order.argsort()]) for layer in second]
        return np.array([[shared_neighbours(torch.from_numpy(a), b) for b in moved] for a in first])

    rng, observed = np.random.default_rng(1), table(np.arange(60))
    maxima = np.array([table(permute_blocks(blocks, rng)).max() for _ in range(19)])
    found = best_match.best_match(first, second, blocks, 19, np.random.default_rng(1))
    assert observed[found.first, found.second] == found.value == observed.max()
    assert (found.chance, found.p_value) == pytest.approx((maxima.mean(), (1 + sum(maxima >= found.value)) / 20))


def test_sentences_must_be_permuted_whole():
    blocks, rng = np.repeat(np.arange(20), np.tile([2, 3, 4, 5], 5)), np.random.default_rng(0)
    models = [unrelated_models(blocks, rng) for _ in range(20)]
    whole, single = (
        np.mean([best_match.best_match(*pair, units, 19, rng).p_value <= 0.05 for pair in models])
        for units in (blocks, np.arange(len(blocks)))
    )
    assert whole <= 0.15 and single > 0.9
