import shutil

import pandas as pd
import pytest

import repana
from repana import RepanaError
from repana.results.tables import COLUMNS
from tests import support

STUDIES = [
    "information",
    "change",
    "updates",
    "ablation",
    "neighbours",
    "geometry",
    "dimensionality",
    "contextuality",
    "outliers",
    "attention",
    "influence",
    "projection",
    "probes",
    "predictions",
]


def tables(run):
    return {path.name: path.read_bytes() for path in (run.path / "results").glob("*.csv")}


def test_every_number_has_its_interval_chance_and_n(finished_run):
    assert list(finished_run.results) == STUDIES and not finished_run.skipped
    for table in finished_run.results.values():
        assert tuple(table.columns[: len(COLUMNS)]) == COLUMNS
        assert table[["value", "chance"]].notna().all().all() and (table["n"] > 0).all()
        curves = table[~table["measure"].isin(["pwcca", "cka", "tsne", "umap", "max_activation", "updates_spearman"])]
        assert ((curves["low"] <= curves["value"]) & (curves["value"] <= curves["high"])).all()
    assert set(finished_run.results["geometry"]["site"]) == {"block", "final"}
    measures = {"input_token", "next_token", "input_variance", "next_variance"}
    assert set(finished_run.results["information"]["measure"]) == measures
    assert finished_run.record["versions"]["torch"] and len(finished_run.record["corpus"]["sha256"]) == 64


def test_the_same_seed_gives_the_same_tables_in_any_order_of_studies(
    finished_run, checkpoint, treebank, tmp_path, undrawn
):
    first = repana.analyze(checkpoint, treebank, tmp_path / "a", only="geometry")
    assert list(first.results) == ["geometry"]
    written = (first.path / "results" / "geometry.csv").stat().st_mtime_ns
    assert tables(repana.analyze(checkpoint, treebank, tmp_path / "a")) == tables(finished_run)
    assert (first.path / "results" / "geometry.csv").stat().st_mtime_ns == written
    other = repana.analyze(checkpoint, treebank, tmp_path / "b", only="information", seed=1)
    assert tables(other)["information.csv"] != tables(finished_run)["information.csv"]


def test_a_store_or_a_live_model_gives_the_same_table(finished_run, treebank, tmp_path):
    expected = finished_run.results["information"].drop(columns="model")
    stored = repana.analyze(f"mine={finished_run.path}/states/tiny-gpt", out=tmp_path / "a", only="information")
    live = repana.analyze(
        support.model("gpt2"),
        treebank,
        tmp_path / "b",
        tokenizer=support.tokenizer("bytes"),
        only=iter(["information"]),
    )
    for run, label in ((stored, "mine"), (live, "GPT2Model")):
        assert set(run.results["information"]["model"]) == {label}
        pd.testing.assert_frame_equal(run.results["information"].drop(columns="model"), expected)


def test_both_stacks_of_a_translation_model(tmp_path, undrawn):
    model, options = support.model("t5"), {"tokenizer": support.tokenizer(), "target": support.sentences(400, 1)}
    run = repana.analyze(
        model, support.sentences(400), tmp_path, only="information,change", layers=[0, 2, 3], **options
    )
    table = run.results["information"]
    assert table.groupby(["stack", "measure"])["layer"].agg(list).to_dict() == {
        ("encoder", "input_token"): [0, 2, 3],
        ("decoder", "input_token"): [0, 2],
        ("decoder", "next_token"): [0, 2],
        ("encoder", "input_variance"): [0, 2, 3],
        ("decoder", "input_variance"): [0, 2],
        ("decoder", "next_variance"): [0, 2],
    }


def test_a_tiny_corpus_gives_a_report_that_says_why(checkpoint, tmp_path):
    run = repana.analyze(checkpoint, ["One sentence.", "Another."], tmp_path)
    assert not run.results and list(run.skipped) == STUDIES
    assert run.report.read_text().count("Use a larger corpus") == len(STUDIES)


@pytest.mark.parametrize("change", [{"max_tokens": 2000}, {"corpus": ["Other text."]}])
def test_another_run_is_replaced_only_when_asked(finished_run, checkpoint, treebank, tmp_path, change):
    folder = shutil.copytree(finished_run.path, tmp_path / "run")
    mine = support.write(folder / "figures" / "mine.pdf", "mine")
    options = {"corpus": treebank, "out": folder, "only": "information", **change}
    with pytest.raises(RepanaError, match=f"differs in: {next(iter(change))}"):
        repana.analyze(checkpoint, **options)
    with pytest.raises(RepanaError, match=r"config\.json"):
        repana.analyze(tmp_path, **options, overwrite=True)
    assert tables(repana.open_run(folder)) == tables(finished_run)
    assert repana.analyze(checkpoint, **options, overwrite=True).studies == ["information"]
    assert mine.exists() and not list(folder.glob("*/geometry*"))


def test_overwriting_removes_old_stores_but_no_input_and_no_file_of_the_users(finished_run, checkpoint, tmp_path):
    folder = shutil.copytree(finished_run.path, tmp_path / "run")
    mine, store = support.write(folder / "results" / "similarity.csv", "mine"), folder / "states" / "tiny-gpt"
    assert repana.analyze(store, out=folder, only="information", overwrite=True).results
    repana.analyze(f"other={checkpoint}", ["A sentence."], folder, overwrite=True)
    assert mine.exists() and not store.exists()


def test_a_study_can_be_added_with_its_own_option_and_a_skip_is_tried_again(checkpoint, treebank, tmp_path, undrawn):
    store = repana.capture(checkpoint, treebank, tmp_path / "store", layers=[1])
    assert repana.analyze(store, out=tmp_path / "run", only="influence,information", layers=[1], types=5).skipped
    options = {"corpus": treebank, "out": tmp_path / "run", "max_tokens": 0, "layers": [1]}
    run = repana.analyze(checkpoint, only="influence,probes", label="upos", **options)
    assert list(run.results) == ["information", "influence", "probes"]
    assert run.settings("information")["types"] == 5
    assert repana.analyze(checkpoint, only="information", **options).settings("information")["types"] is None


@support.needs_data
def test_a_pretrained_model_on_a_real_treebank(tmp_path, undrawn):
    run = repana.analyze(
        support.from_hub("distilbert/distilgpt2"),
        "ud-ewt:dev",
        tmp_path,
        max_tokens=8000,
        layers="0,1,6",
        only="information,neighbours",
    )
    information, neighbours = run.results["information"], run.results["neighbours"]
    assert support.cell(information, "input_token", 6).high < support.cell(information, "input_token", 1).low
    assert support.cell(neighbours, "position", 0).high < support.cell(neighbours, "position", 6).low
    assert support.cell(neighbours, "upos", 6).low > support.cell(neighbours, "upos", 6).chance
