import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repana.studies.blocks.outliers import cosine_contributions
from tests.support import cell, noise, ordinary, planted_store, sentences, study


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Layer 0 is noise. In layer 1, [CLS] and "fox" are massive. In layer 2, dimension 5 is large in every token."""

    def plant(tokens, rng):
        plain, massive, rogue = (noise(tokens, rng) for _ in range(3))
        massive[tokens["position"] == 0, 3] = -900
        massive[tokens["token"] == "fox", 7] = 300
        rogue[:, 5] += 4
        return plain, massive, rogue

    return planted_store(tmp_path_factory.mktemp("store"), list(dict.fromkeys(sentences(200))), plant, layers=3)


@pytest.fixture(scope="module")
def table(store):
    return study("outliers", store)[1]


def test_massive_activations_are_named(store, table):
    first, second = (cell(table, "max_activation", 1, rank=rank) for rank in (1, 2))
    assert (first.value, first.dimension, first.token, first.position) == (900, 3, "[CLS]", 0)
    assert (second.value, second.dimension, second.token) == (300, 7, "fox") and second.value > 20 * second.chance
    assert cell(table, "median_activation", 0).value == pytest.approx(np.median(store.layer(0).abs()), rel=0.02)


def test_sinks_are_counted_with_their_share_of_the_norm(store, table):
    sinks, squares = cell(table, "sink_norm_share", 1), store.layer(1).double().square().sum(1).numpy()
    is_fox = store.tokens["token"] == "fox"
    assert (sinks.first_sinks, sinks.later_sinks, sinks.token) == (len(store.sentences), is_fox.sum(), "fox")
    assert sinks.value == pytest.approx(squares[is_fox | (store.tokens["position"] == 0)].sum() / squares.sum())


def test_a_rogue_dimension_has_its_share_of_the_cosine_over_all_pairs(store):
    rogue = cell(study("outliers", store, keep_sinks=True)[1], "rogue_share", 2, rank=1)
    units = torch.nn.functional.normalize(store.layer(2)[ordinary(store)].double(), dim=1)
    own, cosines = (part.fill_diagonal_(0).sum() for part in (units[:, [5]] @ units[:, [5]].T, units @ units.T))
    assert rogue.dimension == 5 and rogue.value == pytest.approx(float(own / cosines)) and rogue.low > 10 * rogue.chance


def test_noise_has_no_outliers(table):
    largest, median = cell(table, "max_activation", 0, rank=1), cell(table, "median_activation", 0)
    assert largest.value == pytest.approx(largest.chance, rel=0.2) and median.low < median.chance < median.high
    assert cell(table, "sink_norm_share", 0).value == 0 and table.query("measure == 'rogue_share' and layer == 0").empty


@given(st.integers(0, 1000), st.integers(1, 6))
def test_each_replicate_of_the_contributions_sums_to_its_mean_cosine(seed, width):
    rng, groups = np.random.default_rng(seed), np.arange(12) % 4
    units = torch.nn.functional.normalize(torch.from_numpy(rng.normal(size=(12, width))), dim=1)
    for left_out, contributions in enumerate(cosine_contributions(units, groups), start=-1):
        kept = units[groups != left_out].numpy()
        assert contributions.sum() == pytest.approx((kept @ kept.T)[np.triu_indices(len(kept), 1)].mean(), abs=1e-9)
