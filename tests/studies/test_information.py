import numpy as np
import pytest
from scipy.stats import entropy

from repana.measures import clustering
from tests.support import cell, encode, noise, planted_store, sentences, study


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def plant(tokens, rng):
        return encode(tokens["token"], rng), encode(tokens["token"].shift(-1), rng), noise(tokens, rng)

    return planted_store(tmp_path_factory.mktemp("store"), sentences(900), plant, layers=3)


def test_finds_the_planted_token_and_stays_at_chance_on_noise(store):
    _, table = study("information", store)
    held = cell(table, "input_token", 0)
    counts = store.tokens["token"][~store.tokens["special"]].value_counts()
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
    assert "Lower clusters" in study("information", store, clusters=10_000)[0].skipped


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
    assert table.empty and "raise max_tokens" in outcome.skipped


@pytest.mark.parametrize("method", ["split", "minibatch"])
def test_a_streaming_method_finds_the_same_and_is_named(store, method):
    outcome, table = study("information", store, kmeans=method)
    assert set(table["method"]) == {method} and "k-means" in outcome.charts[0].sample
    assert cell(table, "input_token", 0).saturated and cell(table, "next_token", 1).saturated
    assert set(study("information", store)[1]["method"]) == {"lloyd"}


def test_an_automatic_choice_of_split_gives_a_warning(store, monkeypatch):
    monkeypatch.setattr(clustering, "LARGE", 1)
    unasked, asked = (study("information", store, kmeans=method)[0].warnings for method in (None, "split"))
    assert "--kmeans lloyd" in unasked[0] and not asked
