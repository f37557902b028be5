"""Attention sinks and repeated sentences are left out of the studies, and one note counts each."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import repana
from repana import measures
from repana.store import sinks
from tests import support
from tests.support import cell, noise, planted_store, study

TEXTS = list(dict.fromkeys(support.sentences(300)))
pytestmark = pytest.mark.usefixtures("undrawn")


def is_sink(tokens):
    return (tokens["position"].eq(1) | tokens["token"].eq("near")).to_numpy()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Only layer 1 has sinks: each first word, and one word wherever it occurs."""

    def plant(tokens, rng):
        return noise(tokens, rng), noise(tokens, rng) + 300 * is_sink(tokens)[:, None], noise(tokens, rng)

    return planted_store(tmp_path_factory.mktemp("store"), TEXTS, plant, layers=3)


def test_the_same_rows_are_left_out_of_every_layer(store):
    outcome, table = study("geometry", store)
    kept = support.ordinary(store) & ~is_sink(store.tokens)
    for layer in range(3):
        row = cell(table, "uniformity", layer, "tokens")
        assert row.n == kept.sum() and row.value == pytest.approx(measures.uniformity(store.layer(layer)[kept]))
    (note,) = outcome.notes
    assert f"{is_sink(store.tokens).sum():,} tokens" in note and "keep_sinks=True" in note and not outcome.warnings


def test_keeping_sinks_measures_every_token(store):
    outcome, table = study("geometry", store, keep_sinks=True)
    expected = measures.uniformity(store.layer(1)[support.ordinary(store)])
    assert cell(table, "uniformity", 1, "tokens").value == pytest.approx(expected) and not outcome.notes


@pytest.mark.parametrize("name", ["information", "change", "neighbours", "probes", "spectrum"])
def test_no_token_study_depends_on_the_states_of_sinks(tmp_path, name):
    def table(size):
        def plant(tokens, rng):
            return [noise(tokens, rng) * np.where(is_sink(tokens), size, 1)[:, None] for _ in range(3)]

        corpus = support.write(tmp_path / "a.conllu", support.conllu(support.tagged_sentences(300)))
        found = study(name, planted_store(tmp_path / str(size), corpus, plant, layers=3), standardize=True)[1]
        return found[found["group"] != "sentences"]

    pd.testing.assert_frame_equal(table(50), table(5000))


def test_a_model_without_sinks_keeps_its_numbers_despite_one_huge_dimension(tmp_path):
    store = planted_store(tmp_path, TEXTS, lambda tokens, rng: [noise(tokens, rng) * np.r_[100, np.ones(15)]] * 2)
    (outcome, default), (_, kept) = (study("geometry", store, keep_sinks=keep) for keep in (False, True))
    pd.testing.assert_frame_equal(default, kept)
    assert not outcome.notes


def test_sinks_outside_the_first_sample_are_found(store, monkeypatch):
    monkeypatch.setattr(sinks, "_TRIAL_TOKENS", 300)
    assert sinks.sinks_of(store, store.stack(), [0, 1]).tolist() == np.flatnonzero(is_sink(store.tokens)).tolist()


class FirstTokenSink(nn.Module):
    def forward(self, states):
        return torch.cat([100 * states[:, :1], states[:, 1:]], dim=1)


def test_a_run_has_one_note_and_a_thin_store_gives_the_same_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "_TRIAL_TOKENS", 1000)
    support.use_budget(monkeypatch, geometry_states=500, cca_tokens=500)
    options = {"tokenizer": support.tokenizer("bytes"), "blocks": "blocks", "only": "geometry,change"}
    model = support.Plain([FirstTokenSink()])
    whole, thin = (repana.analyze(model, TEXTS, tmp_path / str(on), thin=on, **options) for on in (False, True))
    for run in (whole, thin):
        (note,) = (note for note in run.notes if "sinks" in note)
        assert f"{len(TEXTS)} in the first position" in note
    for name, table in whole.results.items():
        pd.testing.assert_frame_equal(table, thin.results[name])


def test_models_with_different_sinks_are_compared_on_the_rows_that_both_keep(store, tmp_path):
    other = planted_store(tmp_path, TEXTS, lambda tokens, rng: [noise(tokens, rng) for _ in range(3)], layers=3)
    assert set(study("distance", other, others=[store])[1]["n"]) == {
        (support.ordinary(store) & ~is_sink(store.tokens)).sum()
    }


def test_copies_are_neither_evidence_nor_neighbours(tmp_path):
    distinct = TEXTS[:60]

    def plant(tokens, rng):
        """Give a copy the states of its original, as a model would."""
        return [np.tile(noise(tokens[tokens["sentence"] < len(distinct)], rng), (15, 1))]

    outcome, table = study("neighbours", planted_store(tmp_path / "copies", distinct * 15, plant))
    once = study("neighbours", planted_store(tmp_path / "once", distinct, lambda tokens, rng: [noise(tokens, rng)]))[1]
    pd.testing.assert_frame_equal(*(found[found["layer"] == 0] for found in (table, once)))
    row = cell(table, "token_identity", 0)
    assert row.value == pytest.approx(row.chance, abs=0.03) and "840 of 900 sentences" in outcome.notes[0]


def test_texts_that_give_the_same_tokens_are_repeats(tmp_path):
    texts = [*TEXTS, *(text.replace(" ", "  ") for text in TEXTS[:7])]
    outcome, table = study("geometry", planted_store(tmp_path, texts, lambda tokens, rng: [noise(tokens, rng)]))
    assert f"7 of {len(texts)}" in outcome.notes[0] and cell(table, "uniformity", 0, "sentences").n == len(TEXTS)
