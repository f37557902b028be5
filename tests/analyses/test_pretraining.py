from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from analyses.__main__ import main
from analyses.claims import write_claims
from analyses.experiment import TINY_BERT
from analyses.pretraining.adequacy import checks
from analyses.pretraining.claims import claims
from analyses.pretraining.measuring import surprisals_without_context
from analyses.pretraining.presets import COPYING, MASKED_EXPERIMENTS, PRESETS, experiments
from analyses.pretraining.tables import Tables
from analyses.pretraining.tuning import search_rates
from repana.models import ReferenceConfig, ReferenceTransformer
from repana.specs import depth_width_law
from repana.training.data.vocabulary import MASK, Vocabulary
from repana.training.objectives.token_targets import OBJECTIVES, Noise, make_batch
from repana.training.recipe_file import build_recipe
from tests.support import from_hub, needs_data


@pytest.mark.parametrize("name", ["small", "paper"])
def test_arms_have_distinct_recipes_and_all_depths_have_equal_size(name):
    preset = PRESETS[name]
    recipes = {}
    for key, arms in experiments(preset.language_models).items():
        shared = preset.masked_models if key in MASKED_EXPERIMENTS else preset.language_models
        recipes[key] = [build_recipe(None, shared | own | {"corpus": "x", "out": "y"}) for own in arms.values()]
    assert len({str(one.identity) for own in recipes.values() for one in own}) == 16
    sizes = [depth_width_law.count_block_parameters(one.layers, one.width) for one in recipes["depth"]]
    assert sizes == pytest.approx([sizes[0]] * 3, rel=0.04)


def test_all_ranks_have_the_same_number_of_parameters():
    sizes = []
    for keys in experiments({"layers": 2, "width": 32, "vocabulary": 1000})["rank"].values():
        shape = {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 1000, "num_attention_heads": 2}
        config = ReferenceConfig(**shape, intermediate_size=keys["feed_forward"], embedding_rank=keys["embedding_rank"])
        sizes.append(ReferenceTransformer(config).num_parameters())
    assert sizes == pytest.approx([sizes[0]] * 3, rel=0.001)


@pytest.mark.parametrize(
    ("best", "tried"), [(1, [0.5, 1, 2]), (4, [1, 2, 4, 8]), (0.5, [0.25, 0.5, 1, 2]), (99, [1, 2, 4, 8])]
)
def test_the_search_surrounds_the_best_rate_or_stops_at_its_limit(best, tried):
    assert list(search_rates(lambda rate: np.log(rate / best) ** 2, 1, 3)) == tried


@pytest.mark.parametrize(("losses", "passed"), [([5, 4, 5], True), ([4, 5, 6], False), ([6, 5, 4], False)])
def test_a_best_rate_at_the_end_of_the_search_fails_the_check(losses, passed):
    tables = Tables(Path(__file__).parents[2] / "figures" / "pretraining")
    tables.rates = pd.DataFrame({"model": list("aaabbb"), "index": [1, 2, 4] * 2, "value": [3, 2, 3, *losses]})
    assert checks(tables)["depth"].passed == passed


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
    from_hub(TINY_BERT)
    main(["pretraining", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)])
    folder = tmp_path / "figures-smoke" / "pretraining"
    assert len(list(folder.glob("figures/*.png"))) == 9
    assert str(tmp_path) not in (folder / "experiment.json").read_text()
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
    assert [checks(tables)[name].passed for name in MASKED_EXPERIMENTS] == [True, False, True]
