"""The `change` study: how much each block changes the states, and which layers are similar (Voita et al. 2019)."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, pairwise

import numpy as np
import torch

from repana._utils.errors import option
from repana.measures.comparison import SIMILARITIES, Pair, Prepared
from repana.measures.similarity import ROWS_PER_DIMENSION
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import cca
from repana.studies.common.groups import groupings
from repana.studies.options import GROUP_OPTIONS, TOKEN_OPTIONS
from repana.studies.phrases import bands, swapped_chance
from repana.studies.requirements import Preview
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tokens.change_by_group import CAPTION, add_groups, group_samples

_MATRIX_MEASURES = {name: one for name, one in SIMILARITIES.items() if one.within_model}


def check(preview: Preview) -> None:
    """Skip the study unless two numbered layers were chosen."""
    if preview.has_too_few_layers(2):
        raise Skip(f"Change is measured between two layers. Add one to {option('layers')}.")


def compute(subject: Subject) -> Findings:
    """Measure the change between consecutive layers, overall and by group, and the similarity of all pairs."""
    width, findings, rows = subject.stack.width, Findings(), sample_rows(subject)
    _add_consecutive_layers(subject, rows, findings)
    # In layer 0 a group of few types spans few directions, which any higher layer would appear to preserve.
    contextual = [layer for layer in subject.layers if layer]
    if len(contextual) < 2:
        findings.omissions.append(f"groups, which need two layers above layer 0. Add some to {option('layers')}.")
    else:
        add_groups(subject, list(groupings(subject, cca.min_rows(width), findings)), contextual, rows, findings)
    _add_matrices(subject, rows[: cca.matrix_rows(subject, width)], findings)
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.layers, sample_rows(subject))
    yield StateRequest(subject.layers, subject.states.axes_rows)
    for grouping in groupings(subject, cca.min_rows(subject.stack.width), Findings()):
        yield from (StateRequest(subject.layers, rows) for rows in group_samples(subject, grouping).values())


def sample_rows(subject: Subject) -> np.ndarray:
    """Return the row numbers of a token sample, large enough for PWCCA on all dimensions if the corpus allows."""
    most = max(subject.budget.cca_tokens, min(ROWS_PER_DIMENSION * subject.stack.width, subject.budget.cca_wide_tokens))
    return subject.draw(subject.ordinary, most, "change")


def _add_consecutive_layers(subject: Subject, rows: np.ndarray, findings: Findings) -> None:
    """Add the rows and the chart for the distance between each layer and the one below it."""
    components = cca.components_for(len(rows), subject.stack.width)
    pairing = subject.sampler.pairing(rows)
    previous: dict[int, cca.Side] = {}  # the upper layer of one step is the lower layer of the next

    def measure_step(step: tuple[int, int]) -> Iterator[Row]:
        lower, upper = step
        below = previous.get(lower) or cca.Side.of_layer(subject, lower, rows, components)
        previous.clear()
        previous[upper] = cca.Side.of_layer(subject, upper, rows, components)
        both_ways = below.distances(previous[upper]), below.chance_distances(previous[upper], pairing)
        for measure, distances, chance in zip(("pwcca_distance", "pwcca_distance_reversed"), *both_ways, strict=True):
            yield subject.row(upper, measure, distances, chance, len(rows), bounds=(0, 1), other_layer=lower)

    findings.rows += subject.work.collect_rows(list(pairwise(subject.layers)), "change", measure_step)
    chart = Chart(
        name="change",
        kind="curves",
        title="How much each block changes the states",
        panels=(Panel("pwcca_distance", "Change from the layer below", "PWCCA distance", log=True),),
        caption=f"{CAPTION} {swapped_chance(subject.modality)} {bands(subject.modality)}",
        reading="0 means that the new states are a linear map of the old ones, so rotation and scale do not count as "
        "change. Peaks mark the blocks that change the states most. The level depends on the width and the number of "
        f"{subject.modality.token.plural}, so compare it only where those agree. The axis is logarithmic unless a "
        "distance is 0. A low value does not mean that a block is unimportant: the ablation study measures that.",
        sample=f"{subject.modality.token.count(len(rows))}{cca.components_note(components)}.{subject.states.scaling_note}",
    )
    findings.charts.append(chart)


def _add_matrices(subject: Subject, rows: np.ndarray, findings: Findings) -> None:
    """Add the rows and the chart for the PWCCA and CKA of every pair of layers."""
    components, n = cca.components_for(len(rows), subject.stack.width), len(rows)
    layers = subject.spaced_layers(subject.budget.matrix_layers)
    prepared = {
        layer: Prepared.of(cca.read_projected(subject, layer, rows, components), subject.states.precision)
        for layer in layers
    }
    shuffle = torch.from_numpy(subject.sampler.pairing(rows))
    for a, b in subject.work.track(list(combinations_with_replacement(layers, 2)), "change, all pairs"):
        pair, shuffled = Pair(prepared[a], prepared[b]), Pair(prepared[a], prepared[b], shuffle)
        scores = {
            name: (measure.both_ways(pair), measure.both_ways(shuffled)) for name, measure in _MATRIX_MEASURES.items()
        }
        for side, (layer, other) in enumerate(dict.fromkeys([(a, b), (b, a)])):
            for name, (values, chances) in scores.items():
                findings.rows.append(subject.row(layer, name, [values[side]], chances[side], n, other_layer=other))
    chart = Chart(
        name="change_matrix",
        kind="matrix",
        title="Which layers are similar",
        panels=tuple(Panel(name, measure.title, "Similarity") for name, measure in _MATRIX_MEASURES.items()),
        caption="Similarity of each pair of layers, without intervals. PWCCA is weighted by the row's layer. "
        "The table gives each cell's chance level.",
        reading="Bright squares along the diagonal are runs of layers with similar representations. PWCCA counts every "
        "direction. CKA follows the directions with the most variance, so a few very large dimensions can make it 1 or "
        "0 by themselves. Where the two disagree, see the geometry study.",
        sample=f"{subject.modality.token.count(n)}{cca.components_note(components)}.{subject.states.scaling_note}",
    )
    findings.charts.append(chart)


ABOUT = About(
    Question.BLOCKS,
    {
        "pwcca_distance": "We measured the change between consecutive layers as one minus PWCCA [@morcos2018; "
        "@voita2019].",
        "pwcca_distance_excess": "For groups of tokens, we subtracted the distance under a null in which one "
        "linear map acts on all groups.",
        "cka": "We also compared pairs of layers, evenly spaced in deep models, by linear CKA [@kornblith2019].",
    },
    (
        Headline(
            "pwcca_distance",
            "layers",
            "The states change most on the way to {highest}",
            "change from the layer below (PWCCA)",
            80,
        ),
    ),
)
STUDY = Study(
    name="change",
    compute=compute,
    version=2,
    order=90,
    every_site=True,
    options=(*TOKEN_OPTIONS, *GROUP_OPTIONS),
    parameters={"measures": list(_MATRIX_MEASURES)},  # a new measure makes saved tables stale
    reads=reads,
    check=check,
    about=ABOUT,
)
