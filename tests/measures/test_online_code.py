import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from repana.measures import jackknife
from repana.measures import online_code as code


def test_blocks_are_those_of_voita_and_titov():
    assert code.block_ends(np.arange(10_000)).tolist() == [10, 20, 40, 80, 160, 320, 625, 1250, 2500, 5000, 10_000]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 50), min_size=1, max_size=40))
def test_no_unit_is_split_and_every_row_is_sent(sizes):
    ends = code.block_ends(np.repeat(np.arange(len(sizes)), sizes))
    assert set(ends) <= set(np.cumsum(sizes)) and ends[-1] == sum(sizes)


def test_the_frequency_code_by_hand():
    bits = code.frequency_code(np.array([0, 0, 0, 1]), np.array([1, 2, 4]))
    assert 2**-bits == pytest.approx([1 / 2, 2 / 3, 3 / 4, 1 / 4])


def test_the_cost_of_early_blocks_is_no_sampling_error_but_a_few_units_show_theirs():
    units = np.arange(16_000)
    ends = code.block_ends(units)
    bits = 1 / (1 + np.searchsorted(ends, units, "right"))
    assert code.length_replicates(bits, ends, units, units % 7) == pytest.approx([bits.mean()] * 8)
    authors = units // 4000
    plain = jackknife.over_test_folds(np.mean, authors, bits)
    assert code.length_replicates(bits, code.block_ends(authors), authors, authors) == pytest.approx(plain)


def test_the_regression_equals_scikit_learns():
    x, labels = make_classification(300, 6, n_informative=5, n_redundant=0, n_classes=3, random_state=0)
    expected = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8).fit(x, labels).coef_.T
    start = torch.zeros(6, 3, dtype=torch.float64)
    weights = code.fit_logistic(torch.from_numpy(x), torch.from_numpy(labels), start[0], 4, start)
    assert weights.numpy() == pytest.approx(expected, abs=5e-3)


def test_the_code_is_decodable():
    """Each label's probabilities sum to 1 over the classes, whatever the later labels are."""
    rng = np.random.default_rng(0)
    labels, ends = np.arange(60) % 3, np.array([3, 15, 30, 60])
    states = torch.from_numpy(rng.normal(size=(60, 4)) + np.eye(4)[labels])
    shifted = (np.append(labels[:30], (labels[30:] + shift) % 3) for shift in range(3))
    bits = np.array([code.online_code(states, own, ends) for own in shifted])
    assert (2 ** -bits[:, 30:]).sum(0) == pytest.approx(1, abs=1e-5)
    assert (bits[:, :30] == bits[0, :30]).all() and bits[0, :3] == pytest.approx(math.log2(3))


def test_the_last_block_costs_the_conditional_entropy_and_noise_costs_the_frequency_code():
    rng = np.random.default_rng(0)
    states, ends = rng.normal(size=(4000, 3)), code.block_ends(np.arange(4000))
    chances = 1 / (1 + np.exp(2 - 2 * states[:, 0]))
    labels = (rng.random(4000) < chances).astype(int)
    ideal = -np.log2(np.where(labels, chances, 1 - chances))
    bits = code.online_code(torch.from_numpy(states * [1e-3, 1, 1e3] + 5), labels, ends)
    *_, last = (slice(*pair) for pair in pairwise(ends))
    assert bits[last].mean() == pytest.approx(ideal[last].mean(), abs=0.005)
    for useless in (rng.normal(size=(4000, 200)), np.zeros((4000, 2))):
        length = code.online_code(torch.from_numpy(useless), labels, ends).mean()
        assert length == pytest.approx(code.frequency_code(labels, ends).mean(), abs=0.005)
