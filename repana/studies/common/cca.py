"""PWCCA between layers, with jackknife replicates, a chance level, and fewer dimensions where the sample is small."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import option
from repana.measures import jackknife
from repana.measures.arrays import safe_scale
from repana.measures.kernels.products import inner
from repana.measures.moments import Moments, total
from repana.measures.similarity import ROWS_PER_DIMENSION, Canonical, ConstantStates, View
from repana.store.sites import Layer
from repana.studies.base import Skip
from repana.studies.phrases import more_data
from repana.studies.rows import Row
from repana.studies.subject import Subject

MIN_COMPONENTS = 64
_MIN_MATRIX_ROWS = 10_000
_CHUNK_ROWS = 8192

Reader = Callable[[np.ndarray], Tensor]


def min_rows(width: int) -> int:
    """Return the smallest sample on which PWCCA is computed for states of this width."""
    return ROWS_PER_DIMENSION * min(width, MIN_COMPONENTS)


def components_for(num_rows: int, width: int) -> int | None:
    """Return how many principal components a sample supports, or None if it supports the full width."""
    if num_rows < min_rows(width):
        raise Skip(f"PWCCA needs {min_rows(width):,} tokens here, and there are {num_rows:,}. {more_data()}")
    return None if num_rows >= ROWS_PER_DIMENSION * width else num_rows // ROWS_PER_DIMENSION


def matrix_rows(subject: Subject, width: int) -> int:
    """Return how many tokens to sample for a matrix that compares all pairs of layers.

    The number grows with `width`, the hidden size. It has a limit, because all layers are in memory at once.
    """
    return min(max(ROWS_PER_DIMENSION * width, _MIN_MATRIX_ROWS), subject.budget.matrix_tokens)


def components_note(components: int | None) -> str:
    """Return a clause for captions if the states were projected, and otherwise nothing."""
    return f", on each layer's first {components} principal components" if components else ""


def project(subject: Subject, layer: Layer, states: Tensor, components: int | None) -> Tensor:
    """Move states to the measuring device and project them on the layer's principal axes, which all groups share."""
    states = states.to(subject.states.device)
    return states if components is None else inner(states, subject.states.principal_axes(layer)[:components])


def read_projected(subject: Subject, layer: Layer, rows: np.ndarray, components: int | None) -> Tensor:
    """Read the states of some rows and project them."""
    if components is None:
        return project(subject, layer, subject.states(layer, rows), None)
    parts = _stream(lambda part: project(subject, layer, subject.states(layer, part), components), rows)
    return torch.cat(list(parts))


@contextmanager
def skipping_if_constant(layer: Layer) -> Iterator[None]:
    """Skip the study if the layer's states turn out to be constant inside the block."""
    try:
        yield
    except ConstantStates:
        raise Skip(f"The states of layer {layer} do not vary. Leave it out with {option('layers')}.") from None


@dataclass(frozen=True)
class Side:
    """One of the two sets of states in a PWCCA distance, whitened once for each jackknife replicate."""

    read: Reader
    """A function from indices into the sample to their states."""
    groups: Sequence[np.ndarray]
    """The indices of each jackknife group."""
    replicates: list[View]

    @classmethod
    def of(cls, subject: Subject, rows: np.ndarray, read: Reader) -> "Side":
        """Stream the states of each jackknife group of `rows`, and whiten them. `read` takes indices into `rows`."""
        group_of_row = subject.sampler.token_groups[rows]
        groups = [np.flatnonzero(group_of_row == group) for group in np.unique(group_of_row)]
        parts = [total(map(Moments.of, _stream(read, indices))) for indices in groups]
        return cls(read, groups, [View.of(part, subject.states.precision) for part in jackknife.over_sums(parts)])

    @classmethod
    def of_layer(cls, subject: Subject, layer: Layer, rows: np.ndarray, components: int | None) -> "Side":
        """Build the side for a stored layer, and skip the study if the layer is constant."""
        with skipping_if_constant(layer):
            if components is None:
                return cls.of(subject, rows, lambda indices: read_projected(subject, layer, rows[indices], None))
            # Projecting costs more than the moments, so it is done once. Such a sample is small.
            return cls.of(subject, rows, read_projected(subject, layer, rows, components).__getitem__)

    def paired(self, other: "Side") -> Iterator[tuple[View, View, Tensor]]:
        """Yield both sides' views and their cross-covariance, for each replicate."""
        parts = [total(map(Moments.of, _stream(self.read, rows), _stream(other.read, rows))) for rows in self.groups]
        crosses = (cross.covariance for cross in jackknife.over_sums(parts))
        return zip(self.replicates, other.replicates, crosses, strict=True)

    def shuffled(self, other: "Side", pairing: np.ndarray) -> tuple[View, View, Tensor]:
        """Return both sides' views and their cross-covariance when index i meets the other side's `pairing[i]`."""
        indices, x_view, y_view = np.concatenate(self.groups), self.replicates[0], other.replicates[0]
        # float32 is precise enough for sampling noise, once the states are scaled so that products cannot overflow.
        scale_x, scale_y = (safe_scale(view.colouring.norm(dim=1)) for view in (x_view, y_view))
        products = (
            inner(_centred(x, x_view, scale_x).T, _centred(y, y_view, scale_y).T).double()
            for x, y in zip(_stream(self.read, indices), _stream(other.read, pairing[indices]), strict=True)
        )
        return x_view, y_view, reduce(torch.add, products) / (scale_x * scale_y * (len(indices) - 1))

    def distances(self, other: "Side") -> np.ndarray:
        """Return (2, replicates) distances, weighted by this side and by the other."""
        # Every replicate is decomposed, because first-order updates of one decomposition give too narrow intervals.
        values = [
            Canonical.of(x, y, cross, torch.float32 if index else torch.float64).both_ways(x, y)
            for index, (x, y, cross) in enumerate(self.paired(other))
        ]
        return 1 - np.array(values).T

    def chance_distances(self, other: "Side", pairing: np.ndarray) -> np.ndarray:
        """Return the chance levels of the two distances."""
        x, y, cross = self.shuffled(other, pairing)
        return 1 - np.array(Canonical.of(x, y, cross, torch.float32).both_ways(x, y))


def distance_row(
    subject: Subject, layer: int, measure: str, first: Side, second: Side, rows: np.ndarray, **columns: Any
) -> Row:
    """Return the result row for the distance between two sides of `rows`, weighted by the first."""
    chance = first.chance_distances(second, subject.sampler.pairing(rows))[0]
    return subject.row(layer, measure, first.distances(second)[0], chance, len(rows), bounds=(0, 1), **columns)


def _centred(states: Tensor, view: View, scale: float) -> Tensor:
    """Return the states in float32, minus their mean and times `scale`."""
    return (states.float() - view.mean.float()).mul_(scale)


def _stream(read: Reader, rows: np.ndarray) -> Iterator[Tensor]:
    """Yield the states of the rows in chunks. No rows give one empty chunk."""
    return (read(rows[start : start + _CHUNK_ROWS]) for start in range(0, max(1, len(rows)), _CHUNK_ROWS))
