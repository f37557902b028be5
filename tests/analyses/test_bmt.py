from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analyses.__main__ import main
from analyses.bmt import scaling
from analyses.bmt.claims import claims
from analyses.bmt.presets import PRESETS, arms
from analyses.bmt.scaling_figure import draw_scaling
from analyses.bmt.tables import Tables
from analyses.claims import judge, write_claims
from repana.training.recipe import Recipe
from tests.support import needs_data

COMMITTED = Path(__file__).parents[2] / "figures" / "bmt"
SIZES = np.array([[1, 1], [2, 1], [4, 1], [8, 1], [1, 2], [1, 4], [1, 8]], dtype=float)
TRUE = np.array([0.9, 0.18, 0.31, 1.2])


def test_the_fitter_finds_known_exponents_and_its_intervals_cover_them():
    losses = 0.9 * SIZES[:, 0] ** -0.18 * SIZES[:, 1] ** -0.31 + 1.2
    assert scaling.fit(SIZES, losses, resamples=2)[0] == pytest.approx(TRUE, abs=1e-3)
    noisy = losses + np.random.default_rng(0).normal(0, 0.002, (12, 7))
    bounds = np.array(
        [np.quantile(scaling.fit(SIZES, one, resamples=40)[1:, 1:3], [0.025, 0.975], axis=0) for one in noisy]
    )
    assert ((bounds[:, 0] < TRUE[1:3]) & (TRUE[1:3] < bounds[:, 1])).mean() > 0.7
    assert np.median(bounds[:, 1] - bounds[:, 0]) < 0.15


@pytest.mark.parametrize(("name", "count"), [("small", 58), ("paper", 83)])
def test_every_model_of_a_preset_is_a_valid_recipe_and_differs_from_the_rest(name, count):
    preset = PRESETS[name]
    recipes = [
        Recipe(**{**preset.training, **own}, objective="mt", corpus="x", out="y")
        for _, own in arms(preset, preset.training)
    ]
    assert len({str([one.identity, one.teacher]) for one in recipes}) == len(recipes) == count


def test_the_committed_claims_follow_from_the_committed_tables(tmp_path):
    folder = COMMITTED
    tables = Tables(folder)
    write_claims(tmp_path / "claims.csv", claims(tables))
    assert (tmp_path / "claims.csv").read_text() == (folder / "claims.csv").read_text()
    found, preset = pd.read_csv(folder / "claims.csv"), PRESETS["small"]
    assert set(found["figure"]) <= {path.stem for path in (folder / "figures").iterdir()}
    assert found["claim"][found["evidence"].str.contains("Not measured")].str.contains("encoder depth").all()
    assert set(tables.results["quality"]["model"]) == {label for label, _ in arms(preset, preset.training)}


@needs_data
@pytest.mark.slow
def test_the_smoke_preset_trains_exports_translates_and_analyses(tmp_path):
    main(["bmt", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)])
    folder = tmp_path / "figures-smoke" / "bmt"
    claims = pd.read_csv(folder / "claims.csv")
    assert claims["verdict"][claims["figure"] == "inflation"].eq("holds").all()
    assert {"inflation", "variants", "decoding", "length", "representations"} <= {
        path.stem for path in (folder / "figures").iterdir()
    }
    sizes = pd.read_csv(folder / "results/quality.csv").groupby("model")["matrix_bytes"].first()
    assert sizes["float"] == 16 * sizes["bmt-1"] and len(list(tmp_path.glob("bmt-smoke/float-stages/*"))) == 1


@pytest.mark.parametrize(
    ("exponent", "widening", "verdict"), [(0.2, 0, "holds"), (0.2, 0.5, "fails"), (-0.2, 0, "untestable")]
)
def test_the_gap_is_judged_and_the_law_drawn_only_if_the_loss_falls_with_size(exponent, widening, verdict):
    tables = Tables(COMMITTED)
    first_seed = tables.results["quality"].query("seed == 0")
    quality = pd.concat([first_seed.assign(seed=seed) for seed in range(3)], ignore_index=True)
    millions = (quality["encoder_weights"] + quality["decoder_weights"]) / 1e6
    planted = millions**-exponent + quality["model"].str.startswith("bmt-1") * (0.1 + widening * millions)
    planted += np.random.default_rng(0).normal(0, 0.002, len(planted))
    tables.results["quality"] = quality.assign(value=planted, low=planted, high=planted, replicates=None)
    assert [judge(claim).verdict for claim in claims(tables) if claim.figure == "scaling"] == [verdict] * 6
    lines = draw_scaling(tables).axes[0].lines
    assert sum(line.get_linestyle() == "-" for line in lines) == (0 if verdict == "untestable" else 2)


def test_the_gap_across_sizes_needs_three_seeds():
    tables = Tables(COMMITTED)
    tables.results["quality"] = tables.results["quality"].query("seed < 2")
    assert {judge(claim).verdict for claim in claims(tables) if claim.figure == "scaling"} == {"untestable"}


def test_one_seed_does_not_decide_a_small_difference():
    tables = Tables(COMMITTED)
    quality = tables.results["quality"].query("seed == 0")
    for gap, verdict in ((0.05, "inconclusive"), (0.2, "fails")):
        planted = 2 + gap * quality["model"].eq("bmt-2")
        tables.results["quality"] = quality.assign(value=planted, low=planted, high=planted, replicates=None)
        assert next(judge(claim) for claim in claims(tables) if "loss of bmt-2" in claim.text).verdict == verdict
