import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from tests.support import cell, encode, noise, ordinary, planted_store, sentences, study


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def plant(tokens, rng):
        return encode(tokens["token"], rng), encode(tokens["token"].shift(-1), rng), noise(tokens, rng)

    return planted_store(tmp_path_factory.mktemp("store"), sentences(900), plant, layers=3)


def test_finds_the_planted_token_and_stays_at_chance_on_noise(store):
    _, table = study("information", store)
    held = cell(table, "input_token", 0)
    counts = store.tokens["token"][ordinary(store)].value_counts()
    assert (held.types, held.clusters, held.n) == (22, 66, counts.sum())
    assert held.value == pytest.approx(entropy(counts)) and held.saturated
    following = cell(table, "next_token", 1)
    assert following.value == pytest.approx(following.ceiling) and cell(table, "next_token", 0).value < following.low
    for measure in ("input_token", "next_token"):
        row = cell(table, measure, 2)
        assert row.low < row.chance < row.high and not row.saturated
        assert row.chance == pytest.approx(65 * 21 / (2 * row.n), rel=0.2)  # the bias of the plug-in estimate


def test_the_users_settings_are_kept_with_a_warning(store):
    outcome, table = study("information", store, types=10, clusters=400)
    assert set(zip(table["types"], table["clusters"], strict=True)) == {(10, 400)}
    assert "400 clusters hold only" in outcome.warnings[0]
    assert "Lower `clusters`" in study("information", store, clusters=10_000)[0].skipped


def test_standardizing_removes_the_effect_of_a_huge_dimension(tmp_path):
    def plant(tokens, rng):
        return [encode(tokens["token"], rng) + 1000 * noise(tokens, rng) * np.eye(16)[0]]

    store = planted_store(tmp_path, sentences(900), plant)
    raw, scaled = (cell(study("information", store, standardize=on)[1], "input_token", 0) for on in (False, True))
    assert raw.value < 0.2 * raw.ceiling and scaled.value > 0.95 * scaled.ceiling


@pytest.mark.parametrize(
    "name", ["information", "change", "neighbours", "geometry", "influence", "projection", "probes"]
)
def test_too_little_text_is_skipped_with_the_fix(tmp_path, name):
    store = planted_store(tmp_path, sentences(10) * 50, lambda tokens, rng: [noise(tokens, rng)])
    outcome, table = study(name, store)
    assert table.empty and "raise `max_tokens`" in outcome.skipped


@pytest.mark.parametrize("method", ["nearby", "split", "minibatch"])
def test_a_streaming_method_finds_the_same_and_is_named(store, method):
    outcome, table = study("information", store, kmeans=method)
    assert set(table["method"]) == {method} and "k-means" in outcome.charts[0].sample
    assert cell(table, "input_token", 0).saturated and cell(table, "next_token", 1).saturated
    assert set(study("information", store)[1]["method"]) == {"lloyd"}


def test_the_variance_that_a_token_explains_is_an_adjusted_r_squared_and_does_not_saturate(tmp_path):
    def plant(tokens, rng):
        return [encode(tokens["token"], rng, noise=spread) + 1000 for spread in (0.01, 0.2)] + [noise(tokens, rng)]

    store = planted_store(tmp_path, sentences(900), plant, layers=3)
    _, table = study("information", store)
    assert cell(table, "input_token", 0).saturated and cell(table, "input_token", 1).saturated
    sharp, blurred, none = (cell(table, "input_variance", layer) for layer in range(3))
    assert sharp.low > blurred.high and none.low < none.chance < none.high and abs(none.value) < 0.002

    tokens, states = pd.get_dummies(store.tokens["token"][ordinary(store)]), store.layer(1)[ordinary(store)].double()
    fitted = LinearRegression().fit(tokens, states).predict(tokens)
    unexplained = 1 - r2_score(states, fitted, multioutput="variance_weighted")
    assert blurred.value == pytest.approx(1 - unexplained * (len(tokens) - 1) / (len(tokens) - tokens.shape[1]))


def test_the_next_token_explains_the_variance_where_it_was_planted(store):
    _, table = study("information", store)
    assert cell(table, "next_variance", 1).low > 0.99 and abs(cell(table, "next_variance", 2).value) < 0.002
