import re
import shutil

import numpy as np
import pandas as pd
import pytest
from transformers import AutoTokenizer

import repana
from analyses.__main__ import ROOT, main
from analyses.claims import write_claims
from analyses.experiment import EXPERIMENT
from analyses.validation import experiment, inputs, resampling
from analyses.validation.comparison import Comparison
from analyses.validation.published import CURVES, SCORES
from repana.results.tables import read_table, write_table
from tests import support

FOLDER = ROOT / "figures" / "validation"


def test_the_committed_verdicts_and_the_page_follow_from_the_committed_tables(tmp_path):
    comparison, page = Comparison(FOLDER), (ROOT / "docs" / "reproductions" / "validation.md").read_text()
    write_claims(tmp_path / "claims.csv", comparison.claims())
    assert (tmp_path / "claims.csv").read_text() == (FOLDER / "claims.csv").read_text()
    for score, setting in ((one, name) for one in SCORES for name in one.tables):
        row = 100 * comparison.of(score, setting)[["published", "value", "difference"]].iloc[0]
        assert f"| {row['published']:.2f} | {row['value']:.2f} | {row['difference']:+z.2f} |" in page
    for curve in CURVES:
        for column in ("published", "value"):
            assert " | ".join(f"{value:.3f}"[1:] for value in comparison.of(curve)[column]) in page
    commands = re.sub(r" \\\n +", " ", page)
    assert [line for line in EXPERIMENT.read(FOLDER)["commands"].values() if line not in commands] == []


def test_a_value_that_is_off_fails_and_a_missing_one_is_reported(tmp_path):
    shutil.copytree(FOLDER / "results", tmp_path / "results")

    def change(name, function):
        path = tmp_path / "results" / f"{name}.csv"
        write_table(path, function(read_table(path)))

    def failures(folder):
        return {claim.text.partition(":")[0] for claim in Comparison(folder).claims() if claim.test()[0] == "fails"}

    change("minilm-stsb", lambda table: table.assign(value=table["value"] + 0.006))
    change(
        "bert-cased",
        lambda table: table.assign(value=table["value"].mask(table["measure"] == "self_similarity", table["layer"])),
    )
    assert failures(tmp_path) - failures(FOLDER) == {"MiniLM, STS-B", "BERT, self-similarity"}
    change("gpt2", lambda table: table[table["layer"] > 0])
    with pytest.raises(repana.RepanaError, match=r"gpt2\.csv has 12 rows"):
        failures(tmp_path)


def test_the_recipe_runs_and_publishes_only_the_compared_rows(tmp_path, monkeypatch, undrawn):
    """Two of the runs, on a toy. The others' tables are the committed ones."""
    model = str(support.save_checkpoint(tmp_path / "bert", num_hidden_layers=12))
    texts = support.sentences(400)
    pairs = pd.DataFrame({"sentence1": texts[:200], "sentence2": texts[200:], "score": np.arange(200) / 40})
    monkeypatch.setattr(inputs, "_pairs", lambda corpus: pairs)
    monkeypatch.setattr(inputs, "write_spaceless_tokenizer", lambda *paths: None)
    for name in ("BERT_CASED", "BERT_UNCASED"):
        monkeypatch.setattr(experiment, name, model)
    runs = experiment._runs
    chosen = ("bert-cased", "bert-stsb-all")
    monkeypatch.setattr(experiment, "_runs", lambda *sizes: (run for run in runs(*sizes) if run[0] in chosen))
    with pytest.raises(SystemExit):  # the comparison needs every table
        main(["validation", "--recompute", "--preset", "smoke", "--runs", str(tmp_path), "--figures", str(tmp_path)])
    results = tmp_path / "validation" / "results"
    assert len(read_table(results / "bert-stsb-all.csv")) == 1
    computed = {path.name for path in results.iterdir()}
    shutil.copytree(FOLDER / "results", results, ignore=lambda *_: computed, dirs_exist_ok=True)
    main(["validation", "--figures", str(tmp_path)])
    claims = pd.read_csv(tmp_path / "validation" / "claims.csv")
    assert claims.loc[claims["claim"].str.contains("whitened"), "verdict"].tolist() == ["fails"]


def test_every_sentence_has_the_same_weight_in_the_authors_mean_cosine(tmp_path):
    tokens = [["a"] * 9, ["b"]] * 10
    states = np.eye(2, dtype=np.float32)[[int(token == "b") for own in tokens for token in own]]
    (row,) = resampling.mean_cosine_by_sentence(repana.store_from_arrays([states], tokens, tmp_path))
    assert row["value"] == pytest.approx(9 / 19)


def test_the_spaceless_tokenizer_uses_a_space_only_where_it_must(tmp_path):
    name = support.from_hub(experiment.GPT2)
    inputs.write_spaceless_tokenizer(name, tmp_path)
    ids = AutoTokenizer.from_pretrained(tmp_path)("The man's xylophonic guitar.")["input_ids"]
    expected = ["The", "man", "'s", "x", "yl", "oph", "onic", "Ġguitar", "."]
    assert AutoTokenizer.from_pretrained(name).convert_ids_to_tokens(ids) == expected
