import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from scipy.stats import spearmanr
from sklearn.metrics.pairwise import cosine_similarity, paired_cosine_distances

import repana
from repana import RepanaError, measures
from repana.cli import main
from tests import support

TEXTS = list(dict.fromkeys(support.sentences(300)))


def pooled(checkpoint, texts, folder, layer=3, how="mean"):
    return repana.capture(checkpoint, texts, folder, pool=how).layer(layer, pool=how)


def test_the_best_layer_for_a_label_is_named_from_pooled_states_alone(tmp_path, capsys):
    table = pd.DataFrame({"text": TEXTS, "Animal": ["fox" in text for text in TEXTS]})
    table.to_csv(tmp_path / "reviews.csv", index=False)
    flags = ["--corpus", tmp_path / "reviews.csv", "--label", "animal", "--out", tmp_path / "run", "--only", "probes"]
    assert main(list(map(str, ["analyze", support.save_checkpoint(tmp_path / "bert"), *flags]))) == 0
    found = repana.open_run(tmp_path / "run").results["probes"].query("measure == 'accuracy'")
    assert set(found["pooling"]) == {"mean", "cls", "last"} and "the best choice is" in capsys.readouterr().out
    assert found["chance"].unique() == pytest.approx([1 - table["Animal"].mean()])
    constant = support.cell(found, "accuracy", 0, "Animal", pooling="cls")
    assert constant.value == pytest.approx(constant.chance)
    assert found["low"].max() > constant.chance and found.loc[found["value"].idxmax(), "ties_best"]
    with safe_open(next((tmp_path / "run").glob("states/*/shard-*")), "pt") as shard:
        assert {len(shard.get_tensor(key)) for key in shard.keys()} == {len(TEXTS)}  # noqa: SIM118


def test_split_by_keeps_a_probe_from_learning_the_author(tmp_path, undrawn):
    rng = np.random.default_rng(0)
    author = np.arange(len(TEXTS)) % 40
    table = pd.DataFrame({"text": TEXTS, "author": author, "label": rng.permutation(40)[author] % 2})
    layers = [support.encode(author, rng, 64), support.encode(table["label"], rng, 64, noise=1)]
    store = repana.store_from_arrays(layers, [["x"]] * len(TEXTS), sentences=table, out=tmp_path / "store")
    mixed, apart = (
        repana.analyze(store, out=tmp_path / str(column), label="label", split_by=column, only="probes").results[
            "probes"
        ]
        for column in (None, "author")
    )
    assert support.cell(mixed, "accuracy", 0, "label", pooling="mean").low > 0.9
    assert support.cell(apart, "accuracy", 0, "label", pooling="mean").value < 0.7
    assert support.cell(apart, "accuracy", 1, "label", pooling="mean").low > 0.9
    with pytest.raises(RepanaError, match=r"split_by='writer': .* author"):
        repana.analyze(store, out=tmp_path / "no", label="label", split_by="writer")


def test_scored_pairs_give_scipys_spearman(checkpoint, tmp_path):
    first, second = TEXTS[:100], TEXTS[100:200]
    scores = [len(set(a.split()) & set(b.split())) for a, b in zip(first, second, strict=True)]
    table = pd.DataFrame({"sentence1": first, "sentence2": second, "score": scores})
    run = repana.analyze(checkpoint, table, tmp_path / "run", only="relatedness")
    distances = paired_cosine_distances(
        pooled(checkpoint, first, tmp_path / "a"), pooled(checkpoint, second, tmp_path / "b")
    )
    row = support.cell(run.results["relatedness"], "spearman", 3, "score", pooling="mean")
    assert row.value == pytest.approx(spearmanr(-distances, scores).statistic, abs=1e-4) and row.low < row.value

    table.to_csv(tmp_path / "pairs.tsv", sep="\t", header=False, index=False)  # this is read as parallel text
    bare = repana.analyze(
        checkpoint, tmp_path / "pairs.tsv", tmp_path / "bare", only="relatedness", pair="2", label="3"
    )
    assert bare.results["relatedness"]["value"].equals(run.results["relatedness"]["value"])


def test_a_pair_with_an_empty_side_shifts_nothing(checkpoint, tmp_path, undrawn):
    second = ["", *TEXTS[1:100]]
    table = pd.DataFrame({"source": TEXTS[:100], "target": second})
    found = repana.analyze(checkpoint, table, tmp_path, only="retrieval", layers=[3]).results["retrieval"]
    assert support.cell(found, "retrieval_accuracy", 3)[["value", "n"]].tolist() == [1, 99]


def test_retrieval_agrees_with_scikit_learn(checkpoint, tmp_path):
    sources = TEXTS[:120]
    targets = [f"Voy al {text} mar" for text in sources]
    found = repana.analyze(checkpoint, sources, tmp_path / "run", target=targets, only="retrieval").results["retrieval"]
    x, y = pooled(checkpoint, sources, tmp_path / "a", 1), pooled(checkpoint, targets, tmp_path / "b", 1)
    for prefix, sides in (("", (x, y)), ("centred_", (x - x.mean(0), y - y.mean(0)))):
        cosines = cosine_similarity(*sides)
        for group, axis in (("source to target", 1), ("target to source", 0)):
            row = support.cell(found, f"{prefix}retrieval_accuracy", 1, group)
            assert (row.value, row.chance) == pytest.approx((np.mean(cosines.argmax(axis) == np.arange(120)), 1 / 120))
    assert support.cell(found, "translation_cka", 1).value == pytest.approx(measures.cka(x, y), abs=1e-5)


def test_retrieval_is_at_chance_for_unrelated_targets(checkpoint, tmp_path, undrawn):
    run = repana.analyze(checkpoint, TEXTS[:140], tmp_path, target=TEXTS[140:280], only="retrieval", layers=[2])
    assert run.results["retrieval"].query("measure == 'centred_retrieval_accuracy'")["value"].max() < 0.05


def test_mean_pooling_at_final_is_the_embedding_of_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    name, texts = support.from_hub("sentence-transformers/all-MiniLM-L6-v2"), ["A man plays a flute.", "Hi", *TEXTS[:5]]
    ours = torch.nn.functional.normalize(pooled(name, texts, tmp_path, "final"))
    torch.testing.assert_close(ours, SentenceTransformer(name, device="cpu").encode(texts, convert_to_tensor=True))


@pytest.mark.parametrize(("column", "measure"), [("label", "accuracy"), ("position", "spearman")])
def test_many_whole_numbers_are_classes_or_a_quantity_by_their_name(column, measure, checkpoint, tmp_path, undrawn):
    table = pd.DataFrame({"text": TEXTS, column: np.arange(len(TEXTS)) % 25})
    run = repana.analyze(checkpoint, table, tmp_path, label=column, layers=[1])
    assert set(run.results["probes"]["measure"]) == {measure, f"whitened_{measure}"}
    assert any("read as a quantity" in one for one in run.warnings) == (measure == "spearman")
    assert any("Not run" in note and "information, change" in note for note in run.notes)
    with pytest.raises(RepanaError, match="holds pooled states"):
        repana.analyze(checkpoint, table, tmp_path, only="change", layers=[1], max_tokens=1000)
