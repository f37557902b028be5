"""The `difference` study: by how much each measure of the other studies differs from the reference model's.

Both models left out the same groups of examples in turn, so the differences of their replicates are replicates of the
difference. The sampling variation that the two share cancels.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.results.about import About, Question
from repana.results.charts import Chart
from repana.results.estimates import Estimate
from repana.results.run import Run
from repana.store.sites import BLOCK, FINAL
from repana.studies.base import Findings, Skip, Study, reads_no_states
from repana.studies.requirements import Cost, Need
from repana.studies.rows import UNBOUNDED, Row, layer_of
from repana.studies.subject import Subject

_OPTIONAL_KEYS = ("grouping", "pooling", "other_layer", "index", "rank", "dimension", "head", "removed")
_KEYS = ("site", "layer", "measure", "group", *_OPTIONAL_KEYS)
_CHART_KINDS = {
    "curves": "curves",
    "best_layer": "curves",
    "removals": "curves",
    "outliers": "curves",
    "groups": "groups",
    "dots": "dots",
}
"""For each kind of chart that can show differences, the kind that draws them."""

Key = tuple[Any, ...]
"""The values of `_KEYS` in one row."""


def compute(subject: Subject) -> Findings:
    """Subtract the reference's rows from the model's, in every table that has replicates for both."""
    reference, run, findings = subject.context.reference, subject.context.run, Findings()
    assert reference is not None and run is not None
    for study in (study for study in run.studies if study != STUDY.name):
        model_rows, reference_rows = _rows_by_key(run, study, subject), _rows_by_key(run, study, reference)
        reference_rows, poolings = _with_pooling_of(model_rows, reference_rows)
        if poolings:
            findings.warnings.append(f"{study} compares its {poolings}. {option('pool')} gives both the same one.")
        rows = [
            _difference_row(subject, study, row, reference_rows[key])
            for key, row in model_rows.items()
            if key in reference_rows and len(row["replicates"]) == len(reference_rows[key]["replicates"])
        ]
        if rows:
            findings.rows += rows
            findings.charts += _charts(run, study, subject, reference.label, pd.DataFrame(rows))
    if not findings.rows:
        raise Skip(f"No study has results for both this model and {reference.label}. Add one to {option('only')}.")
    if subject.stack.num_layers != reference.stack.num_layers:
        findings.warnings.append(f"its depth differs from that of {reference.label}. Layers are matched by number.")
    if not subject.columns.has_same_tokens(reference.columns):
        findings.warnings.append(
            f"its tokens differ from those of {reference.label}. Differences are paired over the same "
            f"{subject.modality.example.plural}, but the sample sizes and chance levels differ."
        )
    elif not np.array_equal(subject.ordinary, reference.ordinary):
        findings.warnings.append(
            f"its attention sinks differ from those of {reference.label}, so the studies of tokens measured slightly "
            f"different samples. Pass {option('keep_sinks', True)} to compare on the same tokens."
        )
    return findings


def _rows_by_key(run: Run, study: str, subject: Subject) -> dict[Key, Row]:
    """Index a model's saved rows by what they measure. Rows about the output match whatever the depth."""
    return {
        tuple(None if key == "layer" and row["site"] == FINAL else row.get(key) for key in _KEYS): row
        for row in run.replicates(study, subject.series)
    }


def _with_pooling_of(model_rows: dict[Key, Row], reference_rows: dict[Key, Row]) -> tuple[dict[Key, Row], str | None]:
    """Match the rows of a study that uses one pooling for each model, even if the two poolings differ.

    Returns:
        The reference's rows under the model's keys, and a description of the two poolings if they differ.
    """
    position = _KEYS.index("pooling")
    own, other = ({key[position] for key in rows} - {None} for rows in (model_rows, reference_rows))
    if own == other or len(own) != 1 or len(other) != 1:
        return reference_rows, None
    matched = {
        (*key[:position], key[position] and min(own), *key[position + 1 :]): row for key, row in reference_rows.items()
    }
    return matched, f"{min(own)} pooling with the reference's {min(other)} pooling"


def _difference_row(subject: Subject, study: str, row: Row, reference_row: Row) -> Row:
    """Return the row for the paired difference of two rows."""
    return subject.row(
        layer_of(row),
        row["measure"],
        (Estimate.from_row(row) - Estimate.from_row(reference_row)).replicates,
        chance=0,
        n=min(row["n"], reference_row["n"]),
        group=row["group"],
        bounds=UNBOUNDED,
        study=study,
        reference=reference_row["model"],
        site=row["site"],
        **{key: row[key] for key in (*_OPTIONAL_KEYS, "labels", "layers") if key in row},
    )


def _charts(run: Run, study: str, subject: Subject, reference: str, table: pd.DataFrame) -> Iterator[Chart]:
    """Yield a chart of differences for each of a study's charts that has rows in `table`."""
    outcome = next(outcome for outcome in run.outcomes(study) if outcome.series == subject.series)
    examples = subject.modality.example.plural
    reading = (
        f"A band that excludes 0 is a difference that other {examples} of this kind would show too. It may still be "
        "small, and the bands are not corrected for multiple comparisons."
    )
    if study == "information":
        reading += " The intervals do not include variation between k-means seeds."
    for chart in (chart for chart in outcome.charts if chart.kind in _CHART_KINDS):
        at_site = table[table["site"].replace(FINAL, BLOCK) == chart.site]
        panels = tuple(
            replace(
                panel,
                axis=f"Δ {panel.axis}",
                log=False,
                where=(*(panel.where or ("group", panel.group)), "study", study),
            )
            for panel in chart.panels
            if not panel.above_chance and len(panel.rows(at_site, subject.series))
        )
        if panels:
            yield Chart(
                name=f"difference_{chart.name}",
                kind=_CHART_KINDS[chart.kind],
                title=f"{chart.title}: difference from {reference}",
                panels=panels,
                caption=f"The values of the figure {chart.name}, minus those of {reference}. Bands are paired 95% "
                f"jackknife intervals: both models leave out the same {examples}. The dashed line is no difference.",
                reading=reading,
                sample=chart.sample,
                site=chart.site,
            )


ABOUT = About(
    Question.MODELS,
    {
        ".*": "We subtracted the reference model's results, pairing the jackknife replicates.",
    },
    (),
)
STUDY = Study(
    name="difference",
    compute=compute,
    version=2,
    reads=reads_no_states,
    order=250,
    needs={Need.REFERENCE},
    options=("reference", "keep_sinks"),
    cost=Cost.LOW,
    accompanies=True,
    reads_all_tables=True,
    about=ABOUT,
)
