import numpy as np
import pytest

import repana
from repana.measures.embedding import embed
from repana.report.kinds.points import _likeness
from repana.studies.tokens import projection
from tests import support
from tests.support import encode, live_study, noise, planted_store, study


def test_planted_clusters_show_and_noise_does_not(tmp_path, treebank):
    def plant(tokens, rng):
        return noise(tokens, rng), encode(tokens["word"], rng), noise(tokens, rng)

    outcome, table = study("projection", planted_store(tmp_path, treebank, plant, layers=3), words="Fox,saw,the,zebra")
    assert "zebra" in outcome.omissions[0]
    assert {chart.name for chart in outcome.charts} == {
        f"projection_{m}_{c}" for m in ("tsne", "umap") for c in ("type", "position", "upos")
    }
    for (_, layer), points in table.groupby(["measure", "layer"]):
        assert points["type"].value_counts().to_dict() == {"fox": 40, "saw": 40, "the": 40}
        near, chance = _likeness(points, "type")
        assert near == 1 if layer == 1 else near == pytest.approx(chance, abs=0.08)
        assert points["value"].iloc[0] > 0.7 > 0.6 > points["chance"].iloc[0]


def test_masked_occurrences_are_marked_and_really_masked(tmp_path, treebank):
    model = support.model("bert")
    model.embeddings.word_embeddings.weight.data *= 20
    _, table = live_study("projection", model, treebank, tmp_path, inputs={"layers": [1]}, words="fox,cat")
    points = table[table["measure"] == "tsne"]
    assert points["masked"].sum() == 18 and _likeness(points, "masked")[0] > 0.99


def test_the_rest_runs_without_umap(tmp_path, treebank, monkeypatch):
    monkeypatch.setattr(projection, "find_spec", lambda _: None)
    outcome, table = study("projection", planted_store(tmp_path, treebank, lambda tokens, rng: []))
    assert set(table["measure"]) == {"tsne"} and "pip install umap-learn" in outcome.omissions[0]
    store = repana.open_store(tmp_path)
    assert "pip install umap-learn" in study("projection", store, projections="umap")[0].skipped


def test_one_method_can_be_chosen(tmp_path, treebank):
    outcome, table = study("projection", planted_store(tmp_path, treebank, lambda tokens, rng: []), projections="tsne")
    assert set(table["measure"]) == {"tsne"} and not outcome.omissions


@pytest.mark.parametrize("distinct", [1, 4, 20])
@pytest.mark.parametrize("method", ["tsne", "umap"])
def test_duplicate_rows_give_the_same_finite_picture_twice(method, distinct):
    x = np.repeat(np.random.default_rng(0).normal(size=(distinct, 8)), 30, axis=0)
    first, second = embed(x, method, 0), embed(x, method, 0)
    assert np.isfinite(first).all() and (first == second).all() and len(np.unique(first, axis=0)) == distinct
