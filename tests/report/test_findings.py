"""Each rule of the summary finds a planted effect, and seldom claims one that is absent."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import repana
from repana.cli import main
from repana.report import kinds
from repana.report.findings.overview import overview_table
from repana.report.findings.rules import state
from repana.results.about import Headline, Question
from repana.results.charts import Panel
from repana.studies import STUDIES
from tests import support
from tests.report.tables import plot, table

HEADLINES = {
    "trend": Headline("m", "trend", "It {trend}", "q", 1, verbs=("grows", "fades")),
    "layers": Headline("m", "layers", "Most at {highest}, least at {lowest}", "q", 1),
    "best": Headline("m", "best", "tags", "q", 1),
    "above": Headline("m", "above", "Above at {highest}", "q", 1, threshold=2, place="{place}"),
    "reaches": Headline("m", "reaches", "First at {highest}", "q", 1, threshold=2, place="{place}"),
    "models": Headline("m", "models", "Most in {highest}, least in {lowest}", "q", 1),
}


def told(rule, *curves, seed=0, shared=None):
    rng = np.random.default_rng(seed)
    drawn = plot([table(means, rng, model, shared=shared) for model, means in zip("abcdefgh", curves, strict=False)])
    return state(HEADLINES[rule], drawn, drawn.chart.panels[0])


@pytest.mark.parametrize(
    ("rule", "curves", "claim"),
    [
        ("trend", [[5, 4.9, 3, 2.9]], "It fades from layer 0 to layer 3, fastest in block 2."),
        ("trend", [[5, 4, 3, 2]], "It fades from layer 0 to layer 3."),
        ("trend", [[5, 3, 4]], "It fades from layer 0 to layer 1, then grows up to layer 2."),
        ("trend", [[5, 4, 3], [3, 4, 5], [5, 4, 2]], "It fades in a and c, and grows in b."),
        ("layers", [[3, 5, 5, 5, 4, 4]], "Most at layers 1–3, least at layer 0."),
        ("layers", [[3, 5, 4], [3, 4, 5]], "Most at layer 1 in a, and layer 2 in b, least at layer 0 in a and b."),
        ("best", [[3, 5, 4]], "For tags, the best choice is layer 1."),
        ("best", [[3, 5], [4, 6]], "For tags, the best choice is layer 1 in a and b. b is clearly best."),
        ("above", [[1, 4, 6, 5]], "Above at layer 2."),
        ("reaches", [[1, 4, 6, 5]], "First at layer 1."),
        ("models", [[0, 3], [0, 5], [9, 1]], "Most in b, least in c."),
    ],
)
def test_a_planted_effect_is_named(rule, curves, claim):
    statement = told(rule, *curves)
    assert statement.claim == claim and statement.is_clear


def test_tied_models_are_named_together():
    claim = told("models", [5], [5], [1]).claim
    assert claim in ("Most in a and b (tied), least in c.", "Most in b and a (tied), least in c.")


@pytest.mark.parametrize(
    ("rule", "curves"),
    [
        ("trend", [[5] * 7]),
        ("layers", [[5] * 7]),
        ("best", [[0] * 7]),
        ("above", [[2] * 7]),
        ("models", [[5]] * 4),
    ],
)
def test_an_absent_effect_is_claimed_at_about_the_nominal_rate_or_less(rule, curves):
    claims = [told(rule, *curves, seed=seed, shared=np.zeros(10)).is_clear for seed in range(100)]
    assert sum(claims) <= 10


def test_a_series_compares_each_stack_with_itself():
    rng = np.random.default_rng(0)
    stacks = {"encoder": [2, 2], "decoder": [0.5, 0.5]}
    rows = pd.concat(table(means, rng, step).assign(stack=stack) for step in "ab" for stack, means in stacks.items())
    names = {(step, stack): f"{step} {stack}" for step in "ab" for stack in stacks}
    drawn = replace(plot([rows]), names=names, samples=names, steps={"a": 0, "b": 9})
    assert not state(HEADLINES["trend"], drawn, Panel("m", "M", "Unit")).is_clear


def test_a_peak_that_one_of_many_models_has_is_not_stated_for_all():
    assert told("layers", [3, 5, 4], *[[3, 3, 3]] * 4).claim.endswith("of the depth, in a.")


def test_many_models_are_counted_and_not_listed():
    statement = told("trend", *[[5, 4, 3]] * 7, [3, 4, 5])
    assert statement.claim == "It fades in 7 of the 8 models, and grows in h."
    assert statement.evidence.count(" in ") == 2


def test_ties_and_rankings_are_tables():
    rng = np.random.default_rng(0)
    ties = kinds.tabulate(plot([table([3, 5.001, 5, 5, 5, 4], rng)], "best_layer")).iloc[0]
    assert {ties["Best"][-1], *ties["Tied with it"].replace("1–3", "1 2 3").replace("2–4", "2 3 4")} >= set("1234")
    ranked = [
        table([value], rng, name).assign(rank=rank, ties_next=False) for name, value, rank in [("a", 2, 2), ("b", 1, 1)]
    ]
    assert kinds.tabulate(plot(ranked, "models"))[["Rank", "Model"]].to_numpy().tolist() == [["1", "b"], ["2", "a"]]


def test_the_summary_names_the_layer_that_holds_a_planted_label(tmp_path, treebank):
    def plant(tokens, rng):
        return [support.noise(tokens, rng), support.encode(tokens["upos"], rng), support.noise(tokens, rng)]

    store = support.planted_store(tmp_path / "states", treebank, plant, layers=3)
    run = repana.analyze(store, out=tmp_path / "run", only="probes", layers="0-2")
    assert run.summary.iloc[0][["finding", "figure"]].tolist() == [
        "For upos, the best choice is layer 1.",
        "probes_upos",
    ]
    shades = overview_table(run, run.all_plots()).query("measure == 'accuracy'")["shade"]
    assert shades.round(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["finished_run", "comparison"])
def test_the_page_the_terminal_and_python_give_the_same_findings(request, name, capsys, monkeypatch):
    run = request.getfixturevalue(name)
    monkeypatch.setattr(repana.api, "redraw", repana.open_run)
    capsys.readouterr()
    assert main(["figures", str(run.path)]) == 0
    printed, page, summary = " ".join(capsys.readouterr().out.split()), run.report.read_text(), run.summary
    assert 5 <= len(summary) <= 8 and set(summary["figure"]) <= set(run.figures)
    for row in summary.itertuples():
        assert f"{row.finding} {row.evidence}" in printed
        assert f'<a href="#figure-{row.figure}">{row.finding}</a>' in page.replace("&#39;", "'")
    starts = pd.Series([page.find(f">{question}</h2>") for question in Question])
    assert starts[starts > 0].is_monotonic_increasing and (starts > 0).sum() >= 6


def test_every_study_has_a_section_and_a_method():
    assert all(study.about.question != Question.OTHER and study.about.methods for study in STUDIES.values())
