from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from analyses.__main__ import main
from analyses.claims import write_claims
from analyses.pretraining.adequacy import checks
from analyses.pretraining.claims import claims
from analyses.pretraining.measuring import surprisals_without_context
from analyses.pretraining.presets import COPYING, PRESETS, experiments
from analyses.pretraining.tables import Tables
from repana.specs import depth_width_law
from repana.training.data.vocabulary import MASK, Vocabulary
from repana.training.objectives.token_targets import OBJECTIVES, Noise, make_batch
from repana.training.recipe_file import build_recipe
from tests.support import needs_data


@pytest.mark.parametrize("name", ["small", "paper"])
def test_arms_have_distinct_recipes_and_all_depths_have_equal_size(name):
    common = PRESETS[name].training | {"corpus": "x", "out": "y"}
    recipes = {
        key: [build_recipe(None, common | own) for own in arms.values()] for key, arms in experiments(common).items()
    }
    assert len({str(one.identity) for own in recipes.values() for one in own}) == 17
    sizes = [depth_width_law.count_block_parameters(one.layers, one.width) for one in recipes["depth"]]
    assert sizes == pytest.approx([sizes[0]] * 3, rel=0.04)


def test_the_committed_claims_follow_from_the_committed_tables(tmp_path):
    folder = Path(__file__).parents[2] / "figures" / "pretraining"
    write_claims(tmp_path / "claims.csv", claims(Tables(folder)))
    assert (tmp_path / "claims.csv").read_text() == (folder / "claims.csv").read_text()
    found = pd.read_csv(folder / "claims.csv")
    assert set(found["figure"]) <= {path.stem for path in (folder / "figures").iterdir()}
    assert not found["evidence"].str.contains("Not measured").any()


@needs_data
@pytest.mark.slow
def test_the_smoke_preset_and_verdicts_on_planted_seeds(tmp_path):
    main(["pretraining", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)])
    folder = tmp_path / "figures-smoke" / "pretraining"
    assert len(list(folder.glob("figures/*.png"))) == 11
    # One seed gives no interval.
    assert set(pd.read_csv(folder / "claims.csv")["verdict"]) == {"untestable", "out of reach"}
    tables = Tables(folder)
    low_rank = tables.measures["model"] == "rank d/4"
    for shift, verdict in ((5, "holds"), (-5, "fails")):
        own = Tables(folder).measures
        seeds = (own.assign(seed=seed, value=own["value"] + low_rank * (shift + seed / 10)) for seed in range(3))
        tables.measures = pd.concat(seeds)
        assert next(claim for claim in claims(tables) if "d/4" in claim.text).test().verdict == verdict


def test_the_rule_without_context_has_the_conditional_entropy_of_masked_random_text():
    rng, prior = np.random.default_rng(0), np.pad([0.5, 0.25, 0.15, 0.1], (3, 60))
    text = rng.choice(len(prior), (200, 1000), p=prior)
    batch = make_batch(OBJECTIVES["mlm"], [text], Noise(rng, Vocabulary.learned(len(prior)), 1.0))
    inputs, labels = batch["input_ids"].numpy().ravel(), text.ravel()
    expected = stats.entropy(prior) - mutual_info_score(inputs, labels)
    assert surprisals_without_context(prior, MASK, inputs, labels).mean() == pytest.approx(expected, abs=0.005)


def test_masked_models_must_beat_that_rule_by_a_nat():
    tables = Tables(Path(__file__).parents[2] / "figures" / "pretraining")
    leads = tables.measures["experiment"].map({"masking": 1.1, "examples": 0.9}).fillna(2)
    tables.measures["value"] = 6 - leads * tables.measures["model"].ne(COPYING)
    assert [check.passed for check in checks(tables).values()] == [True, False, True]
