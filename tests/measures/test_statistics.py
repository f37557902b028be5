"""Mutual information, geometry and the jackknife, against closed forms and other libraries."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import pdist
from sklearn.metrics import mutual_info_score

from repana import RepanaError, measures
from repana.measures import geometry, jackknife
from repana.measures.moments import Moments


@given(st.lists(st.tuples(st.integers(-3, 3), st.sampled_from("abc")), min_size=1, max_size=60))
def test_mutual_information_equals_scikit_learns_in_either_order(pairs):
    a, b = zip(*pairs, strict=True)
    assert measures.mutual_information(a, b) == pytest.approx(mutual_info_score(a, b), abs=1e-12)
    assert measures.mutual_information(b, torch.tensor(a) * 7) == pytest.approx(mutual_info_score(a, b), abs=1e-12)


@pytest.mark.parametrize(("a", "b"), [([1, 2], [1]), ([], []), ([[1]], [[1]]), (["a", None], [1, 2])])
def test_bad_labels_are_refused(a, b):
    with pytest.raises(RepanaError):
        measures.mutual_information(a, b)


def test_uniformity_equals_the_mean_over_scipys_pairs():
    x = np.random.default_rng(0).normal(size=(2500, 5)) + 0.5
    squared = pdist(x / np.linalg.norm(x, axis=1, keepdims=True), "sqeuclidean")
    assert measures.uniformity(x) == pytest.approx(np.log(np.exp(-2 * squared).mean()))


@pytest.mark.parametrize("width", [2, 16, 64])
def test_uniformity_of_a_sphere_is_the_closed_form(width):
    x = np.random.default_rng(0).normal(size=(3000, width))
    assert measures.uniformity(x) == pytest.approx(-4 + np.log(special.hyp0f1(width / 2, 4)), abs=0.01)


def test_uniformity_scales_its_rows_and_refuses_a_zero_one():
    assert measures.uniformity(1e30 * torch.eye(4)) == pytest.approx(-4)
    assert measures.uniformity(np.ones((5, 3))) == pytest.approx(0)
    with pytest.raises(RepanaError, match="Row 2"):
        measures.uniformity([[1, 0], [0, 1], [0, 0]])


def test_spectrum_equals_numpys():
    x = np.random.default_rng(0).normal(size=(200, 6)) + 3
    spectrum = geometry.singular_values(Moments.of(torch.from_numpy(x)))
    np.testing.assert_allclose(spectrum * np.sqrt(200), np.linalg.svd(x, compute_uv=False))
    assert geometry.rank_of_spectrum(np.array([2.0, 2, 2, 0])) == pytest.approx(3)


def test_the_jackknife_of_a_mean_is_the_t_interval_of_the_group_means():
    values, groups = np.random.default_rng(0).normal(size=200), np.arange(200) % 10
    expected = stats.ttest_1samp([values[groups == group].mean() for group in range(10)], 0).confidence_interval()
    assert jackknife.interval(jackknife.over_rows(np.mean, groups, values)) == pytest.approx(tuple(expected))


def test_a_pair_is_left_out_with_either_of_its_groups():
    sums = np.random.default_rng(0).normal(size=(4, 4))
    expected = [sums.sum(), *(np.delete(np.delete(sums, group, 0), group, 1).sum() for group in range(4))]
    np.testing.assert_allclose(jackknife.over_pairs(sums), expected)


def test_one_group_gives_no_interval():
    with pytest.raises(RepanaError, match="two groups"):
        jackknife.interval([1.0, 1.0])
