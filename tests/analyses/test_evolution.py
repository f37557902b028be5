import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import repana
from analyses.__main__ import ROOT, main
from analyses.adequacy import write_checks
from analyses.claims import write_claims
from analyses.evolution import adequacy
from analyses.evolution.claims import claims
from analyses.evolution.corpora import write_occurrences
from analyses.evolution.sorting import sorting
from analyses.evolution.tables import DROPOUT, LM, MLM, MT, Tables
from analyses.pretrained import experiment as pretrained
from repana.results.estimates import Estimate
from tests import support

COMMITTED = ROOT / "figures" / "evolution"


@pytest.fixture
def small_samples(monkeypatch):
    """Shrink the samples, and project by the first two dimensions, as t-SNE would take most of the time."""
    support.use_budget(monkeypatch, projection_points=32, influence_tokens=200, neighbour_types=5, matrix_layers=2)
    monkeypatch.setattr("repana.measures.embedding.embed", lambda states, *_: states[:, :2])


def figure_numbers(folder):
    return sorted(int(path.name[:2]) for path in (folder / "figures").glob("[0-9]*.png"))


@support.needs_data
@pytest.mark.slow
def test_the_smoke_preset_goes_from_raw_files_to_figures_across_an_interruption(tmp_path, monkeypatch, small_samples):
    command, train = ["evolution", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)], repana.train

    def interrupted(**options):
        if options["objective"] == "lm":
            raise KeyboardInterrupt
        return train(**options)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="same command again"):
        patch.setattr(repana, "train", interrupted)
        main(command)
    weights = tmp_path / "evolution-smoke/models/mt-0/model.safetensors"
    written = weights.stat().st_mtime_ns
    main(command)
    folder = tmp_path / "figures-smoke" / "evolution"
    assert weights.stat().st_mtime_ns == written and figure_numbers(folder) == list(range(1, 15))
    found, tables = pd.read_csv(folder / "claims.csv"), Tables(folder)
    assert found["claim"].equals(pd.read_csv(COMMITTED / "claims.csv")["claim"])
    assert found["evidence"].str.contains("seed 1").mean() > 0.7
    # Three steps teach a model nothing, and the checks must notice.
    assert found["verdict"][found["models"].str.contains("MT")].eq("untestable").all()
    assert tables.listing("losses").groupby(["model", "seed"]).ngroups == 8
    assert set(tables.results["development"]["progress"].round(2)) == {0, 0.33, 0.67, 1}
    # Barely trained models are close exactly if they share their seed.
    distance = tables.results["distance"]
    is_other_seed = distance["group"].str.contains("other seed")
    assert distance["value"][is_other_seed].min() > 0 and is_other_seed.mean() == 0.6
    assert distance.query("model == 'MT' and group == 'MLM'")["value"].max() < 0.01


@support.needs_data
@pytest.mark.slow
def test_pretrained_models_get_the_same_claims(tmp_path, monkeypatch, checkpoint, small_samples):
    stand_ins = {
        LM: checkpoint,
        MLM: support.save_checkpoint(tmp_path / "b"),
        MT: support.save_checkpoint(tmp_path / "t", "t5"),
    }
    monkeypatch.setitem(pretrained.PRESETS, "smoke", replace(pretrained.PRESETS["smoke"], checkpoints=stand_ins))
    monkeypatch.setattr(pretrained, "_STAND_IN", stand_ins[MT])
    main(["pretrained", "--recompute", "--preset", "smoke", "--runs", str(tmp_path / "r")])
    folder = tmp_path / "r" / "figures-smoke" / "pretrained"
    found = pd.read_csv(folder / "claims.csv")
    assert found["claim"].equals(pd.read_csv(COMMITTED / "claims.csv")["claim"])
    assert found["verdict"][found["models"].str.contains("MT")].eq("untestable").all()
    assert found.query("figure == '1' and kind != 'control'")["evidence"].str.contains("at layer").all()
    assert figure_numbers(folder) == [number for number in range(1, 15) if number != 6]


@pytest.mark.parametrize("name", ["evolution", "pretrained"])
def test_the_committed_checks_and_claims_follow_from_the_committed_tables(name, tmp_path):
    tables = Tables(ROOT / "figures" / name)
    checks = adequacy.checks(tables)
    write_checks(tmp_path / "adequacy.csv", checks.values())
    write_claims(tmp_path / "claims.csv", claims(tables, checks))
    for path in tmp_path.iterdir():
        assert path.read_text() == (tables.folder / path.name).read_text()


def test_every_claim_was_measured_in_the_models_that_were_trained():
    found = pd.read_csv(COMMITTED / "claims.csv")
    assert set(found["figure"].str.rstrip("ab").astype(int)) == set(figure_numbers(COMMITTED)) == set(range(1, 15))
    assert set(found["evidence"][found["evidence"].str.contains("Not measured")]) == {f"Not measured: {DROPOUT[MT]}."}
    results = Tables(COMMITTED).results
    assert results["influence"]["hidden"].min() >= 2000 and results["influence_classes"]["hidden"].min() >= 900


@pytest.mark.parametrize(("name", "column"), [("evolution", 2), ("pretrained", 3)])
def test_the_manual_gives_the_committed_verdicts(name, column):
    lines = (ROOT / "docs" / "reproductions" / "evolution.md").read_text(encoding="utf-8").splitlines()
    cells = {row[1]: row[column] for line in lines if len(row := re.split(r" ?\| ?", line)[1:-1]) == 4}
    headline = pd.read_csv(ROOT / "figures" / name / "claims.csv").query("kind == 'headline'")
    for text, rows in headline.groupby("claim"):
        models = rows.groupby("verdict", sort=False)["models"].agg(", ".join)
        said = [f"{verdict} ({names})" for verdict, names in models.items()] if len(models) > 1 else models.index
        assert cells[text].replace("*", "") == "; ".join(said)


def test_each_check_takes_the_worst_seed_or_model():
    losses = pd.DataFrame(
        {"model": [MLM, MLM, MLM, LM, LM], "seed": [0, 0, 1, 0, 1], "held_out": [9, 3, 3.4, 3.3, 3.5]}
    )
    assert adequacy.mlm_loss(losses)[1:] == (3.4, 3.3, False) and adequacy.mlm_loss(losses.drop(2)).passed
    scores = pd.DataFrame({"model": MT, "measure": "bleu", "beam": [1, 4, 4], "value": [10, 21, 19.5]})
    assert adequacy.mt_bleu(scores)[1:] == (19.5, 20, False) and adequacy.mt_bleu(scores[:2]).passed
    bands = pd.DataFrame({"model": [LM, LM, MT, MT], "per_million": [9000, 20, 9000, 60]})
    assert adequacy.rare_band(bands)[1:] == (60, 50, False) and adequacy.rare_band(bands[:2]).passed


def test_scatter_plots_get_no_first_or_capitalised_occurrence(tmp_path):
    lines = ["It is here.", "it rains.", "Take it.", 'He said "It works" about it.', "Its item.", "Is it so?"]
    text = {"corpus": support.write(tmp_path / "a.txt", "\n".join(lines)), "format": "lines"}
    kept = pd.read_json(write_occurrences(text, ("it",), tmp_path / "it.jsonl"), lines=True)
    assert kept["text"].tolist() == ["Take it.", "Is it so?"]


def test_sorting_is_1_for_clusters_and_0_for_noise():
    rng = np.random.default_rng(0)
    kind = np.arange(400) % 4
    table = pd.DataFrame({"masked": False, "type": kind, "y": rng.random(400)})
    assert sorting(table.assign(x=10 * kind), "type")[0] == 1
    mixed = Estimate.from_replicates(sorting(table.assign(x=rng.random(400)), "type"))
    assert mixed.low < 0 < mixed.high < 0.05 and sorting(table.assign(x=kind), "type", masked=True) is None


def test_the_interval_of_sorting_accounts_for_mutual_nearest_neighbours():
    rng, table = np.random.default_rng(0), pd.DataFrame({"masked": [False] * 150})
    noise = (table.assign(type=rng.integers(4, size=150), x=rng.random(150), y=rng.random(150)) for _ in range(100))
    estimates = [Estimate.from_replicates(sorting(points, "type")) for points in noise]
    assert np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) >= 0.93


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "paper"], "--files SOURCE TARGET"),
        (["--set", "stpes=5"], "not a key"),
        (["--set", "seed=1"], "decides"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_an_invalid_request_writes_nothing(flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["evolution", "--recompute", "--runs", str(tmp_path), *flags])
    assert not list(tmp_path.iterdir())
