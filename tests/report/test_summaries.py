import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from repana.measures import jackknife
from repana.report.findings import best_layers, trends
from repana.report.kinds import curves, groups
from repana.results.estimates import Estimate, ties_with_best
from tests.report.tables import plot, table


def estimate(values):
    return Estimate.from_replicates(jackknife.over_values(values))


@given(st.integers(0, 10_000), st.integers(1, 20))
def test_a_difference_is_judged_as_a_paired_t_test_judges_it(seed, comparisons):
    a, b = np.random.default_rng(seed).normal(size=(2, 8)) + np.array([[1.0], [0]])
    test = stats.ttest_rel(a, b)
    difference = estimate(a) - estimate(b)
    assert (difference.low, difference.high) == pytest.approx(tuple(test.confidence_interval()))
    assert estimate(a).differs_from(estimate(b), comparisons) == (test.pvalue < 0.05 / comparisons)


def test_estimates_without_replicates_differ_only_if_their_intervals_do_not_overlap():
    assert Estimate(3, 2.1, 4).exceeds(Estimate(1, 0, 2)) and not Estimate(3, 1.9, 4).exceeds(Estimate(1, 0, 2))


def test_a_small_steady_rise_is_reported_although_the_intervals_overlap():
    rows = table([5, 5.1, 5.2], np.random.default_rng(0))
    assert rows["low"].max() < rows["high"].min()
    assert trends.trend(rows).startswith("rises from 5.00 at layer 0 to 5.20 at layer 2")
    assert trends.trend(rows.drop(columns="replicates")).startswith("shows no clear change")


def test_picking_among_many_equal_layers_seldom_finds_a_trend_or_a_loser():
    rng = np.random.default_rng(0)
    curves = [table([5] * 13, rng) for _ in range(100)]
    assert sum("no clear change" not in trends.trend(rows) for rows in curves) <= 10
    ties = (ties_with_best([Estimate.from_row(row) for row in rows.to_dict("records")]) for rows in curves)
    assert sum(not all(marks) for marks in ties) <= 10


def test_the_best_layers_of_two_models_are_compared():
    rng = np.random.default_rng(0)
    models = [table([4, 5.2, 5], rng, "a"), table([5, 4, 4], rng, "b"), table([4, 4, 5.2], rng, "c")]
    told = " ".join(best_layers.describe(plot(models)))
    assert ", clearly above the best of b, not clearly above the best of " in told


def test_a_best_layer_at_chance_is_not_recommended():
    (told,) = best_layers.describe(plot([table([0, 0.1, 0], np.random.default_rng(0))]))
    assert "no layer is clearly above chance" in told


@pytest.mark.parametrize(("gap", "expected"), [(0.1, "is highest for y (1.10) and lowest for x"), (0, "no clear")])
def test_groups_are_ranked_only_if_they_differ(gap, expected):
    rng = np.random.default_rng(0)
    tables = [table([1, 1], rng, group="x"), table([1 + gap] * 2, rng, group="y")]
    assert expected in groups.describe(plot(tables, where=("site", "block")))[0]


def test_a_run_gives_each_row_its_own_replicates(finished_run):
    for study in ("geometry", "probes", "change"):
        for row in finished_run.table_with_replicates(study).dropna(subset="low").to_dict("records"):
            redone = Estimate.from_replicates(Estimate.from_row(row).replicates)
            assert redone.low - 1e-5 <= row["low"] <= row["high"] <= redone.high + 1e-5
            assert min(abs(redone.low - row["low"]), abs(redone.high - row["high"])) < 1e-5


@pytest.mark.parametrize(("means", "finding"), [([0, 0, 0], "falls from"), ([0, 1, 2], "no clear change")])
def test_a_curve_above_chance_is_tested_after_subtracting_chance(means, finding):
    rows = table(means, np.random.default_rng(0)).assign(chance=[0, 1, 2])
    assert finding in curves.describe(plot([rows], above_chance=True))[0]
