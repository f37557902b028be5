import numpy as np
import pandas as pd
import pytest

import repana
from analyses.__main__ import ROOT, main
from analyses.claims import write_claims
from analyses.evolution.claims import claims
from analyses.evolution.pictures import sorting
from analyses.evolution.tables import Tables
from repana.studies.tokens import projection
from tests import support

COMMITTED = ROOT / "figures" / "evolution"


def figure_numbers(folder):
    return sorted(int(path.name[:2]) for path in (folder / "figures").glob("[0-9]*.png"))


@support.needs_data
def test_the_smoke_preset_goes_from_raw_files_to_figures_across_an_interruption(tmp_path, monkeypatch, undrawn):
    support.use_budget(monkeypatch, projection_points=32, influence_tokens=200)
    monkeypatch.setattr(projection, "find_spec", lambda name: None)  # the recipe publishes no UMAP
    command, train = ["evolution", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)], repana.train

    def interrupted(**options):
        if options["objective"] == "lm":
            raise KeyboardInterrupt
        return train(**options)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="same command again"):
        patch.setattr(repana, "train", interrupted)
        main(command)
    weights = tmp_path / "evolution-smoke/models/mt/model.safetensors"
    written = weights.stat().st_mtime_ns
    main(command)
    folder = tmp_path / "figures-smoke" / "evolution"
    assert weights.stat().st_mtime_ns == written and figure_numbers(folder) == list(range(1, 15))
    found = pd.read_csv(folder / "claims.csv")
    assert found["claim"].equals(pd.read_csv(COMMITTED / "claims.csv")["claim"])
    assert found["evidence"].str.contains("at layer").mean() > 0.7
    assert Tables(folder).losses["model"].nunique() == 8


def test_the_committed_claims_follow_from_the_committed_tables(tmp_path):
    write_claims(tmp_path / "claims.csv", claims(Tables(COMMITTED)))
    assert (tmp_path / "claims.csv").read_text() == (COMMITTED / "claims.csv").read_text()
    found = pd.read_csv(tmp_path / "claims.csv")
    assert set(found["figure"].str.rstrip("ab").astype(int)) == set(figure_numbers(COMMITTED)) == set(range(1, 15))
    assert found["evidence"].str.contains("at layer").all()


def test_sorting_is_1_for_clusters_and_0_for_noise():
    rng = np.random.default_rng(0)
    kind = np.arange(400) % 4
    table = pd.DataFrame({"model": "MT", "layer": 1, "masked": False, "type": kind, "y": rng.random(400)})
    assert sorting(table.assign(x=10 * kind), "MT", 1, "type").value == 1
    mixed = sorting(table.assign(x=rng.random(400)), "MT", 1, "type").estimate
    assert mixed.low < 0 < mixed.high < 0.05


def test_the_interval_of_sorting_accounts_for_mutual_nearest_neighbours():
    rng, table = np.random.default_rng(0), pd.DataFrame({"model": "MT", "layer": 1, "masked": [False] * 150})
    noise = (table.assign(type=rng.integers(4, size=150), x=rng.random(150), y=rng.random(150)) for _ in range(100))
    estimates = [sorting(points, "MT", 1, "type").estimate for points in noise]
    assert np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) >= 0.93


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "paper"], "--files SOURCE TARGET"),
        (["--set", "stpes=5"], "not a key"),
        (["--set", "seed=1"], "decides"),
    ],
)
def test_an_invalid_request_writes_nothing(flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["evolution", "--recompute", "--runs", str(tmp_path), *flags])
    assert not list(tmp_path.iterdir())
