"""The `similarity` study for a training run: how similar each checkpoint is to the previous one and to the last."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.measures.comparison import SIMILARITIES
from repana.measures.displacement import cosine_distances, with_chance
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings, Skip
from repana.studies.common import cca
from repana.studies.common.models import mismatch, shared_rows
from repana.studies.phrases import bands
from repana.studies.rows import Row
from repana.studies.subject import Subject

_FROM_MOMENTS = {name: measure.from_moments for name, measure in SIMILARITIES.items() if measure.from_moments}
_TITLES = {name: SIMILARITIES[name].title for name in _FROM_MOMENTS} | {"cosine": "Cosine"}


def compare_checkpoints(subject: Subject) -> Findings:
    """Compare each layer of a checkpoint with the same layer of the previous checkpoint and of the last."""
    models, findings = subject.context.models, Findings()
    others = {"previous": models[max(0, models.index(subject) - 1)], "last": models[-1]}
    others = {group: other for group, other in others.items() if other is not subject}
    for group, other in others.items():
        if reason := mismatch(subject, other):
            raise Skip(f"A series has one shape and tokenizer, and {reason}. Compare them without {option('series')}.")
        columns = {"model": subject.label, "group": group, "other_model": other.label}
        pair = sorted((subject, other), key=models.index)  # so that an extended series equals one computed at once
        findings.rows += [row | columns for row in _existing_rows(subject, other, findings) or _measure(*pair)]
    size = min(subject.budget.series_tokens, len(subject.ordinary))
    components = cca.components_for(size, subject.stack.width)
    chart = Chart(
        name="similarity_series",
        kind="curves",
        title="When each layer settles",
        panels=tuple(
            Panel(measure, f"{title}, to the {group}", "Similarity", group)
            for group in others
            for measure, title in _TITLES.items()
        ),
        caption="Similarity of each layer to the same layer of the previous checkpoint, and of the last. PWCCA is "
        f"averaged over both directions, and the cosine is between a token's two states. {bands(subject.modality)}",
        reading="A layer has settled when its similarity to the last checkpoint is near 1. PWCCA and CKA ignore "
        "rotation, and the cosine does not. Similarity to the previous checkpoint also depends on the number of steps "
        "between them.",
        sample=f"{subject.modality.token.count(size)}{cca.components_note(components)}.{subject.states.scaling_note}",
    )
    findings.charts.append(chart)
    return findings


def _existing_rows(subject: Subject, other: Subject, findings: Findings) -> list[Row]:
    """Return the result rows that already compare two checkpoints, from the saved run or from `findings`.

    Either order counts, since the measures are symmetric.
    """
    run, labels = subject.context.run, {subject.label, other.label}
    saved = [row for series in run.done("similarity") for row in run.replicates("similarity", series)] if run else []
    rows = [row for row in (*saved, *findings.rows) if {row["model"], row["other_model"]} == labels]
    rows = [row for row in rows if row["site"] == subject.stack.site]
    return pd.DataFrame(rows).drop_duplicates(["layer", "measure"]).to_dict("records") if rows else []


def _measure(subject: Subject, other: Subject) -> Iterator[Row]:
    """Yield the PWCCA, CKA and mean cosine between two checkpoints, for each layer that both have."""
    rows = subject.draw(shared_rows(subject, other), subject.budget.series_tokens, "similarity")
    components = cca.components_for(len(rows), subject.stack.width)
    pairings = subject.sampler.pairings(rows)
    layers = [layer for layer in subject.layers if layer in other.layers]
    for layer in subject.work.track(layers, f"against {other.label}"):
        x, y = subject.states(layer, rows), other.states(layer, rows)
        with cca.skipping_if_constant(layer):
            first, second = (
                cca.Side.of(model, rows, cca.project(model, layer, states, components).__getitem__)
                for model, states in ((subject, x), (other, y))
            )
        paired, swapped = list(first.paired(second)), [first.shuffled(second, pairing) for pairing in pairings]
        columns: dict[str, Any] = {"other_stack": other.stack.name, "other_layer": layer}
        for measure, similarity in _FROM_MOMENTS.items():
            replicates = [similarity(*moments) for moments in paired]
            chance = float(np.mean([similarity(*moments) for moments in swapped]))
            yield subject.row(layer, measure, replicates, chance, len(rows), bounds=(0, 1), **columns)
        cosines, shuffled = 1 - with_chance(cosine_distances, x, y).numpy()
        yield subject.mean_row(layer, "cosine", rows, cosines, shuffled.mean(), bounds=(-1, 1), **columns)
