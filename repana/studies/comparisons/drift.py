"""How far has each token's state moved from the reference's? Unlike CKA and PWCCA, this sees rotation and scale."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana.measures.displacement import cosine_distances, relative_distances
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.common.groups import FEWEST_FOR_A_MEAN, groupings
from repana.studies.subject import Subject
from repana.studies.tokens.neighbour_examples import passage

MOVED_SENTENCES = 20
_PIECE_ROWS = 8192
_MEASURES = {"relative_drift": relative_distances, "cosine_drift": cosine_distances}
_AXIS = "Relative drift"
_CAPTION = "The distance of a token's state from its state in the reference, as a share of the length of that."


def run(subject: Subject) -> Findings:
    reference = subject.reference
    assert reference is not None
    if reason := subject.mismatch(reference):
        raise Skip(f"Drift needs models of one shape and tokenizer, and {reason}. See the similarity study.")
    sites = [layer for layer in subject.sites if layer in reference.sites]
    found, special = Findings(), np.flatnonzero(subject.tokens["special"])
    splits = list(groupings(subject, FEWEST_FOR_A_MEAN, found))
    parts: list[tuple[str, np.ndarray, dict[str, Any]]] = [("all", subject.ordinary, {})]
    parts += [("special tokens", special, {})] * bool(len(special))
    parts += [(group, rows, split.columns) for split in splits for group, rows in split.rows.items()]
    for layer in subject.track(sites, "drift"):
        distances = _distances(subject, reference, layer)
        for measure, (values, chance) in distances.items():
            for group, rows, columns in parts:
                row = subject.mean_row(layer, measure, rows, values[rows], chance[rows].mean(), group, **columns)
                found.rows.append(row | {"reference": reference.label})
    if not found.rows:
        raise Skip(f"It shares no layer with {reference.label}. Capture the same --layers of both.")
    if any(row["value"] for row in found.rows):
        found.examples = _moved(subject, sites[-1], distances["relative_drift"][0])
    else:
        found.warnings.append(f"no state differs from {reference.label}'s. Check that it is the checkpoint you meant.")
    sample = f"{len(subject.ordinary):,} tokens, against {reference.label}.{subject.scaling_note}"
    reading = "A higher line is a group whose states moved further."
    found.charts.append(_chart(bool(len(special)), sample))
    panel = Panel("relative_drift", "Drift", _AXIS, chance_aside=True)
    found.charts += [split.chart("drift", panel, _CAPTION, reading, sample) for split in splits]
    return found


def _distances(subject: Subject, reference: Subject, layer: Layer) -> dict[str, np.ndarray]:
    """For each measure, (2, tokens): each token's distance from its own state there, and from another token's."""
    found = {measure: np.zeros((2, len(subject.tokens))) for measure in _MEASURES}
    for kind in (subject.ordinary, np.flatnonzero(subject.tokens["special"])):
        shuffled = subject.draw(kind, len(kind), "pairing")
        for rows in np.array_split(shuffled, 1 + len(kind) // _PIECE_ROWS) if len(kind) else ():
            # One scaling for both, or standardising would hide a shift.
            before, after = (reference.scaled(layer, one.stack.rows(layer, rows)) for one in (reference, subject))
            for measure, distance in _MEASURES.items():
                found[measure][:, rows] = torch.stack([distance(before, after), distance(before, after.roll(1, 0))])
    return found


def _moved(subject: Subject, layer: Layer, drift: np.ndarray) -> dict[str, Any]:
    tokens = subject.tokens.assign(drift=drift).iloc[subject.ordinary]
    by_sentence, texts = tokens.groupby("sentence")["drift"], subject.texts
    means: pd.Series = by_sentence.mean().sort_values(ascending=False, kind="stable")
    furthest = tokens.loc[by_sentence.idxmax()].set_index("sentence")
    listed = []
    for sentence, mean in means[~texts[means.index].duplicated().to_numpy()][:MOVED_SENTENCES].items():
        text, token = texts[sentence], furthest.loc[sentence]
        listed.append(
            {"sentence": sentence, "drift": mean, "text": text, "passage": passage(text, token.start, token.end)}
        )
    return {"layer": layer, "typical": float(means.median()), "sentences": listed}


def _chart(has_special: bool, sample: str) -> Chart:
    panels = [Panel("relative_drift", "Distance moved", _AXIS), Panel("cosine_drift", "Turn", "1 − cosine")]
    panels += [Panel("relative_drift", "Special tokens", _AXIS, "special tokens")] * has_special
    return Chart(
        name="drift",
        kind="curves",
        title="How far the states have moved",
        panels=tuple(replace(panel, chance_aside=True) for panel in panels),
        caption=f"{_CAPTION} The turn is 1 less their cosine. Chance pairs each state with another token's. {BANDS}",
        reading="0 means the very same states, as below the lowest block that was trained. A layer inherits the drift "
        "of those below it. A shift that all tokens share counts here, and not in the similarity study. Models that "
        "do not come from the same weights are at chance, however alike they work.",
        sample=sample,
    )
