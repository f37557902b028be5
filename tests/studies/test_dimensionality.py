import numpy as np
import pandas as pd
import pytest

import repana
from repana import measures
from repana.studies import STUDIES
from repana.studies.common import shape
from repana.studies.subject import Subject
from tests import support
from tests.support import cell, study

WIDTH = 12
TOKENS = [text.split() for text in dict.fromkeys(support.sentences(60))]
SENTENCE = np.repeat(np.arange(len(TOKENS)), list(map(len, TOKENS)))
POSITION = np.concatenate([np.arange(len(tokens)) for tokens in TOKENS])
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(len(SENTENCE), WIDTH))


def store_of(folder, *layers):
    return repana.store_from_arrays([layer.astype(np.float32) for layer in layers], TOKENS, folder)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Noise; a plane with an offset; and a straight line for each sentence."""
    plane = RNG.random((len(SENTENCE), 2)) @ np.eye(WIDTH)[:2] + 3
    starts, steps = RNG.normal(size=(2, len(TOKENS), WIDTH))[:, SENTENCE]
    return store_of(tmp_path_factory.mktemp("store"), NOISE, plane, starts + steps * POSITION[:, None] ** 0.5)


@pytest.fixture(scope="module")
def table(store):
    return study("dimensionality", store)[1]


def test_noise_is_at_chance_and_planted_shapes_are_found(table):
    noise = table.query("layer == 0 and group == 'tokens'")
    assert len(noise) == 6 and noise["chance"].between(noise["low"], noise["high"]).all()
    plane = cell(table, "intrinsic_dimension", 1, "tokens")
    assert plane.low < 2 < plane.high < 3 < plane.chance
    assert cell(table, "isoscore", 1, "tokens").value == pytest.approx(1 / (WIDTH - 1), abs=0.002)
    for measure in ("curvature", "matrix_entropy"):
        row = cell(table, measure, 2, "tokens")
        assert row.high < 1e-3 and row.chance > 0.7
    sizes = [cell(table, f"intrinsic_dimension{part}", 0, "tokens").n for part in ("", "_half", "_quarter")]
    assert sizes == [400, 200, 100]


def test_the_rows_equal_the_public_measures(store, table):
    states, means = store.layer(0).numpy(), store.layer(0, pool="mean")
    each = [states[number == SENTENCE] for number in range(len(TOKENS))]
    steps = [np.diff(one, axis=0) / np.linalg.norm(np.diff(one, axis=0), axis=1, keepdims=True) for one in each]
    expected = {
        ("isoscore", "tokens"): measures.isoscore(states),
        ("isoscore", "sentences"): measures.isoscore(means),
        ("intrinsic_dimension", "sentences"): measures.intrinsic_dimension(means),
        ("matrix_entropy", "tokens"): np.mean(list(map(measures.matrix_entropy, each))),
        ("curvature", "tokens"): np.arccos(np.concatenate([(one[1:] * one[:-1]).sum(1) for one in steps])).mean(),
    }
    assert {key: cell(table, key[0], 0, key[1]).value for key in expected} == pytest.approx(expected, rel=1e-5)


def test_after_geometry_it_needs_no_moments_and_gives_the_same_table(store, table, monkeypatch):
    subject = Subject("model 0", store, store.stack(), store.layers, {})
    STUDIES["geometry"].run(subject)
    monkeypatch.setattr(shape, "moment_replicates", None)
    rows = STUDIES["dimensionality"].run(subject)[1].rows
    pd.testing.assert_frame_equal(pd.DataFrame(rows).drop(columns="replicates"), table, check_exact=True)
    assert max(np.size(value) for value in subject.cache.values()) == 11


def test_repeated_zero_and_constant_states(tmp_path):
    rounding = 1 + 1e-6 * NOISE
    types = NOISE[np.arange(len(NOISE)) % 100]
    outcome, table = study("dimensionality", store_of(tmp_path / "a", types * rounding, 0 * NOISE, 3 * rounding))
    row = cell(table, "intrinsic_dimension", 0, "tokens")
    assert row.n == 100 and row.value == pytest.approx(measures.intrinsic_dimension(NOISE[:100]), rel=1e-3)
    assert set(table["layer"]) == {0} and len(outcome.omissions) == 6
    assert "isoscore of tokens at layers 1, 2, since it needs states that vary." in outcome.omissions
    assert "Too few sentences" in study("dimensionality", store_of(tmp_path / "b", 0 * NOISE + 1))[0].skipped


def test_no_step_crosses_a_sink(tmp_path):
    _, table = study("dimensionality", store_of(tmp_path, NOISE * np.where(POSITION == 2, 100, 1)[:, None]))
    assert cell(table, "curvature", 0, "tokens").n == sum(len(tokens) - 5 for tokens in TOKENS)


def test_examples_of_one_token_have_no_sequence_measures(tmp_path):
    store = repana.store_from_arrays([NOISE[:30]], [[f"word{number}"] for number in range(30)], tmp_path)
    outcome, table = study("dimensionality", store)
    assert set(table["measure"]) == {"isoscore", "intrinsic_dimension"} and len(outcome.omissions) == 2


def test_a_pooled_store_has_the_summary_states(tmp_path):
    texts = [" ".join(tokens) for tokens in TOKENS]
    store = repana.capture(support.model("bert"), texts, tmp_path, tokenizer=support.tokenizer(), pool="cls")
    outcome, table = study("dimensionality", store)
    assert set(table["group"]) == {"sentences"} and set(table["layer"]) == {1, 2, 3}  # [CLS] starts constant
    assert "pooled states only" in outcome.omissions[0]
