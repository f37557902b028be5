"""How much does one token shape the others' states in each layer? (Voita et al. 2019)"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError
from repana.measures.jackknife import GROUPS
from repana.results.charts import Chart, Panel
from repana.store.thinning import Reading
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common import cca as views
from repana.studies.common.groups import groupings
from repana.studies.subject import Subject

MOST_ROWS = 2560
"""Of other tokens, for each group. It caps the work whatever the corpus's size."""
_FEWEST_HIDDEN = 5 * GROUPS
_CAPTION = (
    "One token of a sentence is hidden from the others' attention in one block alone. This is the PWCCA distance "
    "between the other tokens' states with and without that, weighted by the usual ones."
)


def run(subject: Subject) -> Findings:
    layers = [layer for layer in subject.layers if layer]
    if not layers:
        raise Skip("Layer 0 comes before any attention. Add a higher one to --layers.")
    found = Findings()
    sample = _measure(subject, layers, {"all": subject.ordinary}, "influence", {}, found)
    chart = Chart(
        name="influence",
        kind="curves",
        title="How much a token influences the others",
        panels=(Panel("influence", "Influence of any token", "PWCCA distance", log=True),),
        caption=f"{_CAPTION} Chance is the same with one side's tokens shuffled. {BANDS}",
        reading="Peaks are the blocks that lean most on single tokens of the context. Values are small, since one "
        "token is a small part of a sentence; 0 would be no influence, and chance would be states that keep nothing.",
        sample=sample,
    )
    found.charts.append(chart)
    reading = (
        "A higher line is a group that the rest of the sentence attends to with more effect. In a causal model only "
        "later tokens can be affected, so groups that close a sentence score low."
    )
    for grouping in groupings(subject, _FEWEST_HIDDEN, found):
        try:
            sample = _measure(subject, layers, grouping.rows, f"influence by {grouping.title}", grouping.columns, found)
        except Skip as reason:
            found.omissions.append(f"groups by {grouping.title}. {reason}")
        else:
            found.charts.append(
                grouping.chart(
                    "influence", Panel("influence", "Influence", "PWCCA distance", log=True), _CAPTION, reading, sample
                )
            )
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    yield Reading(subject.layers, subject.axes_rows)


def _measure(
    subject: Subject,
    layers: list[int],
    groups: dict[str, np.ndarray],
    work: str,
    columns: dict[str, Any],
    found: Findings,
) -> str:
    """Adds the rows of the groups that can be filled, all at one sample size, and describes the sample."""
    width = subject.stack.width
    hidden = {group: _candidates(subject, rows) for group, rows in groups.items()}
    hidden = {
        group: one for group, one in hidden.items() if one.sum() >= views.fewest_rows(width) and len(one) >= 2 * GROUPS
    }
    if len(hidden) < min(2, len(groups)):
        raise Skip(f"PWCCA needs {views.fewest_rows(width):,} other tokens around the hidden ones. {MORE_TEXT}")
    if left_out := [group for group in groups if group not in hidden]:
        found.omissions.append(f"{', '.join(left_out)}, around which there are too few tokens. {MORE_TEXT}")
    size = min(MOST_ROWS, *(int(one.sum()) for one in hidden.values()))
    components = views.components_for(size, width)
    for group in subject.track(list(hidden), work):
        enough = max(_FEWEST_HIDDEN, int(np.searchsorted(hidden[group].cumsum(), size)) + 1)
        chosen = hidden[group].index[:enough].to_numpy()
        found.rows += _rows(subject, layers, chosen, size, components, group=group, hidden=len(chosen), **columns)
    which = "later" if _later_only(subject) else "other"
    first = (
        " The first token, where attention rests when idle, is never the hidden one." if subject.stack.causal else ""
    )
    each = " in each" * (len(groups) > 1)
    return f"{size:,} {which} tokens{each}{views.projection_note(components)}.{first}{subject.scaling_note}"


def _candidates(subject: Subject, rows: np.ndarray) -> pd.Series:
    """One random row of each sentence, with the number of others there. Every group takes sentences in one order."""
    tokens = subject.tokens.iloc[subject.ordinary]
    by_sentence = tokens.groupby("sentence")["position"]
    others = by_sentence.cumcount(ascending=False) if _later_only(subject) else by_sentence.transform("size") - 1
    picks = tokens.assign(others=others).loc[subject.draw(rows, len(rows), "hidden tokens")]
    picks = picks[(picks["others"] > 0) & ((picks["position"] > 0) | (not subject.stack.causal))]
    picks = picks.drop_duplicates("sentence")
    turn = subject.rng("influence sentences").permutation(len(subject.store.sentences))
    return picks["others"].iloc[np.argsort(turn[picks["sentence"]])]


def _rows(
    subject: Subject, layers: list[int], hidden: np.ndarray, size: int, components: int | None, /, **columns: Any
) -> Iterator[dict[str, Any]]:
    assert subject.replay is not None
    try:
        rows, states = subject.replay.with_hidden(hidden, layers)
    except RepanaError as error:
        raise Skip(str(error)) from None
    sentence = subject.tokens["sentence"].to_numpy()
    hidden_there = pd.Series(hidden, sentence[hidden])[sentence[rows]].to_numpy()
    others = (rows > hidden_there if _later_only(subject) else rows != hidden_there) & np.isin(rows, subject.ordinary)
    places = subject.draw(np.flatnonzero(others), size, "other tokens")
    for layer, pair in states.items():
        x, y = (views.project(subject, layer, subject.scaled(layer, side[places]), components) for side in pair)
        yield from views.distance_row(subject, layer, "influence", x, y, rows[places], **columns)


def _later_only(subject: Subject) -> bool:
    return subject.settings.later_only and subject.stack.causal
