"""How much does each block change the states, and which layers are alike? (Voita et al. 2019)"""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.measures.similarity import ROWS_PER_DIMENSION, cka_of, pwcca_both_ways
from repana.report.charts import Chart, Panel
from repana.studies.study import BANDS, Findings, Skip
from repana.studies.subject import Subject
from repana.studies.views import (
    LayerView,
    components_for,
    cross_moments,
    projection_note,
    shuffled_covariance,
    split_by_group,
)

MOST_ROWS = 100_000
MOST_MATRIX_LAYERS = 17
_MATRIX_ROWS = 10_000


def run(subject: Subject) -> Findings:
    if len(subject.layers) < 2:
        raise Skip("Change is measured between two layers. Add one to --layers.")
    rows = subject.draw(subject.ordinary, max(MOST_ROWS, ROWS_PER_DIMENSION * subject.stack.width), "change")
    components = components_for(len(rows), subject.stack.width)
    views = [LayerView.of(subject, layer, components) for layer in subject.layers]
    how = f"{projection_note(components)}.{subject.scaling_note}"

    fewer = rows[: max(_MATRIX_ROWS, ROWS_PER_DIMENSION * subject.stack.width)]
    spaced = np.unique(np.linspace(0, len(views) - 1, MOST_MATRIX_LAYERS).round().astype(int))
    return Findings(
        rows=[*_steps(subject, views, rows), *_matrices(subject, [views[index] for index in spaced], fewer)],
        charts=[_step_chart(f"{len(rows):,} tokens{how}"), _matrix_chart(f"{len(fewer):,} tokens{how}")],
    )


def _steps(subject: Subject, views: list[LayerView], rows: np.ndarray) -> Iterator[dict[str, Any]]:
    groups = split_by_group(subject, rows)
    above = views[0].replicates(groups)
    for lower, upper in subject.track(list(pairwise(views)), "change"):
        below, above = above, upper.replicates(groups)
        crosses = jackknife.over_sums([cross_moments(lower, upper, group) for group in groups])
        both = [pwcca_both_ways(x, y, cross.covariance) for x, y, cross in zip(below, above, crosses, strict=True)]
        chance = pwcca_both_ways(
            below[0], above[0], shuffled_covariance(lower, upper, rows, (below[0].mean, above[0].mean))
        )
        distances = 1 - np.array(both)
        for side, measure in enumerate(("pwcca_distance", "pwcca_distance_reversed")):
            yield subject.row(
                upper.layer,
                measure,
                distances[:, side],
                1 - chance[side],
                len(rows),
                bounds=(0, 1),
                other_layer=lower.layer,
            )


def _matrices(subject: Subject, views: list[LayerView], rows: np.ndarray) -> Iterator[dict[str, Any]]:
    whitened = {view.layer: view.whiten(view.moments(rows)) for view in views}
    pairs = [*combinations(views, 2), *zip(views, views, strict=True)]
    for a, b in subject.track(pairs, "change, all pairs"):
        x, y = whitened[a.layer], whitened[b.layer]
        crosses = [x.covariance if a is b else cross_moments(a, b, rows).covariance]
        crosses.append(shuffled_covariance(a, b, rows, (x.mean, y.mean)))
        pwcca, pwcca_chance = (pwcca_both_ways(x, y, cross) for cross in crosses)
        cka, cka_chance = (cka_of(x.covariance, y.covariance, cross) for cross in crosses)
        for side, (layer, other) in enumerate(dict.fromkeys([(a.layer, b.layer), (b.layer, a.layer)])):
            yield subject.row(layer, "pwcca", [pwcca[side]], pwcca_chance[side], len(rows), other_layer=other)
            yield subject.row(layer, "cka", [cka], cka_chance, len(rows), other_layer=other)


def _step_chart(sample: str) -> Chart:
    return Chart(
        name="change",
        kind="curves",
        title="How much each block changes the states",
        panels=(Panel("pwcca_distance", "Change from the layer below", "PWCCA distance", log=True),),
        caption="PWCCA distance between each layer and the analysed layer below it, weighted by the lower one. Chance "
        f"is the same with the tokens of one layer shuffled. {BANDS}",
        reading="0 means that the new states are a linear map of the old ones, so rotation and scale do not count as "
        "change. Peaks mark the blocks that do most. The level depends on the width and the number of tokens: compare "
        "it only where those agree. The axis is logarithmic unless a distance is 0.",
        sample=sample,
    )


def _matrix_chart(sample: str) -> Chart:
    return Chart(
        name="change_matrix",
        kind="matrix",
        title="Which layers are alike",
        panels=(Panel("pwcca", "PWCCA", "Similarity"), Panel("cka", "Linear CKA", "Similarity")),
        caption="Similarity of each pair of layers, with no intervals. PWCCA is weighted by the row's layer. The table "
        "gives each cell's chance level.",
        reading="Bright squares along the diagonal are runs of layers that hold much the same. PWCCA counts every "
        "direction. CKA follows the directions with most variance, so a few huge dimensions can make it 1 or 0 by "
        "themselves; where the two disagree, see the geometry study.",
        sample=sample,
    )
