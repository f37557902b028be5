import gc
import weakref

import pandas as pd
import pytest
import torch

import repana
from repana import RepanaError
from repana.cli import main
from repana.pipeline import capture
from tests import support


def test_every_study_overlays_every_model(comparison):
    assert not comparison.skipped and list(comparison.results)[-1] == "similarity"
    counts = {"similarity": 2, "predictions": 1}  # only GPT-2's head was saved, being its embeddings
    for study, table in comparison.results.items():
        assert list(table["model"].unique()) == ["lm", "mlm", "mt"][: counts.get(study, 3)]
    pairs = comparison.results["similarity"].groupby(["model", "other_model"])[["layer", "other_layer"]].max()
    assert pairs.to_dict("index") == {
        ("lm", "mlm"): {"layer": 3, "other_layer": 2},
        ("lm", "mt"): {"layer": 3, "other_layer": 3},
        ("mlm", "mt"): {"layer": 2, "other_layer": 3},
    }
    axes = comparison.figure("change").axes[0]
    assert axes.get_xlabel() == "Relative depth" and {
        line.get_xdata().max() for line in axes.lines if len(line.get_xdata())
    } == {1}
    assert "only a stand-in for MT" in comparison.report.read_text()


def test_information_has_one_setting_for_all_models(comparison):
    types = comparison.results["information"].groupby("model")["types"].max()
    assert types["lm"] == types["mt"] > types["mlm"] == 22  # which is all that its tokenizer finds here


def test_a_shallow_model_takes_the_layers_that_it_has(checkpoint, treebank, tmp_path):
    shallow = support.save_checkpoint(tmp_path / "shallow", num_hidden_layers=1)
    run = repana.compare(checkpoint, shallow, corpus=treebank, out=tmp_path / "run", only="similarity", layers="1,3")
    assert set(zip(run.results["similarity"]["layer"], run.results["similarity"]["other_layer"], strict=True)) == {
        (1, 1),
        (3, 1),
    }


def test_a_sentence_that_one_tokenizer_drops_shifts_nothing(tmp_path):
    bare = support.tokenizer().backend_tokenizer
    bare.post_processor = None
    model = support.Plain([torch.nn.Identity()])
    models = {"keeps": (model, support.tokenizer()), "drops": (model, bare)}
    texts = ["\u200b", *support.sentences(100)]
    run = repana.compare(models, corpus=texts, out=tmp_path, only="similarity", blocks="blocks")
    assert "drops: Left out 1 sentence" in run.report.read_text()
    assert run.results["similarity"].query("measure == 'cka'")["value"].min() > 0.9999


def test_all_models_read_the_same_sample(comparison):
    first, *others = (repana.open_store(path).sentences for path in sorted((comparison.path / "states").iterdir()))
    assert len(first) < 500 and len(others) == 2 and all(first.equals(other) for other in others)


def test_a_models_rows_are_those_of_its_own_analysis(comparison, tmp_path):
    alone = repana.analyze(comparison.path / "states" / "2-mlm", out=tmp_path, only="geometry").results["geometry"]
    together = comparison.results["geometry"].query("model == 'mlm'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone.drop(columns="model"), together.drop(columns="model"))


def test_one_model_is_in_memory_at_a_time(checkpoint, treebank, tmp_path, monkeypatch):
    load, alive = capture.load_checkpoint, []

    def watched(*args, **options):
        assert not any(model() for model in alive)
        loaded = load(*args, **options)
        alive.extend(weakref.ref(weight) for weight in loaded.model.parameters())
        return loaded

    monkeypatch.setattr(capture, "load_checkpoint", watched)
    gc.disable()
    try:
        flags = ["--corpus", treebank, "--out", tmp_path, "--only", "similarity", "--layers", "1"]
        assert main(list(map(str, ["compare", checkpoint, checkpoint, *flags]))) == 0
    finally:
        gc.enable()
    table = repana.open_run(tmp_path).results["similarity"]
    assert alive and table["value"].min() > 0.999
    assert (table["model"][0], table["other_model"][0]) == ("tiny-gpt (1)", "tiny-gpt (2)")


def test_live_models_by_label(treebank, tmp_path):
    models = {"a": (support.model("gpt2"), support.tokenizer("bytes")), "b": support.model("bert")}
    run = repana.compare(
        models, corpus=treebank, out=tmp_path, tokenizer=support.tokenizer(), only="similarity", layers=[1]
    )
    assert run.results["similarity"]["other_model"].unique().tolist() == ["b"]


def test_a_wrong_last_model_stops_everything_before_the_first_runs(checkpoint, tmp_path):
    with pytest.raises(RepanaError, match=r"config\.json"):
        repana.compare(checkpoint, tmp_path, out=tmp_path / "run")
    with pytest.raises(RepanaError, match="two checkpoints"):
        repana.compare(checkpoint, out=tmp_path / "run")
    with pytest.raises(TypeError, match="max_token"):
        repana.compare(checkpoint, checkpoint, out=tmp_path / "run", max_token=5)
    assert not list(tmp_path.iterdir())


def test_stores_of_other_sentences_are_refused(comparison, finished_run, tmp_path):
    with pytest.raises(RepanaError, match="not read the same sentences"):
        repana.compare(
            comparison.path / "states" / "2-mlm",
            finished_run.path / "states" / "tiny-gpt",
            out=tmp_path,
            only="similarity",
        )
    assert not list(tmp_path.glob("results/*"))
