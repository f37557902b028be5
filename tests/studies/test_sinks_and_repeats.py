"""Attention sinks and repeated sentences are left out of the studies, and one note counts each."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import repana
from repana import measures
from repana.report import kinds
from repana.store import sinks
from tests import support
from tests.support import cell, encode, noise, planted_store, study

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


def test_a_large_share_of_large_states_is_not_a_set_of_sinks(tmp_path):
    def plant(tokens, rng):
        return [noise(tokens, rng) * np.where(rng.random((len(tokens), 1)) < 0.35, 20, 1)] * 2

    assert not study("geometry", planted_store(tmp_path, TEXTS, plant))[0].notes


def test_arrays_of_one_text_under_two_conditions_are_not_repeats(tmp_path):
    rng, tokens = np.random.default_rng(0), [text.split() for text in TEXTS[:100]] * 2
    sentences = pd.DataFrame({"text": TEXTS[:100] * 2, "condition": np.repeat(["clean", "noisy"], 100)})
    states = [rng.normal(size=(len(own), 8)) + 3 * (number >= 100) for number, own in enumerate(tokens)]
    store = repana.store_from_arrays([states], tokens, tmp_path, sentences=sentences)
    outcome, table = study("probes", store, label="condition")
    assert not outcome.notes and cell(table, "accuracy", 0, "condition", pooling="mean")[["n", "value"]].tolist() == [
        200,
        1,
    ]


def test_a_repeat_with_another_label_gets_a_warning(tmp_path):
    corpus = pd.DataFrame({"text": [*TEXTS, *TEXTS[:6]], "kind": ["a", "b"] * (len(TEXTS) // 2) + ["b"] * 6})
    outcome, _ = study(
        "probes", planted_store(tmp_path, corpus, lambda tokens, rng: [noise(tokens, rng)]), label="kind"
    )
    assert outcome.warnings == ("3 sentences repeat an earlier one with another kind. The probe uses the first.",)


def test_a_word_that_is_labelled_only_in_a_repeat_is_probed(tmp_path):
    tagged = list({tuple(word for word, _ in one): one for one in support.tagged_sentences(150)}.values())
    halves = [
        [(word, tag if n % 2 == odd else "_") for n, (word, tag) in enumerate(one)] for odd in (0, 1) for one in tagged
    ]
    corpus = support.write(tmp_path / "a.conllu", support.conllu(halves))
    store = planted_store(tmp_path / "store", corpus, lambda tokens, rng: [noise(tokens, rng)])
    assert cell(study("probes", store)[1], "accuracy", 0, "upos").n == sum(map(len, tagged))


def test_models_with_different_sinks_get_no_verdict_on_their_best_layers(tmp_path, treebank):
    stores = {
        name: planted_store(
            tmp_path / name,
            treebank,
            lambda tokens, rng, size=size: [encode(tokens["upos"], rng) + size * is_sink(tokens)[:, None]],
        )
        for name, size in (("plain", 0), ("sinks", 300))
    }
    run = repana.compare(stores, out=tmp_path / "run", only="probes", reference="plain")
    assert "not tested against the other models" in kinds.describe(run.plots("probes")[0])
    assert any("attention sinks differ" in warning for warning in run.warnings)
