"""The part of the `information` study that needs no clustering: the share of variance that a token explains."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from repana.measures.explained_variance import ClassSums
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings
from repana.studies.phrases import bands, swapped_chance
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tokens.cluster_scores import ClusterSettings

_MEASURES = {"input_token": ("input_variance", "Input token"), "next_token": ("next_variance", "Next token")}
_CHUNK_ROWS = 2048


def add_token_variance(
    subject: Subject, rows: np.ndarray, labels: dict[str, np.ndarray], settings: ClusterSettings, findings: Findings
) -> None:
    """Add the rows and the chart for the variance that each labelling of `rows` explains. A label of -1 is missing."""
    order = subject.stack.stored_order(rows)
    rows = rows[order]
    labellings = {_MEASURES[name][0]: _labellings(subject, rows, values[order]) for name, values in labels.items()}
    groups = subject.sampler.token_groups[rows]

    def measure_layer(layer: int) -> Iterator[Row]:
        centre, width = subject.states(layer, rows[:100]).double().mean(0), subject.stack.width
        sums = {
            measure: [ClassSums(real.max() + 1, width), *(ClassSums(real.max() + 1, width, 1) for _ in swapped)]
            for measure, (real, *swapped) in labellings.items()
        }
        for chunk in np.array_split(np.arange(len(rows)), 1 + len(rows) // _CHUNK_ROWS):
            states = subject.states(layer, rows[chunk]).double().sub_(centre)
            for measure, (real, *nulls) in sums.items():
                real.add(states, labellings[measure][0, chunk], groups[chunk])
                for null, codes in zip(nulls, labellings[measure][1:], strict=True):
                    null.add(states, codes[chunk], np.zeros(len(chunk), dtype=int))
        for measure, (real, *nulls) in sums.items():
            chance, count = np.mean([null.replicates()[0] for null in nulls]), (labellings[measure][0] >= 0).sum()
            row = subject.row(layer, measure, real.replicates(), float(chance), count, bounds=(-1, 1))
            yield row | {"saturated": False} | asdict(settings)  # each column keeps one type

    findings.rows += subject.work.collect_rows(subject.layers, "variance by token", measure_layer)
    chart = Chart(
        name="information_variance",
        kind="curves",
        title="How much of the variance the token explains",
        panels=tuple(Panel(*_MEASURES[name], "Share of the variance") for name in labels),
        caption="The variance between token types, divided by the total variance, and adjusted for the number of types "
        f"as R² is. {swapped_chance(subject.modality)} {bands(subject.modality)}",
        reading="1 means that the token alone determines the state. This needs no clustering, and keeps moving where "
        "mutual information is at its ceiling. It follows the directions with the most variance, so a few very large "
        "dimensions can dominate it.",
        sample=f"{len(rows):,} occurrences of the {settings.types:,} most frequent tokens."
        f"{subject.states.scaling_note}",
    )
    findings.charts.append(chart)


def _labellings(subject: Subject, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the labels numbered from 0, and below them several copies in which whole examples are swapped."""
    known = labels >= 0
    codes, pairings = np.unique(labels[known], return_inverse=True)[1], subject.sampler.pairings(rows[known])
    labellings = np.full((1 + len(pairings), len(rows)), -1)
    labellings[:, known] = [codes, *(codes[pairing] for pairing in pairings)]
    return labellings
