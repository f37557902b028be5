"""How alike is a checkpoint of a training run to the one before it, and to the last one?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repana.measures.displacement import cosine_distances
from repana.measures.similarity import cka_of, pwcca_both_ways
from repana.results.charts import Chart, Panel
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.common import cca as views
from repana.studies.subject import Subject

MOST_ROWS = 5120
_MEASURES = {"pwcca": "PWCCA", "cka": "Linear CKA", "cosine": "Cosine"}


def run(subject: Subject) -> Findings:
    place, found = subject.models.index(subject), Findings()
    others = {"previous": subject.models[max(0, place - 1)], "last": subject.models[-1]}
    others = {group: other for group, other in others.items() if other is not subject}
    for group, other in others.items():
        if reason := subject.mismatch(other):
            raise Skip(f"A series has one shape and tokenizer, and {reason}. Compare them without --series.")
        own = {"model": subject.label, "group": group, "other_model": other.label}
        pair = sorted((subject, other), key=subject.models.index)  # so that a grown series equals a fresh one
        found.rows += [row | own for row in _known(subject, other, found) or _measure(*pair)]
    rows = min(MOST_ROWS, len(subject.ordinary))
    components = views.components_for(rows, subject.stack.width)
    chart = Chart(
        name="similarity_series",
        kind="curves",
        title="When each layer settles",
        panels=tuple(
            Panel(measure, f"{title}, to the {group}", "Similarity", group)
            for group in others
            for measure, title in _MEASURES.items()
        ),
        caption="Similarity of each layer to the same layer of the previous checkpoint, and of the last. PWCCA is the "
        f"mean of its two directions, and the cosine is that of a token's two states. {BANDS}",
        reading="A layer has settled where it is near 1 against the last. PWCCA and CKA ignore rotation and the cosine "
        "does not. Similarity to the previous checkpoint also depends on how many steps lie between them.",
        sample=f"{rows:,} tokens{views.projection_note(components)}.{subject.scaling_note}",
    )
    found.charts.append(chart)
    return found


def _known(subject: Subject, other: Subject, found: Findings) -> list[dict[str, Any]]:
    """The measures are symmetric, so a pair that was measured either way round is not measured again."""
    run = subject.run
    saved = run.table("similarity").to_dict("records") if run and run.done("similarity") else []
    pair = [row for row in (*saved, *found.rows) if {row["model"], row["other_model"]} == {subject.label, other.label}]
    return pd.DataFrame(pair).drop_duplicates(["layer", "measure"]).to_dict("records") if pair else []


def _measure(subject: Subject, other: Subject) -> Iterator[dict[str, Any]]:
    rows = subject.draw(subject.ordinary, MOST_ROWS, "similarity")
    components = views.components_for(len(rows), subject.stack.width)
    groups = views.split_by_group(subject.groups[rows], np.arange(len(rows)))
    for layer in subject.track([layer for layer in subject.layers if layer in other.layers], f"against {other.label}"):
        states = {one: one.states(layer, rows) for one in (subject, other)}
        with views.varying(layer):
            first, second = (
                views.Side.of(views.project(one, layer, own, components).__getitem__, groups, one.precision)
                for one, own in states.items()
            )
        triples = [*first.paired(second), first.shuffled(second, subject.rng("pairing"))]
        values = {
            "pwcca": [sum(pwcca_both_ways(*triple)) / 2 for triple in triples],
            "cka": [cka_of(x.covariance, y.covariance, cross) for x, y, cross in triples],
        }
        about: dict[str, Any] = {"other_stack": other.stack.name, "other_layer": layer}
        for measure, (*replicates, chance) in values.items():
            yield subject.row(layer, measure, replicates, chance, len(rows), bounds=(0, 1), **about)
        cosines, shuffled = (1 - cosine_distances(states[subject], states[other].roll(n, 0)).numpy() for n in (0, 1))
        yield subject.mean_row(layer, "cosine", rows, cosines, shuffled.mean(), bounds=(-1, 1), **about)
