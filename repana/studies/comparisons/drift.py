"""The `drift` study: how far each token's state has moved from its state in the reference model.

Unlike CKA and PWCCA, drift is sensitive to rotation and scale.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.measures.displacement import cosine_distances, relative_distances, with_chance
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN, groupings
from repana.studies.common.models import mismatch, shared_rows
from repana.studies.common.passages import passage
from repana.studies.options import GROUP_OPTIONS, TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import TOKEN_LAYERS, Cost, Need
from repana.studies.subject import Subject

LISTED_EXAMPLES = 20
_CHUNK_ROWS = 8192
_MEASURES = {"relative_drift": relative_distances, "cosine_drift": cosine_distances}
_AXIS = "Relative drift"


def compute(subject: Subject) -> Findings:
    """Measure the mean drift of all tokens, of special tokens and of each group, in each layer."""
    reference = subject.context.reference
    assert reference is not None
    if reason := mismatch(subject, reference):
        raise Skip(f"Drift needs models of one shape and tokenizer, and {reason}. See the similarity study.")
    sites = [layer for layer in subject.sites if layer in reference.sites]
    if not sites:
        raise Skip(f"It shares no layer with {reference.label}. Capture the same {option('layers')} of both.")
    findings = Findings()
    special = np.flatnonzero(subject.tokens["special"] & ~subject.columns.is_repeat[subject.columns.example_of_row])
    ordinary = shared_rows(subject, reference)
    splits = list(groupings(subject, MIN_ROWS_FOR_MEAN, findings, ordinary))
    subsets: list[tuple[str, np.ndarray, dict[str, Any]]] = [("all", ordinary, {})]
    if len(special):
        subsets.append(("special tokens", special, {}))
    subsets += [(group, rows, grouping.columns) for grouping in splits for group, rows in grouping.rows.items()]
    for layer in subject.work.track(sites, "drift"):
        distances = _token_distances(subject, reference, layer, ordinary, special)
        for measure, (values, chance) in distances.items():
            for group, rows, columns in subsets:
                row = subject.mean_row(layer, measure, rows, values[rows], chance[rows].mean(), group, **columns)
                findings.rows.append(row | {"reference": reference.label})
    if any(row["value"] for row in findings.rows):
        findings.examples = _most_moved_examples(subject, sites[-1], ordinary, distances["relative_drift"][0])
    else:
        findings.warnings.append(
            f"no state differs from {reference.label}'s. Check that it is the checkpoint you meant."
        )
    sample = f"{subject.modality.token.count(len(ordinary))}, against {reference.label}.{subject.states.scaling_note}"
    findings.charts.append(_chart(subject, bool(len(special)), sample))
    panel = Panel("relative_drift", "Drift", _AXIS, chance_aside=True)
    reading = "A higher line is a group whose states moved further."
    caption, chance = (
        _definition(subject),
        f"Chance pairs each state with those of other {subject.modality.token.plural}.",
    )
    findings.charts += [split.chart(subject, "drift", [panel], caption, reading, sample, chance) for split in splits]
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, np.arange(len(subject.tokens)))


def _token_distances(subject: Subject, reference: Subject, layer: Layer, *subsets: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each measure, (2, tokens) distances from the reference: of the same token, and of another token."""
    distances = {measure: np.zeros((2, len(subject.tokens))) for measure in _MEASURES}
    for subset in subsets:
        shuffled = subject.draw(subset, len(subset), "pairing")
        for rows in np.array_split(shuffled, 1 + len(subset) // _CHUNK_ROWS) if len(subset) else ():
            # Both models get the reference's scaling. Separate scalings would hide a shift.
            before, after = (
                reference.states.scale(layer, model.stack.rows(layer, rows)) for model in (reference, subject)
            )
            for measure, distance in _MEASURES.items():
                distances[measure][:, rows] = with_chance(distance, before, after)
    return distances


def _most_moved_examples(subject: Subject, layer: Layer, rows: np.ndarray, drift: np.ndarray) -> dict[str, Any]:
    """List the examples with the highest mean drift, each with the passage around its most moved token."""
    tokens = subject.tokens.assign(drift=drift).iloc[rows]
    by_example, texts = tokens.groupby("sentence")["drift"], subject.columns.texts
    means: pd.Series = by_example.mean().sort_values(ascending=False, kind="stable")
    furthest = tokens.loc[by_example.idxmax()].set_index("sentence")
    modality, listed = subject.modality, []
    for example, mean in means[~texts[means.index].duplicated().to_numpy()][:LISTED_EXAMPLES].items():
        text, token = texts[example], furthest.loc[example]
        shown = passage(text, token.start, token.end) if modality.is_written else [f"{text}, ", token.token, ""]
        listed.append({"sentence": example, "drift": mean, "text": text, "passage": shown})
    nouns = {"example": str(modality.example), "examples": modality.example.plural, "token": str(modality.token)}
    return {"layer": layer, "typical": float(means.median()), "sentences": listed, "nouns": nouns}


def _definition(subject: Subject) -> str:
    """Return the caption sentence that defines the relative drift."""
    return (
        f"The distance between {subject.modality.token.with_article}'s state and its state in the reference, divided "
        "by the norm of the latter."
    )


def _chart(subject: Subject, has_special: bool, sample: str) -> Chart:
    """Return the chart of drift by layer."""
    token = subject.modality.token
    panels = [
        Panel("relative_drift", "Distance moved", _AXIS),
        Panel("cosine_drift", "Change of direction", "1 − cosine"),
    ]
    if has_special:
        panels.append(Panel("relative_drift", "Distance moved by special tokens", _AXIS, "special tokens"))
    return Chart(
        name="drift",
        kind="curves",
        title="How far the states have moved",
        panels=tuple(replace(panel, chance_aside=True) for panel in panels),
        caption=f"{_definition(subject)} The change of direction is 1 minus their cosine. Chance pairs each state with "
        f"another {token}'s. {bands(subject.modality)}",
        reading="0 means identical states, as in the layers below the lowest trained block. A layer inherits the drift "
        f"of those below it. A shift that all {token.plural} share counts here, but not in the similarity study. "
        "Models that were not trained from the same weights are at chance, however similarly they behave.",
        sample=sample,
    )


ABOUT = About(
    Question.MODELS,
    {
        ".*": "We measured how far each state moved from that of the reference model, relative to its norm.",
    },
    (
        Headline(
            "relative_drift", "layers", "The states moved furthest from the reference at {highest}", "relative drift", 5
        ),
    ),
)
STUDY = Study(
    name="drift",
    compute=compute,
    reads=reads,
    version=2,
    order=240,
    every_site=True,
    needs={*TOKEN_LAYERS, Need.REFERENCE},
    options=(*TOKEN_OPTIONS, *GROUP_OPTIONS, "reference"),
    cost=Cost.LOW,
    about=ABOUT,
)
