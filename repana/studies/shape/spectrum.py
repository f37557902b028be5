"""The `spectrum` study: the singular values of the output states, with all models in one plot."""

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
from repana.studies.common import shape
from repana.studies.common.state_samples import (
    SAMPLE_TITLES,
    StateSample,
    describe_samples,
    samples_request,
    state_samples,
)
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Pooling
from repana.studies.rows import Row
from repana.studies.subject import Subject

_TITLES_AND_AXES = {
    "singular_value": ("", "Singular value"),
    "centred_singular_value": (", centred", "Singular value"),
    "relative_singular_value": (", relative", "Ratio to the largest"),
}


def compute(subject: Subject) -> Findings:
    """Measure the spectrum of the token states and summary states in the highest chosen layer."""
    samples = state_samples(subject, subject.options.pool)
    chart = Chart(
        name="spectrum",
        kind="overlay",
        title="The singular values at the output",
        panels=tuple(
            Panel(measure, SAMPLE_TITLES[sample.name] + suffix, axis, sample.name, log=True, across="Rank of the value")
            for sample in reversed(samples)
            for measure, (suffix, axis) in _TITLES_AND_AXES.items()
        ),
        caption=f"Up to {shape.SPECTRUM_LENGTH} singular values of the states. The smallest is left out, because a "
        f"layer norm removes one direction. {shape.noise_chance(subject.modality, ', total norm')} "
        f"{bands(subject.modality)}",
        reading="A higher tail means that more directions are in use. Raw values also grow with the norm of the "
        "states; the ratio to the largest value does not.",
        sample=describe_samples(subject, samples),
    )
    rows = [row | sample.pooling_column for sample in samples for row in _spectrum_rows(subject, sample)]
    return Findings(rows, [chart])


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield samples_request(subject, subject.sites[-1:])


def _spectrum_rows(subject: Subject, sample: StateSample) -> Iterator[Row]:
    """Yield a row for each raw, centred and relative singular value of a sample."""
    layer = subject.sites[-1]
    states = sample.read(layer)
    drawn = shape.noise_like(sample, states).draw(subject.rng("geometry noise"))
    noises = [_singular_values(side, np.zeros(len(states)))[0] for side in (drawn, drawn - drawn.mean(0))]
    raw, centred = _singular_values(states, sample.groups), _singular_values(states - states.mean(0), sample.groups)
    with np.errstate(invalid="ignore"):
        relative = np.nan_to_num(raw / raw[:, :1])
    # The noise is rescaled to the same total norm as the states.
    chances = [
        noise * np.linalg.norm(spectra[0]) / np.linalg.norm(noise)
        for spectra, noise in zip((raw, centred), noises, strict=True)
    ]
    chances.append(noises[0] / noises[0][0])
    count = min(shape.SPECTRUM_LENGTH, min(states.shape) - 1)
    for measure, spectra, chance in zip(_TITLES_AND_AXES, (raw, centred, relative), chances, strict=True):
        for index, replicates in enumerate(spectra.T[:count]):
            yield subject.row(layer, measure, replicates, chance[index], len(states), sample.name, index=index + 1)


def _singular_values(states: Tensor, groups: np.ndarray) -> np.ndarray:
    """Return (replicates, width) singular values of the states."""
    return shape.spectrum_replicates(states, groups) * math.sqrt(len(states))


ABOUT = About(
    Question.SHAPE,
    {
        ".*": "We computed the singular values of the output states.",
    },
    (),
)
STUDY = Study(
    name="spectrum",
    compute=compute,
    reads=reads,
    version=3,
    order=50,
    every_site=True,
    needs=(),
    pooling=Pooling.PARTIAL,
    options=(*TOKEN_OPTIONS, "pool"),
    cost=Cost.LOW,
    default=False,
    suites=("norms_pictures",),
    about=ABOUT,
)
