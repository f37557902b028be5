"""Layers prepared for canonical correlation: narrowed to what the sample can bear, and streamed into moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repana.errors import RepanaError
from repana.measures import jackknife
from repana.measures.moments import Moments, total
from repana.measures.products import inner
from repana.measures.similarity import ROWS_PER_DIMENSION, View
from repana.states.layers import Layer
from repana.studies.study import MORE_TEXT, Skip
from repana.studies.subject import Subject

FEWEST_COMPONENTS = 64
_BASIS_ROWS = 20_000


def components_for(rows: int, width: int) -> int | None:
    """How many principal components `rows` rows allow, or None if they allow the whole width."""
    needed = ROWS_PER_DIMENSION * min(width, FEWEST_COMPONENTS)
    if rows < needed:
        raise Skip(f"PWCCA needs {needed:,} tokens here, and there are {rows:,}. {MORE_TEXT}")
    return None if rows >= ROWS_PER_DIMENSION * width else rows // ROWS_PER_DIMENSION


def projection_note(components: int | None) -> str:
    return f", each layer projected on its first {components} principal components" if components else ""


@dataclass(frozen=True)
class LayerView:
    """One layer's states, on its leading principal components if it has a basis."""

    subject: Subject
    layer: Layer
    basis: Tensor | None = None

    @classmethod
    def of(cls, subject: Subject, layer: Layer, components: int | None) -> "LayerView":
        if components is None:
            return cls(subject, layer)
        covariance = cls(subject, layer).moments(subject.draw(subject.ordinary, _BASIS_ROWS, "basis")).covariance
        variances, directions = torch.linalg.eigh(covariance)
        # A layer of lower rank has fewer: the rest would be rounding noise.
        real = int((variances > 1e-12 * variances[-1]).sum())
        return cls(subject, layer, directions[:, -min(components, real) :])

    def project(self, states: Tensor) -> Tensor:
        return states if self.basis is None else states.double() @ self.basis

    def stream(self, rows: np.ndarray) -> Iterator[Tensor]:
        return map(self.project, self.subject.stream(self.layer, rows))

    def moments(self, rows: np.ndarray) -> Moments:
        return total(map(Moments.of, self.stream(rows)))

    def whiten(self, moments: Moments) -> View:
        try:
            return View.of(moments, self.subject.precision)
        except RepanaError:
            raise Skip(f"The states of layer {self.layer} do not vary. Leave it out with --layers.") from None

    def replicates(self, groups: Sequence[np.ndarray]) -> list[View]:
        """Whitened on all the rows, then without each group in turn."""
        return [self.whiten(moments) for moments in jackknife.over_sums([self.moments(rows) for rows in groups])]


def cross_moments(x: LayerView, y: LayerView, rows: np.ndarray) -> Moments:
    return total(map(Moments.of, x.stream(rows), y.stream(rows)))


def shuffled_covariance(x: LayerView, y: LayerView, rows: np.ndarray, means: tuple[Tensor, Tensor]) -> Tensor:
    """The cross-covariance with the pairing destroyed. It is sampling noise, which float32 holds well enough."""
    pieces = zip(x.stream(rows), y.stream(x.subject.rng("pairing").permutation(rows)), strict=True)
    centred = ([(side.float() - mean.float()).T for side, mean in zip(pair, means, strict=True)] for pair in pieces)
    return torch.stack([inner(a.contiguous(), b).double() for a, b in centred]).sum(0) / (len(rows) - 1)


def split_by_group(subject: Subject, rows: np.ndarray) -> list[np.ndarray]:
    return [rows[subject.groups[rows] == group] for group in range(jackknife.GROUPS)]
