"""Every claim about the objectives holds on the paper's curves, can fail, and is not claimed of noise."""

from collections import Counter

import numpy as np
import pytest

from analyses.adequacy import at_least
from analyses.claims import NotMeasured, judge
from analyses.evolution.adequacy import RARE_BAND
from analyses.evolution.claims import claims, statements
from analyses.evolution.claims.measured import Curve, Measured
from analyses.evolution.tables import DROPOUT, LM, MLM, MT
from tests.analyses.paper_tables import curves, tables_of

PAPER = curves()


def verdicts(tables, checks=None):
    return {(claim.text, claim.columns["models"]): judge(claim).verdict for claim in claims(tables, checks or {})}


def with_models(replacements):
    """Return the paper's curves, with some models' curves replaced by those of others."""
    return {key: PAPER.get((key[0], replacements.get(key[1], key[1]), *key[2:]), own) for key, own in PAPER.items()}


def test_every_claim_holds_on_the_papers_curves():
    found = verdicts(tables_of(PAPER, PAPER))
    assert len(found) == len(list(statements())) and set(found.values()) == {"holds"}


def test_every_claim_can_fail():
    worlds = [
        {key: values[::-1] for key, values in PAPER.items()},
        {key: 1 / values for key, values in PAPER.items()},
        {key: np.sort(values) for key, values in PAPER.items()},
        {key: values / 10 for key, values in PAPER.items()},
        with_models({DROPOUT[MT]: MT, DROPOUT[LM]: LM, MLM: LM}),
        with_models({MT: LM, LM: MT}),
    ]
    failed = {name for world in worlds for name, kind in verdicts(tables_of(world)).items() if kind == "fails"}
    assert failed == set(verdicts(tables_of(PAPER)))


def test_token_dropout_that_changes_nothing_fails_its_claim():
    found = verdicts(tables_of(with_models({DROPOUT[MT]: MT, DROPOUT[LM]: LM})))
    assert [kind for (text, _), kind in found.items() if "dropout" in text] == ["fails", "fails"]


def test_flat_curves_with_noise_are_almost_never_claimed():
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(3):
        seeds = [{key: 1 + 0.05 * rng.normal(size=len(values)) for key, values in PAPER.items()} for _ in range(2)]
        seeds = [{key: values / (3 if key[0] == "sorting" else 1) for key, values in seed.items()} for seed in seeds]
        counts.update(verdicts(tables_of(*seeds, error=0.05)).values())
    assert counts["holds"] <= 1 and counts["inconclusive"] > 0.9 * counts.total()


def test_seeds_that_disagree_decide_nothing():
    reversed_curves = {key: values[::-1] for key, values in PAPER.items()}
    assert verdicts(tables_of(reversed_curves))["The LM gains the next token", LM] == "fails"
    assert verdicts(tables_of(PAPER, reversed_curves))["The LM gains the next token", LM] == "inconclusive"


def test_saturated_values_decide_nothing():
    assert set(verdicts(tables_of(PAPER, saturated=True)).values()) == {"inconclusive"}


@pytest.mark.parametrize("subject", [MLM, MT, RARE_BAND])
def test_a_failed_check_makes_exactly_the_claims_that_rest_on_it_untestable(subject):
    found = verdicts(tables_of(PAPER), {subject: at_least("a check", 0, 1)})
    for (text, models), kind in found.items():
        is_about = any(word in text.lower() for word in ("rare", "frequent")) if subject == RARE_BAND else False
        assert kind == ("untestable" if is_about or subject in models.split() else "holds"), text


def test_a_stand_in_decides_no_claim_about_its_task():
    tables = tables_of(PAPER)
    tables.record["stand_ins"] = [MT]
    assert all((kind == "untestable") == (MT in models.split()) for (_, models), kind in verdicts(tables).items())


@pytest.mark.parametrize(
    "names",
    [
        ("informaton", LM, "input_token"),
        ("information", "lm", "input_token"),
        ("information", LM, "input_tokens"),
        ("change", LM, "pwcca_distance", "ranks 1-10"),
    ],
)
def test_a_mistyped_name_is_an_error(names):
    with pytest.raises(KeyError):
        Measured(tables_of(PAPER), 0)(*names)


def test_a_known_curve_without_rows_is_not_measured():
    with pytest.raises(NotMeasured, match="MT next_token"):
        Measured(tables_of(PAPER), 0)("information", MT, "next_token")


def test_the_papers_layers_are_placed_by_relative_depth():
    points = Measured(tables_of(PAPER), 0)("information", LM, "input_token")
    deep = Curve("deep", 12, {layer: points[0] * layer for layer in range(13)})
    assert [round(point.value / points[0].value) for point in deep.between(0)] == [0, 2, 4, 6, 8, 10, 12]
    assert deep.mean(1, 3).value == pytest.approx(3.5 * points[0].value)
