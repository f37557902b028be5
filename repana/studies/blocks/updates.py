"""The `updates` study: how far each block, attention and MLP moves the residual stream."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import option
from repana.measures.arrays import directions
from repana.measures.displacement import cosine_distances, relative_distances, with_chance
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.results.numbers import estimate
from repana.store.sites import BLOCK, Site
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.listings import Listing, listing
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Preview
from repana.studies.rows import Row
from repana.studies.subject import Subject

_SUBLAYERS = ("attention", "mlp")
_VALUES_AT_ONCE = 1 << 24
_MEASURES = ("block_influence", "relative_norm", "angular_distance")


def check(preview: Preview) -> None:
    """Skip the study unless the input and the output of some block were chosen."""
    layers = preview.layers
    if layers is not None and not any(isinstance(layer, int) and layer - 1 in layers for layer in layers):
        raise Skip(f"It needs the input and the output of a block. Choose adjacent {option('layers')}, such as 3-4.")


def compute(subject: Subject) -> Findings:
    """Measure the mean distance between a token's state before and after each block and sublayer."""
    rows, kinds = _sample_rows(subject), {layer: _sublayers(subject, layer) for layer in subject.layers}
    result_rows = subject.work.collect_rows(
        subject.layers, "updates", lambda layer: _layer_rows(subject, layer, kinds[layer], rows)
    )
    findings = Findings(result_rows)
    for kind in dict.fromkeys([BLOCK, *(row["site"] for row in result_rows)]):
        measured = {row["measure"] for row in result_rows if row["site"] == kind}
        findings.charts.append(replace(_chart(subject, measured, len(rows)), site=kind))
    if not any(row["measure"] == "angular_distance" for row in result_rows):
        findings.omissions.append(
            f"the angular distance, as no two layers are {subject.options.span} apart. Lower {option('span')}."
        )
    spans = list(_least_changing_spans(subject, rows))
    findings.rows += spans
    findings.examples = {"listings": [_listing(spans)]}
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    inside = [Site(layer, kind) for layer in subject.layers for kind in _sublayers(subject, layer)]
    yield StateRequest([*subject.layers, *inside], _sample_rows(subject))


def block_influences(subject: Subject) -> dict[int, float]:
    """Return the block influence of each block whose input and output are both among the chosen layers."""
    rows = _sample_rows(subject)
    return {
        layer: float(cosine_distances(subject.states(layer - 1, rows), subject.states(layer, rows)).double().mean())
        for layer in subject.layers
        if layer - 1 in subject.layers
    }


def _sample_rows(subject: Subject) -> np.ndarray:
    """Sample the tokens to measure, and return their row numbers in random order."""
    return subject.draw(subject.ordinary, subject.budget.geometry_states, "updates")


def _sublayers(subject: Subject, layer: int) -> list[str]:
    """Return the chosen sites inside a block that are updates of the residual stream."""
    return [kind for kind in _SUBLAYERS if kind in subject.inner_kinds and layer in subject.layers_at(kind)]


def _layer_rows(subject: Subject, layer: int, sublayers: list[str], rows: np.ndarray) -> Iterator[Row]:
    """Yield the distances across one block, across the span that ends with it, and for each of its sublayers."""

    def distance_rows(measures: list[str], lower: int, before: Tensor, after: Tensor, kind: str) -> Iterator[Row]:
        if kind == BLOCK:
            values, chances = with_chance(_distances, before, after).double().numpy()
        else:  # Chance adds other tokens' updates.
            values, chances = with_chance(_after_adding, before, after - before).double().numpy()
        for measure, own, chance in zip(_MEASURES, values, chances, strict=True):
            if measure in measures:
                yield subject.mean_row(layer, measure, rows, own, chance.mean(), other_layer=lower, site=kind)

    span, after = subject.options.span, subject.states(layer, rows)
    across_one = [measure for measure in _MEASURES if span == 1 or measure != "angular_distance"]
    if layer - 1 in subject.layers:
        stream = subject.stack.rows(layer - 1, rows)
        before = subject.states.scale(layer - 1, stream)
        yield from distance_rows(across_one, layer - 1, before, after, BLOCK)
        for kind in sublayers:
            updated = subject.states.scale(layer - 1, stream + subject.stack.rows(layer, rows, site=kind))
            yield from distance_rows(across_one, layer - 1, before, updated, kind)
    if span > 1 and layer - span in subject.layers:
        yield from distance_rows(["angular_distance"], layer - span, subject.states(layer - span, rows), after, BLOCK)


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the (measures, rows) values of `_MEASURES` for each pair of rows."""
    cosine = cosine_distances(a, b)
    return torch.stack([cosine, relative_distances(a, b), _angles(cosine)])


def _after_adding(states: Tensor, updates: Tensor) -> Tensor:
    """Return the distances between states and the same states after an update."""
    return _distances(states, states + updates)


def _angles(cosine_distance: Tensor) -> Tensor:
    """Convert 1 - cosine to the angle divided by pi. The half-angle form keeps small angles precise."""
    return (cosine_distance / 2).clamp(max=1).sqrt().asin() * (2 / math.pi)


def _least_changing_spans(subject: Subject, rows: np.ndarray) -> Iterator[Row]:
    """Yield, for each number of blocks up to half the depth, the span of that many with the smallest mean angle."""
    layers, angles, chances = np.array(subject.layers), list[Tensor](), list[Tensor]()
    for chunk in np.array_split(rows, 1 + len(rows) * len(layers) * subject.stack.width // _VALUES_AT_ONCE):
        units = torch.stack([directions(subject.states(int(layer), chunk)) for layer in layers], dim=1).double()
        for results, others in ((angles, units), (chances, units.roll(1, 0))):
            results.append(((units @ others.mT).clamp(-1, 1).acos() / math.pi).float())
    by_token, chance = torch.cat(angles).numpy(), torch.cat(chances).mean(0).numpy()
    means = by_token.mean(0, dtype=float)
    for blocks in range(1, max(1, (subject.stack.num_layers - 1) // 2) + 1):
        starts, ends = np.nonzero(layers - layers[:, None] == blocks)
        if len(starts):
            best = means[starts, ends].argmin()
            start, end, level = starts[best], ends[best], chance[starts, ends].min()
            span: Row = {"other_layer": int(layers[start]), "index": blocks}
            yield subject.mean_row(
                int(layers[end]), "least_angular_distance", rows, by_token[:, start, end], level, **span
            )


def _listing(spans: list[Row]) -> Listing:
    """Return the table of the spans that change the stream least."""
    return listing(
        "The spans that change the stream least",
        "These are the candidates of Gromov et al. (2024) for pruning several adjacent blocks at once.",
        ["Length", "Blocks", "Angle / π"],
        (
            [str(row["index"]), " to ".join(map(str, sorted({row["other_layer"] + 1, row["layer"]}))), estimate(row)]
            for row in spans
        ),
    )


def _chart(subject: Subject, measured: set[str], count: int) -> Chart:
    """Return the chart of the measured distances."""
    span, token = subject.options.span, subject.modality.token
    panels = (
        Panel("block_influence", "Change of direction", "1 − cosine", log=True),
        Panel("relative_norm", "Size of the update", "Update norm / input norm", log=True),
        Panel("angular_distance", "Angular distance" + (f" across {span} blocks" if span > 1 else ""), "Angle / π"),
    )
    sublayers = " For an attention or an MLP, its output alone is added to the block's input."
    return Chart(
        name="updates",
        kind="curves",
        title="How far each block moves the residual stream",
        panels=tuple(replace(panel, chance_aside=True) for panel in panels if panel.measure in measured),
        caption=f"Mean distances between {token.with_article}'s state before and after a block."
        f"{sublayers if subject.inner_kinds else ''} Chance pairs the input with the outputs of other {token.plural}. "
        f"{bands(subject.modality)}",
        reading="A block that hardly moves the stream is a candidate for pruning. Unlike the change study, this counts "
        "rotation and scale. A small update can still matter for the predictions, which the ablation study measures.",
        sample=f"{token.count(count)}.{subject.states.scaling_note}",
    )


ABOUT = About(
    Question.BLOCKS,
    {
        ".*": "We compared each block's input and output by block influence [@men2024], angular distance "
        "[@gromov2024] and the relative norm of the update.",
    },
    (
        Headline(
            "block_influence",
            "blocks",
            "The residual stream turns most in {highest}, and least in {lowest}",
            "block influence (1 − cosine)",
            60,
        ),
    ),
)
STUDY = Study(
    name="updates",
    compute=compute,
    version=2,
    order=95,
    uses_sites=True,
    options=(*TOKEN_OPTIONS, "span"),
    reads=reads,
    check=check,
    cost=Cost.LOW,
    about=ABOUT,
)
