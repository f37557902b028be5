from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity

import repana
from repana.measures import contextuality
from tests.support import cell, study, use_budget

MEASURES = ("self_similarity", "intra_sentence_similarity", "max_explained_variance")
STATIC, BY_SENTENCE, BY_POSITION = range(3)


def stored(folder, words, plant):
    """Write a store of sentences of token numbers. `plant(tokens, rng)` gives the layers."""
    tokens = pd.DataFrame(
        [(number, f"t{word}", word, place) for number, own in enumerate(words) for place, word in enumerate(own)],
        columns=["sentence", "token", "token_id", "place"],
    )
    layers = [np.float32(layer) for layer in plant(tokens, np.random.default_rng(0))]
    return repana.store_from_arrays(layers, tokens.drop(columns="place"), folder)


def by(column, tokens, rng):
    return rng.normal(size=(tokens[column].max() + 1, 16))[tokens[column]] + 0.1 * rng.normal(size=(len(tokens), 16))


@pytest.fixture(scope="module")
def words():
    rng = np.random.default_rng(1)
    return [rng.integers(150, size=rng.integers(4, 12)) for _ in range(300)]


@pytest.fixture(scope="module")
def store(tmp_path_factory, words):
    """A state follows its type, its sentence or its position. All states share a direction."""
    columns = ("token_id", "sentence", "place")
    return stored(tmp_path_factory.mktemp("store"), words, lambda *args: [1 + by(name, *args) for name in columns])


def test_each_measure_finds_its_own_effect_and_no_other(store):
    _, table = study("contextuality", store)
    for measure, planted in zip(MEASURES, (STATIC, BY_SENTENCE, STATIC), strict=True):
        for layer in (STATIC, BY_SENTENCE, BY_POSITION):
            row = cell(table, measure, layer)
            if layer == planted:
                assert row.low > 0.99 and row.chance < 0.8
            else:
                assert row.low < row.chance < row.high


def test_equals_the_definitions(tmp_path):
    # Each type is in exactly five sentences, so no occurrence is left out.
    words = [[(start + step) % 30 for step in range(5)] for start in range(30)]
    store = stored(tmp_path, words, lambda tokens, rng: [by("token_id", tokens, rng) + by("sentence", tokens, rng)])
    states, (_, table) = store.layer(0).double().numpy(), study("contextuality", store)
    types, sentences = (
        [states[rows] for rows in store.tokens.groupby(column).indices.values()] for column in ("token", "sentence")
    )
    expected = (
        [cosine_similarity(own)[pair] for own in types for pair in combinations(range(5), 2)],
        [cosine_similarity(own, own.mean(0, keepdims=True)) for own in sentences],
        [np.linalg.norm(own, 2) ** 2 / np.linalg.norm(own, "fro") ** 2 for own in types],
    )
    for measure, values in zip(MEASURES, expected, strict=True):
        assert cell(table, measure, 0)[["value", "n"]].tolist() == pytest.approx([np.mean(values), 30], rel=1e-5)


def test_occurrences_in_one_sentence_are_not_compared(tmp_path):
    words = [[number % 20] * 6 + [100 + number] for number in range(200)]
    _, table = study("contextuality", stored(tmp_path, words, lambda *args: [by("sentence", *args)]))
    row = cell(table, "self_similarity", 0)
    assert row.n == 20 and abs(row.value) < 0.1


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_rotation_and_scale_do_not_matter_but_a_shift_does(scale):
    def values(x):
        grams, sentences = contextuality.gram_matrices(x.view(8, 5, -1)), (torch.arange(40) // 4)[None]
        of_types = contextuality.self_similarity(grams), contextuality.max_explained_variance(grams)
        return torch.cat([*of_types, contextuality.intra_sentence_similarity(x, sentences)[0]])

    x = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(values(scale * x @ torch.linalg.qr(x[:6]).Q), values(x), atol=1e-5, rtol=0)
    assert (values(x + 5) > values(x)).all()


def test_the_replicates_have_the_spread_of_the_estimate():
    rng, errors, values = np.random.default_rng(0), [], []
    for _ in range(300):
        x = rng.normal(size=(40, 5))
        left_out = (x.sum(1, keepdims=True) - x) / 4
        replicates = contextuality.replicates_over_occurrences(x.mean(1), left_out, rng.integers(10, size=x.shape))
        errors.append(9 * replicates[1:].var())
        values.append(replicates[0] - x.mean())
    assert np.mean(errors) == pytest.approx(1 / 200, rel=0.1) and np.allclose(values, 0)


def test_the_budget_limits_both_samples(store, monkeypatch):
    use_budget(monkeypatch, contextuality_tokens=300)
    _, table = study("contextuality", store)
    assert cell(table, "self_similarity", 0).n == 60 and 25 < cell(table, "intra_sentence_similarity", 0).n < 60


def test_zero_and_constant_layers(tmp_path, words):
    def plant(tokens, rng):
        ones = np.ones((len(tokens), 4))
        return 0 * ones, ones, ones * (tokens[["token_id"]].to_numpy() % 10 > 0)

    outcome, table = study("contextuality", stored(tmp_path, words, plant))
    assert outcome.omissions == ("layer 0, whose states are zero.",) and "layer 2 are zero" in outcome.warnings[0]
    assert table.query("layer == 1")[["value", "low", "high", "chance"]].to_numpy() == pytest.approx(1)
    assert cell(table, "self_similarity", 2).value == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("length", "measures", "message"), [(3, {MEASURES[1]}, "10 types that each occur in 5"), (1, set(), "Too few")]
)
def test_a_corpus_without_repeated_tokens(length, measures, message, tmp_path):
    words = np.arange(30 * length).reshape(30, length)
    outcome, table = study("contextuality", stored(tmp_path, words, lambda *args: [by("token_id", *args)]))
    assert set(table.get("measure", ())) == measures and message in (outcome.skipped or outcome.omissions[0])
