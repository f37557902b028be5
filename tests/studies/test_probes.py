import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import repana
from repana.measures.probing import Probe, balanced_accuracy
from tests import support
from tests.support import cell, encode, noise, planted_store, study


def test_equals_scikit_learns_cross_validation():
    x, labels = make_classification(
        900, 10, n_informative=8, n_redundant=0, n_classes=4, weights=[0.6, 0.2, 0.1], random_state=0
    )
    folds = np.arange(900) % 5
    expected = cross_val_predict(LinearDiscriminantAnalysis(solver="lsqr"), x, labels, cv=PredefinedSplit(folds))
    assert (Probe(torch.from_numpy(x), folds, shrinkage=0).predict(labels) == expected).all()
    scaled = np.column_stack([x * np.logspace(-3, 4, 10) + 50, np.ones(900)])
    assert (
        Probe(torch.from_numpy(scaled), folds).predict(labels) == Probe(torch.from_numpy(x), folds).predict(labels)
    ).all()


def test_names_the_planted_layer_and_the_control_follows_word_identity(tmp_path, treebank):
    def plant(tokens, rng):
        return (
            noise(tokens, rng, 32),
            encode(tokens["upos"], rng, 32),
            encode(tokens["word"], rng, 32),
            encode(tokens["upos"], rng, 32),
        )

    store = planted_store(tmp_path, treebank, plant, layers=4, width=32)
    _, table = study("probes", store)
    nothing, tags, words = (cell(table, "accuracy", layer, "upos") for layer in range(3))
    assert nothing.chance == pytest.approx(store.tokens["upos"].value_counts(normalize=True).max(), abs=0.03)
    assert nothing.low < nothing.chance + 0.01 and nothing.high > nothing.chance - 0.03
    assert tags.value == 1 > words.high
    assert table[table["ties_best"].eq(True) & table["measure"].eq("accuracy")]["layer"].tolist() == [1, 3, 3]
    assert (
        cell(table, "control_accuracy", 2, "upos").value > 0.95 > 0.7 > cell(table, "control_accuracy", 1, "upos").value
    )
    assert cell(table, "selectivity", 1, "upos").low > 0.3


def test_no_sentence_is_on_both_sides(tmp_path):
    """Each sentence has a label and a state of its own, which only a leak could connect."""
    rng = np.random.default_rng(0)
    texts = list(dict.fromkeys(support.sentences(80)))
    lines = [
        json.dumps({"tokens": text.split(), "position": [int(rng.integers(2))] * len(text.split())}) for text in texts
    ]
    corpus = support.write(tmp_path / "a.jsonl", "\n".join(lines * 2))
    store = planted_store(
        tmp_path / "s", corpus, lambda tokens, rng: [encode(tokens["sentence"] % len(texts), rng, 128)], width=128
    )
    assert cell(study("probes", store, label="position")[1], "accuracy", 0, "position").value < 0.7
    # The user's label is meant, not the token table's own column of that name.
    assert "in 2 classes" in study("probes", store, label="position")[0].charts[0].sample


@pytest.mark.parametrize("column", ["misc", "extra"])
def test_a_column_of_the_users(tmp_path, checkpoint, column):
    lines = ["# global.columns = ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC SIZE"]
    for line in support.conllu(support.tagged_sentences(100)).split("\n"):
        size = line and ("long" if len(line.split("\t")[1]) > 3 else "short")
        lines.append(line and (f"{line[:-1]}Size={size}" if column == "misc" else f"{line}\t{size}"))
    corpus = support.write(tmp_path / "a.conllu", "\n".join(lines))
    with pytest.raises(repana.RepanaError, match=r"no such column\. It has: size, upos"):
        repana.analyze(checkpoint, corpus, tmp_path / "run", label="sise")
    run = repana.analyze(checkpoint, corpus, tmp_path / "run", only="probes", label="size")
    assert set(run.results["probes"]["group"]) == {"size"} and "For size, the best choice is" in run.report.read_text()


def probe_noise(folder, labels, seed=0):
    """Probe noise for a label of sentences."""
    rng = np.random.default_rng(seed)
    sentences = pd.DataFrame({"text": [f"s{n}" for n in range(len(labels))], "label": rng.permutation(labels)})
    states = rng.normal(size=(len(labels), 1, 8))
    store = repana.store_from_arrays([states], [["a"]] * len(labels), folder, sentences=sentences)
    return study("probes", store, label="label")[1].query("pooling == 'mean'").set_index("measure")


def test_noise_does_not_beat_chance_on_balanced_classes(tmp_path):
    tables = [probe_noise(tmp_path / str(seed), np.arange(1000) % 10, seed) for seed in range(8)]
    assert {tuple(table["chance"].items()) for table in tables} == {(("accuracy", 0.1),)}
    assert sum(table["low"].item() > 0.1 for table in tables) <= 1


def test_unbalanced_classes_get_balanced_accuracy_too(tmp_path):
    table = probe_noise(tmp_path, np.repeat(["a", "b", "c", "d"], [700, 200, 50, 50]))
    assert table["chance"].to_dict() == {"accuracy": 0.7, "balanced_accuracy": 0.25}
    assert table.loc["balanced_accuracy", "value"] == pytest.approx(0.25, abs=0.02)


def test_balanced_accuracy_equals_scikit_learns():
    truth, predicted = np.random.default_rng(0).choice(4, (2, 200), p=[0.6, 0.2, 0.1, 0.1])
    assert balanced_accuracy(predicted, truth) == pytest.approx(balanced_accuracy_score(truth, predicted))


def test_a_column_whose_square_underflows_changes_nothing():
    rng = np.random.default_rng(0)
    labels, folds = rng.integers(3, size=600), np.arange(600) % 10
    states = torch.from_numpy(rng.normal(size=(600, 8)) + labels[:, None]).float()
    tiny = states * torch.tensor([1, 1, 2.0**-110, 1, 1, 1, 1, 1])
    np.testing.assert_array_equal(Probe(tiny, folds).predict(labels), Probe(states, folds).predict(labels))
