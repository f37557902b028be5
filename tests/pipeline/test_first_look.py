"""What a user sees early: the quick look, the forecast and the report of an unfinished run."""

import re

import pytest

import repana
from repana.pipeline import forecast, partial_report, plan, runner
from repana.studies import STUDIES, Cost, budget
from repana.studies.registry import run_order


def test_a_quick_look_is_small_skips_slow_studies_and_leaves_the_folder_of_the_full_run_free(
    checkpoint, treebank, tmp_path, monkeypatch, undrawn
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "QUICK_MAX_TOKENS", 2500)
    quick = repana.analyze(checkpoint, treebank, quick=True)
    assert quick.path.name == "tiny-gpt-toy-quick" and 2400 < quick.record["models"][0]["tokens"] <= 2500
    assert {"information", "change", "geometry", "predictions"} < set(quick.results) and not quick.skipped
    assert not any(STUDIES[name].cost == Cost.HIGH for name in quick.studies)
    assert not quick.results["predictions"]["measure"].str.startswith("tuned").any()
    assert any("without quick=True" in note for note in quick.notes)
    full = repana.analyze(checkpoint, treebank, only="geometry", max_tokens=2500, layers=1)
    sizes = [run.results["geometry"].query("group == 'tokens'")["n"].max() for run in (quick, full)]
    assert full.path.name == "tiny-gpt-toy" and sizes[0] == budget.quick_budget().geometry_states < sizes[1]
    again = repana.analyze(checkpoint, treebank, full.path, only="geometry", max_tokens=2500, layers=1, quick=True)
    assert any("the sample sizes" in note for note in again.notes)


def test_cheap_studies_run_first_but_after_the_tables_that_they_read():
    assert run_order(["ranking", "projection", "uniformity", "geometry"]) == [
        "geometry",
        "uniformity",
        "projection",
        "ranking",
    ]


def test_the_report_can_be_read_while_later_studies_run(checkpoint, treebank, tmp_path, monkeypatch):
    monkeypatch.setattr(partial_report, "MIN_PAUSE", 0)
    monkeypatch.setitem(STUDIES, "look", None)
    seen = []

    @repana.register_study("look", version=1, cost="high")
    def look(subject):
        seen.append((tmp_path / "report.html").read_text())
        seen.append((tmp_path / "figures" / "contextuality.png").stat().st_mtime_ns)
        return repana.Findings([subject.row(1, "nothing", [0], 0, 1)])

    run = repana.analyze(checkpoint, treebank, tmp_path, only="look,contextuality")
    assert "Still to come or to be updated: look." in seen[0] and 'id="figure-contextuality"' in seen[0]
    assert "run has not finished" not in run.report.read_text() and set(run.figures) == set(run.record["figures"])
    assert (tmp_path / "figures" / "contextuality.png").stat().st_mtime_ns == seen[1]


def test_the_forecast_follows_the_devices_speed_and_precedes_the_capture(
    checkpoint, treebank, tmp_path, monkeypatch, capsys, undrawn
):
    seconds, expected = [], runner.expected_seconds
    monkeypatch.setattr(runner, "expected_seconds", lambda *given: seconds.append(expected(*given)) or seconds[-1])
    for speed in (1e5, 1e4):
        monkeypatch.setattr(forecast, "_operations_per_second", lambda device, speed=speed: speed)
        repana.analyze(checkpoint, treebank, tmp_path / str(speed), only="contextuality", max_tokens=1000)
    assert seconds[1] == pytest.approx(10 * seconds[0], rel=0.02)
    assert re.search(r"should take roughly \d+ minutes.*Capturing", capsys.readouterr().err, re.DOTALL)
