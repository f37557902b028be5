"""How much does each block change the states, and which layers are alike? (Voita et al. 2019)"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, pairwise

import numpy as np
import torch

from repana.measures.comparison import Pair, Prepared
from repana.measures.similarity import ROWS_PER_DIMENSION
from repana.results.charts import Chart, Panel
from repana.store.thinning import Reading
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.common import cca as views
from repana.studies.common.groups import Grouping, groupings
from repana.studies.subject import Row, Subject

MOST_ROWS = 100_000
MOST_GROUP_ROWS = 4000
_CAPTION = "PWCCA distance between each layer and the analysed layer below it, weighted by the lower one."


def run(subject: Subject) -> Findings:
    if len(subject.layers) < 2:
        raise Skip("Change is measured between two layers. Add one to --layers.")
    width, found = subject.stack.width, Findings()
    rows = _sample(subject)
    _steps(subject, rows, found)
    # In layer 0 a group of few types spans few directions, which any layer above would seem to keep.
    contextual = [layer for layer in subject.layers if layer]
    if len(contextual) < 2:
        found.omissions.append("groups, which need two layers above layer 0. Add some to --layers.")
    else:
        for grouping in groupings(subject, views.fewest_rows(width), found):
            _by_group(subject, grouping, contextual, found)
    _matrices(subject, rows[: views.matrix_rows(width)], found)
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    splits = groupings(subject, views.fewest_rows(subject.stack.width), Findings())
    grouped = (rows for split in splits for rows in split.even(subject, MOST_GROUP_ROWS, "change by group").values())
    return (Reading(subject.layers, rows) for rows in (_sample(subject), subject.axes_rows, *grouped))


def _sample(subject: Subject) -> np.ndarray:
    return subject.draw(subject.ordinary, max(MOST_ROWS, ROWS_PER_DIMENSION * subject.stack.width), "change")


def _steps(subject: Subject, rows: np.ndarray, found: Findings) -> None:
    components = views.components_for(len(rows), subject.stack.width)
    groups = views.split_by_group(subject.groups[rows], rows)

    last: dict[int, views.Side] = {}  # one step's upper layer is the next one's lower

    def side(layer: int) -> views.Side:
        with views.varying(layer):
            return views.Side.of(views.reader(subject, layer, components), groups, subject.precision)

    def of_step(step: tuple[int, int]) -> Iterator[Row]:
        lower, upper = step
        below = last.get(lower) or side(lower)
        last.clear()
        last[upper] = side(upper)
        both_ways = below.distances(last[upper], subject.rng("pairing"))
        for measure, distances, chance in zip(("pwcca_distance", "pwcca_distance_reversed"), *both_ways, strict=True):
            yield subject.row(upper, measure, distances, chance, len(rows), bounds=(0, 1), other_layer=lower)

    found.rows += subject.rows_of_each(list(pairwise(subject.layers)), "change", of_step)
    chart = Chart(
        name="change",
        kind="curves",
        title="How much each block changes the states",
        panels=(Panel("pwcca_distance", "Change from the layer below", "PWCCA distance", log=True),),
        caption=f"{_CAPTION} Chance is the same with one layer's tokens shuffled. {BANDS}",
        reading="0 means that the new states are a linear map of the old ones, so rotation and scale do not count as "
        "change. Peaks mark the blocks that do most. The level depends on the width and the number of tokens: compare "
        "it only where those agree. The axis is logarithmic unless a distance is 0.",
        sample=f"{len(rows):,} tokens{views.projection_note(components)}.{subject.scaling_note}",
    )
    found.charts.append(chart)


def _by_group(subject: Subject, grouping: Grouping, layers: list[int], found: Findings) -> None:
    size, drawn = grouping.size(MOST_GROUP_ROWS), grouping.even(subject, MOST_GROUP_ROWS, "change by group")
    components = views.components_for(size, subject.stack.width)

    def of_group(group: str) -> Iterator[Row]:
        rows = drawn[group]
        states = ((layer, views.reader(subject, layer, components)(rows)) for layer in layers)
        for (lower, x), (upper, y) in pairwise(states):
            yield from views.distance_row(
                subject, upper, "pwcca_distance", x, y, rows, group=group, other_layer=lower, **grouping.columns
            )

    if made := subject.rows_of_each(list(grouping.rows), f"change by {grouping.title}", of_group):
        reading = (
            "A higher line is a group whose states the blocks rework more. All groups of a model have the same number "
            "of tokens and share their components, so they can be compared with each other, though not with the "
            "figure for all tokens."
        )
        sample = f"{size:,} tokens in each{views.projection_note(components)}.{subject.scaling_note}"
        found.rows += made
        found.charts.append(
            grouping.chart(
                "change", Panel("pwcca_distance", "Change", "PWCCA distance", log=True), _CAPTION, reading, sample
            )
        )


def _matrices(subject: Subject, rows: np.ndarray, found: Findings) -> None:
    components = views.components_for(len(rows), subject.stack.width)
    layers = subject.spaced_layers(views.MOST_MATRIX_LAYERS)
    prepared = {
        layer: Prepared.of(views.reader(subject, layer, components)(rows), subject.precision) for layer in layers
    }
    order = torch.from_numpy(subject.rng("pairing").permutation(len(rows)))
    for a, b in subject.track(list(combinations_with_replacement(layers, 2)), "change, all pairs"):
        pair, chance = Pair(prepared[a], prepared[b]), Pair(prepared[a], prepared[b], order)
        for side, (layer, other) in enumerate(dict.fromkeys([(a, b), (b, a)])):
            found.rows.append(
                subject.row(layer, "pwcca", [pair.pwcca[side]], chance.pwcca[side], len(rows), other_layer=other)
            )
            found.rows.append(subject.row(layer, "cka", [pair.cka()], chance.cka(), len(rows), other_layer=other))
    chart = Chart(
        name="change_matrix",
        kind="matrix",
        title="Which layers are alike",
        panels=(Panel("pwcca", "PWCCA", "Similarity"), Panel("cka", "Linear CKA", "Similarity")),
        caption="Similarity of each pair of layers, with no intervals. PWCCA is weighted by the row's layer. "
        "The table gives each cell's chance level.",
        reading="Bright squares along the diagonal are runs of layers that hold much the same. PWCCA counts every "
        "direction. CKA follows the directions with most variance, so a few huge dimensions can make it 1 or 0 by "
        "themselves; where the two disagree, see the geometry study.",
        sample=f"{len(rows):,} tokens{views.projection_note(components)}.{subject.scaling_note}",
    )
    found.charts.append(chart)
