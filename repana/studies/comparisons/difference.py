"""By how much does each measure differ from the reference model's?

Both models left out the same groups of sentences in turn, so the differences of their replicates are replicates of the
difference. What the two share, the luck of the sample, drops out.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from repana.results.charts import Chart
from repana.results.run import Run
from repana.store.sites import FINAL
from repana.studies.base import Findings, Skip
from repana.studies.subject import Subject

_KEYS = ("site", "layer", "measure", "group", "grouping", "pooling", "other_layer", "index")
_DRAWN_AS = {"curves": "curves", "best_layer": "curves", "groups": "groups", "dots": "dots"}


def run(subject: Subject) -> Findings:
    reference, run, found = subject.reference, subject.run, Findings()
    assert reference is not None and run is not None
    for study in run.studies:
        mine, theirs = (_keyed(run, study, one) for one in (subject, reference))
        rows = [
            _row(subject, study, row, theirs[key])
            for key, row in mine.items()
            if key in theirs and len(row["replicates"]) == len(theirs[key]["replicates"])
        ]
        if rows:
            found.rows += rows
            found.charts += _charts(run, study, subject, pd.DataFrame(rows))
    if not found.rows:
        raise Skip(f"No study has measured the same in it and in {reference.label}. Add one to --only.")
    if subject.stack.num_layers != reference.stack.num_layers:
        found.warnings.append(f"its depth is not that of {reference.label}. Differences match layers by number.")
    if not subject.has_tokens_of(reference):
        found.warnings.append(
            f"its tokens are not those of {reference.label}. Differences pair the same sentences, but their sample "
            "sizes and chance levels differ."
        )
    return found


def _keyed(run: Run, study: str, subject: Subject) -> dict[tuple[Any, ...], dict[str, Any]]:
    rows = run.replicates(study, subject.series) if study != "difference" else []
    # The output is the output, whatever the depth.
    return {
        tuple(None if key == "layer" and row["site"] == FINAL else row.get(key) for key in _KEYS): row for row in rows
    }


def _row(subject: Subject, study: str, mine: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    assert subject.reference is not None
    return subject.row(
        FINAL if mine["site"] == FINAL else mine["layer"],
        mine["measure"],
        np.subtract(mine["replicates"], theirs["replicates"]),
        chance=0,
        n=min(mine["n"], theirs["n"]),
        group=mine["group"],
        bounds=(-np.inf, np.inf),
        study=study,
        reference=subject.reference.label,
        **{key: mine[key] for key in (*_KEYS[4:], "labels") if key in mine},
    )


def _charts(run: Run, study: str, subject: Subject, table: pd.DataFrame) -> Iterator[Chart]:
    assert subject.reference is not None
    outcome = next(one for one in run.outcomes(study) if one.series == subject.series)
    for chart in (chart for chart in outcome.charts if chart.kind in _DRAWN_AS):
        panels = tuple(
            replace(
                panel,
                axis=f"Δ {panel.axis}",
                log=False,
                where=(*(panel.where or ("group", panel.group)), "study", study),
            )
            for panel in chart.panels
            if not panel.above_chance and len(panel.rows(table, subject.series))
        )
        if panels:
            yield Chart(
                name=f"difference_{chart.name}",
                kind=_DRAWN_AS[chart.kind],
                title=f"{chart.title}: difference from {subject.reference.label}",
                panels=panels,
                caption=f"The figure {chart.name}, less the same for {subject.reference.label}. Bands are paired 95% "
                "jackknife intervals: both models leave out the same sentences. The dashed line is no difference.",
                reading="A band that excludes 0 is a difference that other sentences of this kind would show too. It "
                "may still be small, and the bands are not corrected for their number."
                + " They leave out the luck of k-means, which any change of the states draws anew."
                * (study == "information"),
                sample=chart.sample,
            )
