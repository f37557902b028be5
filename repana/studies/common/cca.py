"""Layers prepared for canonical correlation: narrowed to what the sample can bear, with replicates and chance."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife
from repana.measures.moments import Moments, total
from repana.measures.products import inner
from repana.measures.similarity import ROWS_PER_DIMENSION, ConstantStates, View, pwcca_both_ways
from repana.store.sites import Layer
from repana.studies.base import MORE_TEXT, Skip
from repana.studies.subject import Subject

FEWEST_COMPONENTS = 64
MOST_MATRIX_LAYERS = 17
_PIECE_ROWS = 16_384

Reader = Callable[[np.ndarray], Tensor]
"""Gives the states of some rows."""


def fewest_rows(width: int) -> int:
    return ROWS_PER_DIMENSION * min(width, FEWEST_COMPONENTS)


def components_for(rows: int, width: int) -> int | None:
    """How many principal components `rows` rows allow, or None if they allow the whole width."""
    if rows < fewest_rows(width):
        raise Skip(f"PWCCA needs {fewest_rows(width):,} tokens here, and there are {rows:,}. {MORE_TEXT}")
    return None if rows >= ROWS_PER_DIMENSION * width else rows // ROWS_PER_DIMENSION


def matrix_rows(width: int) -> int:
    """How many rows a layer-by-layer matrix takes. All its layers are held at once, so wide ones are projected."""
    return int(np.clip(ROWS_PER_DIMENSION * width, 10_000, 20_480))


def projection_note(components: int | None) -> str:
    return f", on each layer's first {components} principal components" if components else ""


def project(subject: Subject, layer: Layer, states: Tensor, components: int | None) -> Tensor:
    """On the components of the layer as a whole, which all groups therefore share. It is on the measuring device."""
    states = states.to(subject.device)
    return states if components is None else states.double() @ subject.principal_axes(layer)[:, :components]


def reader(subject: Subject, layer: Layer, components: int | None) -> Reader:
    return lambda rows: project(subject, layer, subject.states(layer, rows), components)


@contextmanager
def varying(layer: Layer) -> Iterator[None]:
    """Skips the study if a layer turns out to be constant."""
    try:
        yield
    except ConstantStates:
        raise Skip(f"The states of layer {layer} do not vary. Leave it out with --layers.") from None


@dataclass(frozen=True)
class Side:
    """One side of a PWCCA distance, streamed from its reader and whitened for every jackknife replicate."""

    read: Reader
    groups: Sequence[np.ndarray]
    replicates: list[View]

    @classmethod
    def of(cls, read: Reader, groups: Sequence[np.ndarray], precision: float) -> "Side":
        parts = [total(map(Moments.of, _stream(read, rows))) for rows in groups]
        return cls(read, groups, [View.of(moments, precision) for moments in jackknife.over_sums(parts)])

    def paired(self, other: "Side") -> Iterator[tuple[View, View, Tensor]]:
        """Each replicate's two views and their cross-covariance."""
        parts = [total(map(Moments.of, _stream(self.read, rows), _stream(other.read, rows))) for rows in self.groups]
        crosses = (cross.covariance for cross in jackknife.over_sums(parts))
        return zip(self.replicates, other.replicates, crosses, strict=True)

    def shuffled(self, other: "Side", rng: np.random.Generator) -> tuple[View, View, Tensor]:
        """The same with the pairing destroyed. That leaves sampling noise, which float32 holds well enough."""
        rows, x_view, y_view = np.concatenate(self.groups), self.replicates[0], other.replicates[0]
        mean_x, mean_y = x_view.mean.float(), y_view.mean.float()
        pieces = zip(_stream(self.read, rows), _stream(other.read, rng.permutation(rows)), strict=True)
        products = (inner((x.float() - mean_x).T.contiguous(), (y.float() - mean_y).T) for x, y in pieces)
        return x_view, y_view, torch.stack(list(products)).double().sum(0) / (len(rows) - 1)

    def distances(self, other: "Side", rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(2, replicates) distances weighted by this side and by the other, and their two chance levels."""
        similarities = [pwcca_both_ways(*replicate) for replicate in self.paired(other)]
        return 1 - np.array(similarities).T, 1 - np.array(pwcca_both_ways(*self.shuffled(other, rng)))


def distance_row(
    subject: Subject, layer: int, measure: str, x: Tensor, y: Tensor, rows: np.ndarray, **columns: Any
) -> list[dict[str, Any]]:
    """The result row for two views, held in memory, of the same few `rows`. There is none if a view is constant."""
    groups = split_by_group(subject.groups[rows], np.arange(len(rows)))
    try:
        first, second = (Side.of(view.__getitem__, groups, subject.precision) for view in (x, y))
    except ConstantStates:
        return []
    distances, chance = first.distances(second, subject.rng("pairing"))
    return [subject.row(layer, measure, distances[0], chance[0], len(rows), bounds=(0, 1), **columns)]


def split_by_group(groups: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    return [rows[groups == group] for group in range(jackknife.GROUPS)]


def _stream(read: Reader, rows: np.ndarray) -> Iterator[Tensor]:
    return (read(rows[start : start + _PIECE_ROWS]) for start in range(0, max(1, len(rows)), _PIECE_ROWS))
