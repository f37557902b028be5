"""How is the length of the output's states shared among directions? All models in one picture."""

import math

import numpy as np
import torch
from torch import Tensor

from repana.measures import geometry, jackknife
from repana.measures.moments import Moments
from repana.results.charts import Chart, Panel
from repana.studies.base import BANDS, Findings
from repana.studies.common import state_samples as clouds
from repana.studies.shape.geometry import SPECTRUM_LENGTH
from repana.studies.shape.uniformity import GROUP_TITLES
from repana.studies.subject import Subject

_VIEWS = {
    "singular_value": ("", "Singular value"),
    "centred_singular_value": (", centred", "Singular value"),
    "relative_singular_value": (", to the largest", "Share of the largest"),
}


def run(subject: Subject) -> Findings:
    sampled, found, layer = list(clouds.clouds(subject, subject.settings.pool)), Findings(), subject.sites[-1]
    for cloud in sampled:
        states = cloud.read(layer)
        noise = torch.from_numpy(subject.rng("geometry noise").standard_normal(states.shape, np.float32))
        flat = _spectra(noise, np.zeros(len(noise)))[0]
        raw, centred = _spectra(states, cloud.groups), _spectra(states - states.mean(0), cloud.groups)
        with np.errstate(invalid="ignore"):
            views = raw, centred, np.nan_to_num(raw / raw[:, :1])
        # Noise has no scale of its own, so it is given the length of the states.
        levels = *(flat * np.linalg.norm(one[0]) / np.linalg.norm(flat) for one in (raw, centred)), flat / flat[0]
        for measure, spectra, chance in zip(_VIEWS, views, levels, strict=True):
            for index, replicates in enumerate(spectra.T[: min(SPECTRUM_LENGTH, min(states.shape) - 1)]):
                row = subject.row(layer, measure, replicates, chance[index], len(states), cloud.name, index=index + 1)
                found.rows.append(row)
    panels = (
        Panel(measure, GROUP_TITLES[cloud.name] + title, axis, cloud.name, log=True, across="Rank of the value")
        for cloud in reversed(sampled)
        for measure, (title, axis) in _VIEWS.items()
    )
    chart = Chart(
        name="spectrum",
        kind="overlay",
        title="The singular values at the output",
        panels=tuple(panels),
        caption=f"Up to {SPECTRUM_LENGTH} singular values of the states, without the last, which a layer norm takes "
        f"away. Chance is Gaussian noise of the same shape and total length. {BANDS}",
        reading="A higher tail means that more directions are in use. Raw values also grow with the length of the "
        "states, which the share of the largest leaves out.",
        sample=clouds.described(subject, sampled),
    )
    found.charts.append(chart)
    return found


def _spectra(states: Tensor, groups: np.ndarray) -> np.ndarray:
    parts = [Moments.of(states[groups == group]) for group in np.unique(groups)]
    replicates = jackknife.over_sums(parts) if len(parts) > 1 else parts
    return np.array([geometry.singular_values(moments) for moments in replicates]) * math.sqrt(len(states))
