"""Reads a stack's hidden states, and standardises them if the user asked for that."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from repana.extraction.devices import measuring_device
from repana.measures.moments import Moments
from repana.store.reader import StackStates, Store
from repana.store.sites import Layer
from repana.studies.budget import Budget
from repana.studies.options import Options
from repana.studies.subject.sampling import Sampler
from repana.studies.subject.sinks import Sinks


class States:
    """The states of one stack. Call it as `states(layer, rows)` to get (rows, width) float32 token states."""

    def __init__(
        self,
        store: Store,
        stack: StackStates,
        sampler: Sampler,
        sinks: Sinks,
        budget: Budget,
        options: Callable[[], Options],
        device: str,
    ) -> None:
        self._stack, self._sampler, self._budget, self._options = stack, sampler, budget, options
        self._sinks, self.device_name = sinks, device
        self.precision: float = store.manifest["precision"]
        """The relative rounding error of the stored states."""
        self._axes: dict[Layer, Tensor] = {}
        self._scalings: dict[tuple[Layer, str | None], tuple[Tensor, Tensor]] = {}

    def __call__(self, layer: Layer, rows: np.ndarray) -> Tensor:
        return self.scale(layer, self._stack.rows(layer, rows))

    def pooled(self, layer: Layer, pooling: str) -> Tensor:
        """Return (examples, width) states, pooled by `mean`, `cls` or `last`."""
        return self.scale(layer, self._stack.layer(layer, pool=pooling), pooling)

    def scale(self, layer: Layer, states: Tensor, pooling: str | None = None) -> Tensor:
        """Standardise each dimension by the layer's mean and variance, if the option `standardize` is set.

        Pooled states use the statistics of their own `pooling`, which every kind of store can provide.
        """
        if not self._options().standardize:
            return states
        if (layer, pooling) not in self._scalings:
            sample = self._stack.layer(layer, pool=pooling) if pooling else self._stack.rows(layer, self.scaling_rows)
            std, mean = torch.std_mean(sample, dim=0)
            self._scalings[layer, pooling] = mean, torch.where(std > self.precision * mean.abs(), std, 1)
        mean, std = self._scalings[layer, pooling]
        return (states - mean).div_(std)

    @property
    def scaling_rows(self) -> np.ndarray:
        """The row numbers of the tokens that `scale` estimates means and variances from."""
        return self._sampler.draw(self._ordinary, self._budget.scaling_tokens, "scaling")

    @property
    def scaling_note(self) -> str:
        """A sentence for captions if the states are standardised, and otherwise nothing."""
        return " Each dimension is standardised." if self._options().standardize else ""

    def principal_axes(self, layer: Layer) -> Tensor:
        """Return (rank, width) principal axes, largest variance first, without those that hold only rounding noise."""
        if layer not in self._axes:
            covariance = Moments.of(self(layer, self.axes_rows).to(self.device)).covariance
            variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance))
            self._axes[layer] = axes[:, : int((variances >= 1e-12 * variances[0]).sum())].T.float().contiguous()
        return self._axes[layer]

    @property
    def axes_rows(self) -> np.ndarray:
        """The row numbers of the tokens that `principal_axes` is estimated from."""
        count = max(self._budget.axes_tokens, 2 * self._stack.width)
        return self._sampler.draw(self._ordinary, count, "principal axes")

    @property
    def device(self) -> torch.device:
        """The device on which this process computes large matrix products."""
        return measuring_device(self.device_name)

    @property
    def _ordinary(self) -> np.ndarray:
        """The same rows as `Subject.ordinary`."""
        return self._sinks.ordinary_rows(self._options().keep_sinks)

    def leave_gpu(self) -> None:
        """Compute on the CPU from now on."""
        self.device_name = "cpu"
        self._axes.clear()
