import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analyses.__main__ import ROOT, main
from analyses.claims import judge, positive, positive_correlation, positive_or_equivalent, write_claims
from analyses.experiment import TINY_BERT, over_seeds
from analyses.sepnorm.adequacy import checks
from analyses.sepnorm.claims import claims
from analyses.sepnorm.tables import Tables
from repana.tools import norm_training as variants
from tests.support import from_hub, needs_data


@pytest.mark.parametrize("values", [[1, 1.1, 1.2], [-1, -1.1, -1.2], [1, 2, 3], [1, 1.5, 2]])
def test_a_verdict_over_seeds_matches_a_t_test(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert positive("", pd.Series(values)).verdict == ("holds" if low > 0 else "fails" if high < 0 else "inconclusive")


def test_a_mean_over_seeds_has_a_t_interval_and_a_single_seed_keeps_its_own():
    table = pd.DataFrame({"model": list("bbbba"), "value": [1.0, 2, None, 4, 9], "low": 8.0, "high": 10.0})
    several, lone = over_seeds(table, ["model"]).itertuples()
    expected = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert (several.value, several.low, several.high) == pytest.approx((7 / 3, *expected))
    assert (lone.value, lone.low, lone.high, lone.seeds) == (9, 8, 10, 1)
    assert several.seeds == 3


@needs_data
@pytest.mark.slow
def test_the_smoke_preset_runs_all_three_domains_to_figures_and_claims(tmp_path, monkeypatch):
    from_hub(TINY_BERT)
    monkeypatch.setattr(variants, "write_report", lambda run: None)
    main(["sepnorm", "--recompute", "--preset", "smoke", "--runs", str(tmp_path)])
    folder = tmp_path / "figures-smoke" / "sepnorm"
    found = pd.read_csv(folder / "claims.csv")
    assert set(found["figure"]) <= {path.stem for path in (folder / "figures").iterdir()}
    assert set(found["claim"].str.partition(":")[0]) == {"images", "esol", "simcse"}
    assert found["evidence"][found["claim"].str.contains("untrained")].str.contains(" to ").all()
    main(["sepnorm", "--recompute", "--preset", "smoke", "--runs", str(tmp_path), "--comparisons", "esol"])
    assert pd.read_csv(folder / "claims.csv").query("figure != 'speed'").equals(found.query("figure != 'speed'"))


def test_the_committed_claims_follow_from_the_committed_tables(tmp_path):
    folder = ROOT / "figures" / "sepnorm"
    write_claims(tmp_path / "claims.csv", claims(Tables(folder)))
    assert (tmp_path / "claims.csv").read_text() == (folder / "claims.csv").read_text()
    found = pd.read_csv(folder / "claims.csv")
    assert set(found["figure"]) <= {path.stem for path in (folder / "figures").iterdir()}
    assert not found["evidence"].str.contains("Not measured").any()


@pytest.mark.parametrize(
    ("values", "verdict"), [([-0.01, 0, 0.01], "fails"), ([-1, 0, 1], "inconclusive"), ([0.02, 0.021, 0.022], "holds")]
)
def test_a_claim_of_a_difference_fails_if_the_variants_are_equivalent(values, verdict):
    found = positive_or_equivalent("", pd.Series(values), 0.1)
    assert found.verdict == verdict and ("equivalent within 0.1" in found.evidence) == (verdict == "fails")


def test_the_interval_of_a_correlation_is_fishers():
    values = [0.2, 0.9, 0.97]
    low, high = np.tanh(stats.ttest_1samp(np.arctanh(values), 0).confidence_interval())
    assert f"({low:.3g} to {high:.3g})" in positive_correlation("", pd.Series(values)).evidence


@pytest.mark.parametrize(("score", "passed"), [(0.0, {"esol"}), (0.7, {"esol", "simcse-supervised"})])
def test_a_comparison_is_untestable_unless_its_baseline_is_good_enough(score, passed):
    tables = Tables(ROOT / "figures" / "sepnorm")
    seeds = tables.results["seeds"]
    seeds["value"] = seeds["value"].mask(seeds["model"] == "LN", score)
    assert {name for name, check in checks(tables).items() if check.passed} == passed
    judged = {
        claim.text.partition(":")[0]
        for claim in claims(tables)
        if claim.figure != "speed" and judge(claim).verdict != "untestable"
    }
    assert judged == passed
