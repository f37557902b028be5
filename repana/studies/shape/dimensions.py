"""Where do the values of each dimension of the output lie? (Chen et al. 2023)"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.results.charts import Chart, Panel
from repana.studies.base import BANDS, Findings
from repana.studies.common import state_samples as clouds
from repana.studies.common.state_samples import Cloud
from repana.studies.shape.uniformity import GROUP_TITLES
from repana.studies.subject import Subject

DIMENSIONS = 50
BINS = 32


def run(subject: Subject) -> Findings:
    sampled = list(clouds.clouds(subject, subject.settings.pool))[::-1]
    sample = clouds.described(subject, sampled)
    densities = Chart(
        name="dimensions",
        kind="ridges",
        title="The values of each dimension at the output",
        panels=tuple(Panel("mean", GROUP_TITLES[cloud.name], "Value", cloud.name) for cloud in sampled),
        caption=f"The density of each of the first {DIMENSIONS} dimensions, all drawn at one height, between its "
        "0.5th and 99.5th percentiles.",
        reading="Narrow ridges away from 0 are dimensions that hardly vary and hold an offset: all states then point "
        "much the same way. Wide ridges around 0 make for uniform states.",
        sample=sample,
    )
    moments = Chart(
        name="dimensions_moments",
        kind="overlay",
        title="The mean and the spread of each dimension",
        panels=tuple(
            Panel(measure, f"{GROUP_TITLES[cloud.name]}, {measure}", axis, cloud.name, across="Dimension")
            for cloud in sampled
            for measure, axis in (("mean", "Mean"), ("spread", "Standard deviation"))
        ),
        caption=f"The first {DIMENSIONS} dimensions. Chance is Gaussian noise of the same total length. {BANDS}",
        reading="Where means are large beside the spreads, the states share an offset. Dimensions of two models "
        "correspond only if both come from the same weights.",
        sample=sample,
    )
    return Findings([row for cloud in sampled for row in _rows(subject, cloud)], [densities, moments])


def _rows(subject: Subject, cloud: Cloud) -> Iterator[dict[str, Any]]:
    layer = subject.sites[-1]
    states = cloud.read(layer).double().numpy()
    size = np.sqrt(np.square(states).mean())
    for index, values in enumerate(states.T[:DIMENSIONS], start=1):
        counts, edges = np.histogram(values.round(6), BINS, tuple(np.quantile(values.round(6), [0.005, 0.995])))
        histogram = {"first_edge": edges[0], "last_edge": edges[-1], "counts": " ".join(map(str, counts))}
        mean, spread = (jackknife.over_folds(moment, cloud.groups, values) for moment in (np.mean, np.std))
        yield subject.row(layer, "mean", mean, 0, len(values), cloud.name, (-np.inf, np.inf), index=index, **histogram)
        yield subject.row(layer, "spread", spread, size, len(values), cloud.name, index=index)
