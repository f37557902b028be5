import pandas as pd
import pytest

import repana
from analyses import pretrained
from analyses.__main__ import ROOT, main
from analyses.claims import (
    Point,
    above,
    all_of,
    any_of,
    dips,
    negated,
    never_rises,
    peaks_at,
    turns,
    write_claims,
)
from repana.results.estimates import Estimate
from tests import support


def curve(*values, margin=0.1):
    return [Point(str(layer), Estimate(value, value - margin, value + margin)) for layer, value in enumerate(values)]


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        (above(*curve(2, 1)), "holds"),
        (above(*curve(1, 2)), "fails"),
        (above(*curve(1.1, 1)), "inconclusive"),
        (never_rises(curve(3, 2, 2.1, 1)), "holds"),
        (never_rises(curve(3, 1, 1.15, 1.3)), "fails"),
        (never_rises(curve(2, 3, 2, 1), grace=1), "holds"),
        (never_rises(curve(1, 1, 1)), "inconclusive"),
        (dips(curve(3, 1, 2)), "holds"),
        (dips(curve(3, 2, 1)), "fails"),
        (peaks_at(curve(1, 3.1, 3, 1), 1), "holds"),
        (peaks_at(curve(1, 3, 3.1, 1), 1), "inconclusive"),
        (peaks_at(curve(1, 2, 3, 1), 1), "fails"),
        (peaks_at(curve(1, 3, 3), 1), "inconclusive"),
        (turns(curve(2, 1, 2)), "holds"),
        (turns(curve(3, 2, 1)), "fails"),
        (negated(above(*curve(2, 1))), "fails"),
        (any_of([above(*curve(1, 2)), above(*curve(1, 1))]), "inconclusive"),
        (above(curve(3)[0] - curve(1)[0], curve(1.75)[0]), "inconclusive"),
        (above(curve(-3)[0] * -1, curve(2.85)[0]), "inconclusive"),
        (all_of([above(*curve(2, 1)), above(*curve(1, 1))]), "inconclusive"),
    ],
)
def test_verdicts_respect_the_intervals(verdict, expected):
    assert verdict.verdict == expected


def test_the_smoke_preset_runs_to_figures_and_claims_that_name_it(tmp_path, monkeypatch, checkpoint, treebank, undrawn):
    stand_ins = [checkpoint, support.save_checkpoint(tmp_path / "b"), support.save_checkpoint(tmp_path / "t", "t5")]
    monkeypatch.setattr(pretrained, "CHECKPOINTS", dict(zip(pretrained.CHECKPOINTS, stand_ins, strict=True)))
    monkeypatch.setitem(pretrained.PRESETS["smoke"], "corpus", treebank)
    main(
        [
            "pretrained",
            "--recompute",
            "--preset",
            "smoke",
            "--runs",
            str(tmp_path / "r"),
            "--figures",
            str(tmp_path / "f"),
        ]
    )
    folder = tmp_path / "f" / "pretrained"
    assert {path.name for path in folder.glob("[!.]*")} == {
        "run.json",
        "results",
        "replicates",
        "figures",
        "claims.csv",
    }
    assert repana.open_run(folder).figure("change").get_suptitle() == "pretrained, preset smoke"
    claims = pd.read_csv(folder / "claims.csv")
    assert list(claims) == ["claim", "figure", "verdict", "evidence"]
    assert claims["evidence"][claims["figure"] == "information"].str.contains("at layer").all()


def test_the_committed_claims_and_figures_follow_from_the_committed_tables(tmp_path):
    run = repana.open_run(ROOT / "figures" / "pretrained")
    write_claims(tmp_path / "claims.csv", pretrained.claims(pretrained.curves_of(run)))
    assert (tmp_path / "claims.csv").read_text() == (run.path / "claims.csv").read_text()
    assert len(run.results) == 8 and not run.skipped
    assert {path.stem for path in (run.path / "figures").iterdir()} == set(run.figures)
