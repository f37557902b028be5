"""The geometric measures, against closed forms and the packages of their authors and peers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from IsoScore.IsoScore import IsoScore
from scipy.linalg import svdvals
from scipy.spatial.distance import cosine
from scipy.stats import entropy
from skdim.id import TwoNN

from repana import RepanaError, measures
from repana.measures.chance.noise import Noise
from repana.measures.dimensionality import sequences, twonn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 30)) * 0.8 ** np.arange(30) + 5


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(10, 60), st.integers(2, 40))
def test_the_measures_equal_their_peers_at_any_shape(seed, n, d):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, n, d)) * rng.uniform(0.1, 3, d) + rng.normal(size=d)
    assert measures.intrinsic_dimension(x) == pytest.approx(TwoNN().fit(x).dimension_)
    assert measures.isoscore(x) == pytest.approx(float(IsoScore(x)), abs=1e-5)
    assert measures.effective_rank(x) == pytest.approx(np.exp(entropy(svdvals(x))))
    assert measures.alignment(x, y) == pytest.approx(2 * np.mean(list(map(cosine, x, y))))
    units = (x - x.mean(0)) / np.linalg.norm(x - x.mean(0), axis=1, keepdims=True)
    assert measures.matrix_entropy(x) == pytest.approx(entropy(svdvals(units) ** 2) / np.log(min(n, d)))


def test_closed_forms():
    cross = np.pad(np.vstack([np.eye(4), -np.eye(4)]), ((0, 0), (0, 6)))  # 4 of 10 directions, equally
    assert (measures.effective_rank(cross), measures.isoscore(cross)) == pytest.approx((4, 3 / 9))
    assert measures.matrix_entropy(cross) == pytest.approx(np.log(4) / np.log(8))
    assert measures.matrix_entropy(np.eye(5)) == pytest.approx(np.log(4) / np.log(5))
    line = np.outer([1, 2, 4, 9], [1, 2, 3])
    assert (measures.isoscore(line), measures.matrix_entropy(line)) == pytest.approx((0, 0), abs=1e-9)
    assert measures.alignment(cross, -3 * cross) == 4


def test_twonn_finds_a_curved_manifold_far_from_the_origin_in_float32():
    angles = 2 * np.pi * RNG.random((2000, 3))
    torus = np.hstack([np.cos(angles), np.sin(angles)]) @ RNG.normal(size=(6, 40)) + 1000
    assert measures.intrinsic_dimension(torus.astype(np.float32)) == pytest.approx(3, abs=0.25)


def test_equal_rows_count_once():
    assert measures.intrinsic_dimension(np.vstack([X, X[:150], X[:50]])) == measures.intrinsic_dimension(X)


def test_rows_that_only_rounding_separates_are_repeats():
    which = RNG.integers(len(X), size=1200)
    states = torch.from_numpy(X[which] * (1 + 1e-6 * RNG.normal(size=(1200, 30))))
    firsts = np.sort(np.unique(which, return_index=True)[1])
    assert firsts[-1] > twonn._SKETCH_ROWS
    np.testing.assert_array_equal(twonn.distinct_rows(states, 1e-5, 1000), firsts)
    np.testing.assert_array_equal(twonn.distinct_rows(states, 1e-5, 50), firsts[:50])


def test_a_replicate_is_the_estimate_without_its_group():
    groups = np.r_[0, 1, 1, RNG.integers(2, 6, len(X) - 3)]  # the first two have fewer rows than a search asks for
    expected = [TwoNN().fit(X[groups != group]).dimension_ for group in range(-1, 6)]
    assert twonn.replicates(torch.from_numpy(X), groups) == pytest.approx(expected)


def test_turning_angles_of_a_path_and_of_random_orders():
    path = torch.tensor([[0.0, 0], [1, 0], [3, 0], [3, 2], [2, 1], [2, 1], [0, 0], [2, 1]])
    np.testing.assert_allclose(sequences.turning_angles(path) / np.pi, [0, 0.5, 0.75, *[np.nan] * 3], atol=1e-6)
    each_in_the_middle = torch.from_numpy(X[[0, 1, 2, 0, 1]])
    assert float(sequences.turning_angles(each_in_the_middle).mean()) == pytest.approx(sequences.CHANCE_CURVATURE)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_the_chance_level_of_isoscore_is_the_mean_over_noise(correlation):
    noise, rng = Noise(np.repeat(np.arange(20), np.arange(1, 21)), 40, correlation), np.random.default_rng(0)
    simulated = np.mean([measures.isoscore(noise.draw(rng)) for _ in range(100)])
    assert noise.isoscore() == pytest.approx(simulated, abs=0.005)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("intrinsic_dimension", [np.tile(X[:9], (5, 1))], "x has 9"),
        ("intrinsic_dimension", [0.1 * np.indices((9, 9)).reshape(2, -1).T], "grid"),
        ("isoscore", [np.full((7, 3), 0.1)], "the same"),
        ("isoscore", [X[:1]], "the same"),
        ("isoscore", [X[:, :1]], "one column"),
        ("matrix_entropy", [np.full((7, 3), 0.1)], "the same"),
        ("matrix_entropy", [X[:2]], "three rows"),
        ("effective_rank", [0 * X], "zero"),
        ("alignment", [X, X[:, :3]], "30 columns"),
        ("alignment", [X, X[:3]], "200 rows"),
        ("alignment", [X, 0 * X], "of y is zero"),
    ],
)
def test_an_undefined_value_is_refused(name, arguments, message):
    with pytest.raises(RepanaError, match=message):
        getattr(measures, name)(*arguments)
