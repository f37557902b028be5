"""The `dimensions` study: the distribution of values in each dimension of the output (Chen et al. 2023)."""

from collections.abc import Iterator

import numpy as np

from repana.measures import jackknife
from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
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
from repana.studies.rows import UNBOUNDED, Row
from repana.studies.subject import Subject

DIMENSIONS = 50
BINS = 32


def compute(subject: Subject) -> Findings:
    """Describe the first dimensions of the summary states and token states in the highest chosen layer."""
    samples = state_samples(subject, subject.options.pool)[::-1]
    description = describe_samples(subject, samples)
    densities = Chart(
        name="dimensions",
        kind="ridges",
        title="The values of each dimension at the output",
        panels=tuple(Panel("mean", SAMPLE_TITLES[sample.name], "Value", sample.name) for sample in samples),
        caption=f"The density of each of the first {DIMENSIONS} dimensions between its 0.5th and 99.5th percentiles. "
        "All are drawn at the same height.",
        reading="A narrow ridge away from 0 is a dimension that hardly varies and holds an offset. Many of these make "
        "all states point in a similar direction. Wide ridges around 0 give uniform states.",
        sample=description,
    )
    moments = Chart(
        name="dimensions_moments",
        kind="overlay",
        title="The mean and the spread of each dimension",
        panels=tuple(
            Panel(measure, f"{SAMPLE_TITLES[sample.name]}, {measure}", axis, sample.name, across="Dimension")
            for sample in samples
            for measure, axis in (("mean", "Mean"), ("spread", "Standard deviation"))
        ),
        caption=f"The first {DIMENSIONS} dimensions. Chance is Gaussian noise of the same total norm. "
        f"{bands(subject.modality)}",
        reading="Means that are large relative to the standard deviations show an offset that all states share. The "
        "dimensions of two models correspond only if both were trained from the same weights.",
        sample=description,
    )
    rows = [row | sample.pooling_column for sample in samples for row in _dimension_rows(subject, sample)]
    return Findings(rows, [densities, moments])


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield samples_request(subject, subject.sites[-1:])


def _dimension_rows(subject: Subject, sample: StateSample) -> Iterator[Row]:
    """Yield two rows per dimension: its mean, with a histogram, and its standard deviation."""
    layer = subject.sites[-1]
    states = sample.read(layer).double().numpy()
    root_mean_square = np.sqrt(np.square(states).mean())
    for index, values in enumerate(states.T[:DIMENSIONS], start=1):
        counts, edges = np.histogram(values.round(6), BINS, tuple(np.quantile(values.round(6), [0.005, 0.995])))
        histogram = {"first_edge": edges[0], "last_edge": edges[-1], "counts": " ".join(map(str, counts))}
        mean, std = (jackknife.over_rows(moment, sample.groups, values) for moment in (np.mean, np.std))
        yield subject.row(layer, "mean", mean, 0, len(values), sample.name, UNBOUNDED, index=index, **histogram)
        yield subject.row(layer, "spread", std, root_mean_square, len(values), sample.name, index=index)


ABOUT = About(
    Question.SHAPE,
    {
        ".*": "We recorded the distribution of each of the first output dimensions [@chen2023].",
    },
    (),
)
STUDY = Study(
    name="dimensions",
    compute=compute,
    reads=reads,
    version=3,
    order=60,
    every_site=True,
    needs=(),
    pooling=Pooling.PARTIAL,
    options=(*TOKEN_OPTIONS, "pool"),
    cost=Cost.LOW,
    default=False,
    suites=("norms_pictures",),
    about=ABOUT,
)
