"""Uniformity, IsoScore, singular values and their Gaussian baseline, computed in one way for every study."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from repana.measures import geometry, jackknife
from repana.measures.chance.noise import Noise
from repana.measures.moments import Moments
from repana.modalities.base import Modality
from repana.store.sites import Layer
from repana.studies.common.state_samples import StateSample
from repana.studies.subject import Subject

SPECTRUM_LENGTH = 100
UNIFORMITY_BOUNDS = (-8, 0)
UNIFORMITY_REMARK = "lower is more uniform"
UNIFORMITY_DEFINITION = "Uniformity is ln mean exp(−2‖u − v‖²) over pairs of states scaled to length 1"
UNIFORMITY_TITLES = {"uniformity": "", "centred_uniformity": ", centred", "standardised_uniformity": ", standardised"}
"""The suffix of a panel's title for each variant of uniformity."""
_MIN_GROUPS = 3
_FLOAT32_ERROR = 100 * torch.finfo(torch.float32).eps  # what rounding can add up to in a forward pass


def rounding_error(subject: Subject) -> float:
    """Return the distance, relative to their length, by which rounding alone can separate two equal states."""
    return max(subject.states.precision, _FLOAT32_ERROR)


def nonzero_rows(states: Tensor) -> np.ndarray:
    """Return a mask of the states that are not zero, and therefore have a direction."""
    return states.any(1).numpy()


def allows_interval(groups: np.ndarray) -> bool:
    """Return whether rows in these jackknife groups are enough for an interval over pairs."""
    return len(np.unique(groups)) >= _MIN_GROUPS


def noise_like(sample: StateSample, states: Tensor, chosen: np.ndarray | slice = slice(None)) -> Noise:
    """Return the noise that gives the chance levels for the `chosen` ones of a sample's states."""
    examples = np.arange(len(states)) if sample.examples is None else sample.examples
    return Noise.like(states[chosen], examples[chosen])


def noise_chance(modality: Modality, extra: str = "") -> str:
    """Return the caption sentence that explains the chance level. `extra` names what else the noise matches."""
    return f"Chance is Gaussian noise of the same shape{extra} and correlation within {modality.example.plural}."


def uniformity_replicates(
    subject: Subject, sample: StateSample, layer: Layer, states: Tensor, variant: str = "uniformity"
) -> np.ndarray:
    """Return jackknife replicates of the uniformity of a sample's nonzero states.

    This takes every pair of states, so the result is cached on the subject for the next study that asks for it.

    Args:
        subject: The subject that the sample was drawn from.
        sample: The tokens or examples.
        layer: The layer that `states` come from.
        states: The sample's states, after any centring.
        variant: The name of the measure, which tells differently centred states apart in the cache.
    """
    key = _cache_key(variant, sample, layer)
    if key not in subject.cache:
        nonzero = nonzero_rows(states)
        on_device = states[nonzero].to(subject.states.device)
        subject.cache[key] = geometry.uniformity_replicates(on_device, sample.groups[nonzero])
    return subject.cache[key]


def isoscore_replicates(
    subject: Subject, sample: StateSample, layer: Layer, states: Tensor, moments: Iterable[Moments] | None = None
) -> np.ndarray:
    """Return jackknife replicates of the IsoScore of a sample's nonzero states, which are NaN if those do not vary.

    A study that already has their `moments` passes them. Only the scores are cached for the next study, because the
    moments of every layer of a wide model would not fit in memory.
    """
    key = _cache_key("isoscore", sample, layer)
    if key not in subject.cache:
        if moments is None:
            nonzero = nonzero_rows(states)
            moments = moment_replicates(states[nonzero].to(subject.states.device), sample.groups[nonzero])
        subject.cache[key] = np.array([geometry.isoscore_of(part, rounding_error(subject)) for part in moments])
    return subject.cache[key]


def _cache_key(measure: str, sample: StateSample, layer: Layer) -> tuple[object, ...]:
    """Return the key under which a measure of a sample is cached on its subject."""
    return measure, sample.name, sample.columns.get("grouping"), sample.pooling, layer


def moment_replicates(states: Tensor, groups: np.ndarray) -> list[Moments]:
    """Return jackknife replicates of the states' moments. A single group gives only the moments of all rows."""
    parts = [Moments.of(states[groups == group]) for group in np.unique(groups)]
    return list(jackknife.over_sums(parts))


def spectrum_replicates(states: Tensor, groups: np.ndarray, moments: list[Moments] | None = None) -> np.ndarray:
    """Return (replicates, width) singular values, divided by the square root of the number of rows.

    A caller that already has the `moment_replicates` passes them.
    """
    if len(states) >= states.shape[1]:
        return np.array([geometry.singular_values(part) for part in moments or moment_replicates(states, groups)])
    products = states.double() @ states.double().T  # the smaller of the two matrices with that spectrum

    def spectrum(rows: np.ndarray) -> np.ndarray:
        values = geometry.singular_values_from(products[rows][:, rows] / len(rows))
        return np.pad(values, (0, states.shape[1] - len(rows)))

    return jackknife.over_rows(spectrum, groups, np.arange(len(states)))
