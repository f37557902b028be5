"""The `influence` study: how much one token affects the other tokens' states in each block (Voita et al. 2019)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError
from repana.measures.displacement import relative_distances, with_chance
from repana.measures.jackknife import GROUPS
from repana.measures.similarity import ConstantStates
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Findings, Skip, Study
from repana.studies.common import cca
from repana.studies.common.blocks import blocks_with_attention, require_a_block
from repana.studies.common.groups import groupings
from repana.studies.options import GROUP_OPTIONS, TOKEN_OPTIONS
from repana.studies.phrases import bands, more_data, swapped_chance
from repana.studies.requirements import TOKEN_LAYERS, Cost, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject

_MIN_HIDDEN_TOKENS = 5 * GROUPS
_LENGTH_BAND = 1.2  # lengths within this ratio count as equal
_MEASURED_PER_HIDDEN = 5  # how many other tokens are measured for each one that the user asks to hide


def compute(subject: Subject) -> Findings:
    """Measure the effect of hiding one token from attention, for any token and for each group of tokens."""
    findings = Findings()
    layers = blocks_with_attention(subject, findings)
    example, token = subject.modality.example, subject.modality.token
    caption = (
        f"One {token} of {example.with_article} is hidden from the attention of the other {token.plural}, in one block "
        "only. The value is the PWCCA distance between their original and altered states, weighted by the original "
        "ones."
    )
    sample = _measure_groups(subject, layers, {"all": subject.ordinary}, "influence", {}, findings)
    chart = Chart(
        name="influence",
        kind="curves",
        title=f"How much {token.with_article} influences the others",
        panels=(Panel("influence", f"Influence of any {token}", "PWCCA distance", log=True),),
        caption=f"{caption} {swapped_chance(subject.modality)} {bands(subject.modality)}",
        reading=f"Peaks are the blocks that rely most on single {token.plural} of the context. Values are small, "
        f"because one {token} is a small part of {example.with_article}. 0 means no influence, and the chance level "
        "means that the altered states are unrelated to the original ones.",
        sample=sample,
    )
    findings.charts.append(chart)
    panels = [
        Panel("influence", "Influence", "PWCCA distance", log=True),
        Panel("relative_shift", "Relative shift", "Relative shift of the others", log=True, chance_aside=True),
    ]
    caption += " The relative shift is the mean distance that they move, divided by their norm."
    reading = f"A higher line is a group that has more effect on the rest of the {example}."
    if subject.modality.has_token_types:
        reading += (
            f" The PWCCA distance also depends on how many {token} types a group has, and the relative shift does not."
        )
    if subject.stack.causal:
        reading += f" Only later {token.plural} can be affected, so groups that end {example.with_article} score low."
    for grouping in groupings(subject, _MIN_HIDDEN_TOKENS, findings):
        title = f"influence by {grouping.title}"
        try:
            sample = _measure_groups(subject, layers, grouping.rows, title, grouping.columns, findings)
        except Skip as reason:
            findings.omissions.append(f"groups by {grouping.title}. {reason}")
        else:
            findings.charts.append(grouping.chart(subject, "influence", panels, caption, reading, sample))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads. The others come from running the model again."""
    yield StateRequest(subject.layers, subject.states.axes_rows)


def _measure_groups(
    subject: Subject,
    layers: list[int],
    groups: dict[str, np.ndarray],
    progress_title: str,
    columns: dict[str, Any],
    findings: Findings,
) -> str:
    """Add rows for the groups that are large enough, all at one sample size, and return a description of the sample."""
    needed, token = cca.min_rows(subject.stack.width), subject.modality.token

    def is_enough(affected: pd.Series) -> bool:
        return affected.sum() >= needed and len(affected) >= MIN_DISTINCT_EXAMPLES

    candidates = {group: _tokens_to_hide(subject, rows) for group, rows in groups.items()}
    candidates = {group: affected for group, affected in candidates.items() if is_enough(affected)}
    if len(candidates) < min(2, len(groups)):
        raise Skip(f"PWCCA needs {needed:,} other {token.plural} around the hidden ones. {more_data()}")
    if left_out := [group for group in groups if group not in candidates]:
        findings.omissions.append(
            f"{', '.join(left_out)}, which have too few {token.plural} around them. {more_data()}"
        )
    matched = match_lengths(candidates)
    if are_matched := all(map(is_enough, matched.values())):
        candidates = matched
    else:
        findings.warnings.append(
            f"in {progress_title}, too few {subject.modality.example.plural} of the groups have similar lengths to "
            f"match them. One {token} has less influence in a longer {subject.modality.example}, which may explain a "
            "difference between the groups."
        )
    wanted = subject.options.hidden_tokens or 0
    if (fewest := min(map(len, candidates.values()))) < wanted:
        findings.warnings.append(
            f"in {progress_title}, only {token.count(fewest)} can be hidden, and not {wanted:,}. {more_data()}"
        )
    most = max(subject.budget.influence_tokens, _MEASURED_PER_HIDDEN * wanted)
    size = min(most, *(int(affected.sum()) for affected in candidates.values()))
    components = cca.components_for(size, subject.stack.width)
    for group in subject.work.track(list(candidates), progress_title):
        count = max(_MIN_HIDDEN_TOKENS, wanted, int(np.searchsorted(candidates[group].cumsum(), size)) + 1)
        hidden = candidates[group].index[:count].to_numpy()
        extra = {"group": group, "hidden": len(hidden), "comparable": are_matched, **columns}
        findings.rows += _influence_rows(subject, layers, hidden, size, components, extra)
    sample = f"{size:,} {'later' if _later_only(subject) else 'other'} {token.plural}"
    if len(groups) > 1:
        sample += " in each group"
        sample += f", from {subject.modality.example.plural} of matched lengths" if are_matched else ""
    sample += f"{cca.components_note(components)}."
    if subject.stack.causal:
        sample += " The first token, which is often an attention sink, is never hidden."
    return sample + subject.states.scaling_note


def _tokens_to_hide(subject: Subject, rows: np.ndarray) -> pd.Series:
    """Pick one of the rows in each example, and return how many tokens each can affect, indexed by row.

    All groups take the examples in the same random order.
    """
    tokens = subject.tokens.iloc[subject.ordinary]
    by_example = tokens.groupby("sentence")["position"]
    affected = by_example.cumcount(ascending=False) if _later_only(subject) else by_example.transform("size") - 1
    picks = tokens.assign(affected=affected).loc[subject.draw(rows, len(rows), "hidden tokens")]
    picks = picks[(picks["affected"] > 0) & ((picks["position"] > 0) | (not subject.stack.causal))]
    picks = picks.drop_duplicates("sentence")
    example_order = subject.rng("influence sentences").permutation(len(subject.store.sentences))
    return picks["affected"].iloc[np.argsort(example_order[picks["sentence"]])]


def match_lengths(candidates: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """Select and order each group's tokens so that the i-th of every group affects a similar number of others.

    One token is a smaller part of a longer example, so groups that occur in examples of different lengths would differ
    for that reason alone. The lengths follow those of the smallest group.
    """
    slots = {}
    for group, affected in candidates.items():
        band = (np.log(affected) // np.log(_LENGTH_BAND)).astype(int)
        slots[group] = pd.MultiIndex.from_arrays([band, band.groupby(band).cumcount()])
    shared = min(slots.values(), key=len)
    for group_slots in slots.values():
        shared = shared[shared.isin(group_slots)]
    return {group: affected.iloc[slots[group].get_indexer(shared)] for group, affected in candidates.items()}


def _influence_rows(
    subject: Subject, layers: list[int], hidden: np.ndarray, size: int, components: int | None, columns: dict[str, Any]
) -> Iterator[Row]:
    """Hide the given rows, and yield each layer's PWCCA distance and relative shift on `size` of the other tokens."""
    assert subject.replay is not None
    example, rows = subject.columns.example_of_row, subject.ordinary
    rows = rows[np.isin(example[rows], example[hidden])]
    hidden_row = pd.Series(hidden, example[hidden])[example[rows]].to_numpy()
    sample = subject.draw(rows[rows > hidden_row if _later_only(subject) else rows != hidden_row], size, "other tokens")
    try:
        states = subject.replay.with_hidden(hidden, sample, layers)
    except RepanaError as error:
        raise Skip(str(error)) from None
    for layer, pair in states.items():
        original, altered = (subject.states.scale(layer, side) for side in pair)
        try:
            first, second = (
                cca.Side.of(subject, sample, cca.project(subject, layer, side, components).__getitem__)
                for side in (original, altered)
            )
        except ConstantStates:
            continue
        yield cca.distance_row(subject, layer, "influence", first, second, sample, **columns)
        shifts, chance = with_chance(relative_distances, original, altered).double().numpy()
        yield subject.mean_row(layer, "relative_shift", sample, shifts, chance.mean(), **columns)


def _later_only(subject: Subject) -> bool:
    """Return whether only the tokens after the hidden one are measured."""
    return subject.options.later_only and subject.stack.causal


ABOUT = About(
    Question.ATTENTION,
    {
        ".*": "We measured a token's influence by hiding it from the others' attention in one block, and "
        "comparing their states by PWCCA [@voita2019; @morcos2018].",
    },
    (
        Headline(
            "influence",
            "blocks",
            "A single token influences the others most in {highest}",
            "influence of one token (PWCCA)",
            78,
        ),
    ),
)
STUDY = Study(
    name="influence",
    compute=compute,
    version=3,
    order=120,
    needs={*TOKEN_LAYERS, Need.LIVE_MODEL},
    options=(*TOKEN_OPTIONS, *GROUP_OPTIONS, "later_only", "hidden_tokens"),
    reads=reads,
    check=require_a_block,
    cost=Cost.HIGH,
    about=ABOUT,
)
