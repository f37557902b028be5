import shutil

import pandas as pd
import pytest

import repana
from repana import RepanaError, measures
from repana.cli import main
from repana.pipeline.series import series_name, series_sources
from repana.studies import STUDIES
from repana.studies.comparisons import series
from tests import support

TEXTS = support.sentences(200)


def save_step(folder, step):
    """Save a checkpoint as a Trainer without a tokenizer does. Block 1 never changes."""
    model = support.altered(
        support.model("bert"), lambda name, weight: weight.mul_(1 + step / 200 * ("layer.2" in name))
    )
    model.save_pretrained(folder / f"checkpoint-{step}")
    support.tokenizer().save_pretrained(folder)


def pairs(run):
    return set(map(tuple, run.results["similarity"][["step", "group", "other_model"]].to_numpy()))


def test_a_trainers_folder_in_numeric_order(tmp_path):
    for step in (100, 5, 20):
        save_step(tmp_path / "training", step)
    corpus = support.write(tmp_path / "text.txt", "\n".join(TEXTS))
    flags = ["--corpus", corpus, "--out", tmp_path / "run", "--only", "similarity"]
    assert main(list(map(str, ["compare", "--series", tmp_path / "training", *flags]))) == 0
    run = repana.open_run(tmp_path / "run")
    assert pairs(run) == {
        (5, "last", "checkpoint-100"),
        (20, "last", "checkpoint-100"),
        (20, "previous", "checkpoint-5"),
        (100, "previous", "checkpoint-20"),
    }
    first, last = (repana.open_store(run.path / f"states/step-{step}") for step in (5, 100))
    rows = ~first.tokens["special"].to_numpy()
    cka = support.cell(run.results["similarity"], "cka", 3, "last", step=5)
    assert (
        cka.value == pytest.approx(measures.cka(first.layer(3)[rows], last.layer(3)[rows]), abs=1e-5) and cka.high < 1
    )
    assert support.cell(run.results["similarity"], "cka", 2, "last", step=5).value == pytest.approx(1)
    assert "Step" in {axes.get_xlabel() for axes in run.figure("similarity_series").axes}


def test_shares_that_reach_1_are_drawn_in_a_series(tmp_path, undrawn):
    for step in (0, 100):
        support.save_checkpoint(tmp_path / f"checkpoint-{step}", "llama", seed=step)  # whose layer 0 has no positions
    run = repana.compare(
        tmp_path.glob("checkpoint-*"), corpus=TEXTS, out=tmp_path / "run", series=True, only="neighbours", layers="0"
    )
    assert "reached" in run.figure("neighbours_identity").axes[0].get_title()


def test_a_later_checkpoint_costs_only_what_is_new(tmp_path, monkeypatch, undrawn):
    folder, options = (
        tmp_path / "training",
        {"series": True, "corpus": TEXTS, "only": "geometry,similarity", "layers": [3]},
    )
    for step in (1, 2, 3):
        save_step(folder, step)
    repana.compare(folder, out=tmp_path / "run", **options)
    save_step(folder, 10)
    whole = repana.compare(folder, out=tmp_path / "whole", **options)
    shutil.rmtree(folder / "checkpoint-1")  # as save_total_limit does

    work, study, measure = [], type(STUDIES["geometry"]).run, series._measure
    monkeypatch.setattr(series, "_measure", lambda a, b: work.append((a.label, b.label)) or measure(a, b))

    def watched(self, subject):
        work.extend([f"geometry of {subject.label}"] * (self is STUDIES["geometry"]))
        return study(self, subject)

    monkeypatch.setattr(type(STUDIES["geometry"]), "run", watched)
    grown = repana.compare(folder, out=tmp_path / "run", **options)
    assert [one for one in work if "geometry" in one] == ["geometry of checkpoint-10"]
    assert [one for one in work if isinstance(one, tuple)] == [(f"checkpoint-{n}", "checkpoint-10") for n in (1, 2, 3)]
    for name, table in whole.results.items():
        pd.testing.assert_frame_equal(grown.results[name], table)
    assert any(note.startswith("Kept from an earlier call: checkpoint-1.") for note in grown.notes)
    for step in (4, 5):
        save_step(tmp_path / "another", step)
    with pytest.raises(RepanaError, match="differs in: series"):
        repana.compare(tmp_path / "another", out=tmp_path / "run", **options)


def test_hub_revisions_are_ordered_by_their_steps():
    sources = series_sources([f"someone/model-70m@step{step}" for step in (1000, 0, 512)], None)
    assert [source.step for source in sources] == [0, 512, 1000] and series_name(sources) == "model-70m-series"


@pytest.mark.parametrize(
    ("given", "message"), [(["a/b", "a/c"], "has no step"), (["a/b@step1", "a/c@step1"], "both step 1")]
)
def test_a_series_that_has_no_order_is_refused(given, message):
    with pytest.raises(RepanaError, match=message):
        repana.compare(given, series=True)
