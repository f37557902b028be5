"""Probes for lists of labels, for labels with a marker for "no label", and for a CoNLL file's own label."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import repana
from tests import support


def probes(tmp_path, layers, labels):
    table = pd.DataFrame({"text": [f"text {number}" for number in range(len(labels))], "label": labels})
    store = repana.store_from_arrays(layers, [["x"]] * len(table), sentences=table, out=tmp_path / "store")
    return repana.analyze(store, out=tmp_path / "run", label="label", only="probes")


def test_each_listed_label_gets_its_own_probe(tmp_path, undrawn):
    rng = np.random.default_rng(0)
    has = rng.random((600, 3)) < [0.5, 0.2, 0.005]
    labels = [rng.permutation(np.array(["bill", "card", "rare"])[row]).tolist() for row in has]
    noise, signal = rng.normal(size=(2, 600, 4)).astype("float32")
    signal[:, 0] += has[:, 0]
    run = probes(tmp_path, [noise, signal], labels)
    rows = run.results["probes"].query("pooling == 'mean' and site == 'block'").set_index(["group", "layer"])
    assert set(rows.index.get_level_values("group")) == {"label", "label=bill", "label=card"}
    assert rows["value"]["label=bill", 1] == pytest.approx(roc_auc_score(has[:, 0], signal[:, 0]), abs=0.02)
    assert rows["value"]["label", 1] == pytest.approx(rows["value"].loc[["label=bill", "label=card"], 1].mean())
    assert (rows["low"] > rows["chance"]).loc[["label=bill", "label=card"]].tolist() == [False, True, False, False]
    assert "1 of its 3 labels" in run.outcomes("probes")[0].omissions[0]


@pytest.mark.parametrize("classes", [["yes", "no", "maybe", "-"], [0, 1, 2, -1]])
def test_a_marker_for_no_label_is_not_a_class(tmp_path, undrawn, classes):
    layers = np.random.default_rng(0).normal(size=(2, 200, 4)).astype("float32")
    rows = probes(tmp_path, list(layers), classes * 50).results["probes"]
    assert set(rows["n"]) == {150} and rows["chance"].tolist() == pytest.approx([1 / 3] * len(rows))


def test_a_rare_class_is_judged_by_balanced_accuracy(tmp_path):
    rng = np.random.default_rng(0)
    is_rare = np.arange(2000) % 20 == 0
    signal = (rng.normal(size=(2000, 4)) + 1.5 * is_rare[:, None]).astype("float32")
    summary = probes(tmp_path, [signal, signal], np.where(is_rare, "rare", "usual").tolist()).summary
    assert re.match(r"Balanced accuracy: 0\.\d+ .* chance is 0\.500", summary["evidence"][0])


def test_a_conll_file_is_probed_for_its_last_column_without_its_marker(tmp_path, checkpoint, undrawn):
    tags, sentences = {"NOUN": "B-THING", "ADJ": "-100"}, dict.fromkeys(map(tuple, support.tagged_sentences(120)))
    blocks = ("".join(f"{word}\t{tags.get(tag, 'O')}\n" for word, tag in words) for words in sentences)
    path = support.write(tmp_path / "dev.conll", "\n".join(blocks))
    run = repana.analyze(checkpoint, path, tmp_path / "run", only="probes", layers=[1], keep_sinks=True)
    rows = run.results["probes"]
    assert set(rows["group"]) == {"ner"}
    assert set(rows["n"]) == {sum(tag != "ADJ" for words in sentences for _, tag in words)}
