"""The `updates` study: how far each block moves the residual stream."""

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from repana._utils.errors import option
from repana.measures.displacement import cosine_distances, relative_distances, with_chance
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Preview
from repana.studies.rows import Row
from repana.studies.subject import Subject


def check(preview: Preview) -> None:
    """Skip the study unless the input and the output of some block were chosen."""
    layers = preview.layers
    if layers is not None and not any(isinstance(layer, int) and layer - 1 in layers for layer in layers):
        raise Skip(f"It needs the input and the output of a block. Choose adjacent {option('layers')}, such as 3-4.")


def compute(subject: Subject) -> Findings:
    """Measure the mean distance between a token's state before and after each block."""
    rows, blocks = _sample_rows(subject), subject.options.span
    angle_title = "Angular distance" if blocks == 1 else f"Angular distance across {blocks} blocks"
    measures = {
        "block_influence": (cosine_distances, 1, "Change of direction", "1 − cosine"),
        "relative_norm": (relative_distances, 1, "Size of the update", "Norm of the update / norm of the input"),
        "angular_distance": (_angular_distances, blocks, angle_title, "Angle / π"),
    }

    def measure_block(layer: int) -> Iterator[Row]:
        after = subject.states(layer, rows)
        for measure, (distance, span, _, _) in measures.items():
            if layer - span in subject.layers:
                values, chance = with_chance(distance, subject.states(layer - span, rows), after).double().numpy()
                yield subject.mean_row(layer, measure, rows, values, chance.mean(), other_layer=layer - span)

    result_rows = subject.work.collect_rows(subject.layers, "updates", measure_block)
    measured, token = {row["measure"] for row in result_rows}, subject.modality.token
    chart = Chart(
        name="updates",
        kind="curves",
        title="How far each block moves the residual stream",
        panels=tuple(
            Panel(name, title, axis, chance_aside=True)
            for name, (_, _, title, axis) in measures.items()
            if name in measured
        ),
        caption=f"Mean distances between {token.with_article}'s state before and after a block. Chance pairs the input "
        f"with the outputs of other {token.plural}. {bands(subject.modality)}",
        reading="A block that hardly moves the stream is a candidate for pruning. Unlike the change study, this counts "
        "rotation and scale. A small update can still matter for the predictions, so measure the loss before pruning.",
        sample=f"{token.count(len(rows))}.{subject.states.scaling_note}",
    )
    findings = Findings(result_rows, [chart])
    if "angular_distance" not in measured:
        findings.omissions.append(f"the angular distance, as no two layers are {blocks} apart. Lower {option('span')}.")
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.layers, _sample_rows(subject))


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


def _angular_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the angle between each pair of rows, divided by pi. The half-angle form keeps small angles precise."""
    return (cosine_distances(a, b) / 2).clamp(max=1).sqrt().asin() * (2 / math.pi)


STUDY = Study(
    name="updates",
    compute=compute,
    version=1,
    order=95,
    options=(*TOKEN_OPTIONS, "span"),
    reads=reads,
    check=check,
    cost=Cost.LOW,
    references=("Men et al. 2024", "Gromov et al. 2024"),
)
