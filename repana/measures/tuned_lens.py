"""Fit a tuned lens (Belrose et al. 2023): an affine map after which the head can read an intermediate layer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from repana.measures.moments import Moments

_RIDGE = 0.1  # times the median variance, which a few huge dimensions do not affect
_BATCH_ROWS = 128
_VECTOR_RATE = 0.03
_MATRIX_RATE = 0.05  # divided by the square root of the width


@dataclass(frozen=True)
class Translator:
    """Maps states h to h + Ah + b.

    The map is stored in whitened coordinates, as a regression plus a correction, so that one learning rate suits every
    model. A regression shrinks its predictions towards the mean, and `gain` lets a few steps undo that.
    """

    mean: Tensor
    whitening: Tensor
    regression: Tensor
    target_mean: Tensor
    residual_scale: Tensor
    matrix: Tensor
    bias: Tensor
    gain: Tensor

    @classmethod
    def by_regression(cls, states: Tensor, targets: Tensor) -> "Translator":
        """Predict the last layer's (rows, width) states by ridge regression, with shrinkage towards the identity."""
        moments = Moments.of(states)
        variances, axes = torch.linalg.eigh(moments.covariance)
        ridge = max(_RIDGE * float(variances.median()), 1e-6 * float(variances[-1]), 1e-30)
        mean, whitening = moments.mean_x.float(), (axes / (variances.clamp(min=0) + ridge).sqrt()).float()
        whitened, updates = (states - mean) @ whitening, (targets - targets.mean(0)) - (states - mean)
        regression = whitened.T @ updates / (len(states) - 1)
        scale = (updates - whitened @ regression).std(0)
        zeros = torch.zeros_like(regression), torch.zeros_like(mean), mean.new_zeros(())
        return cls(mean, whitening, regression, targets.mean(0), scale, *zeros)

    def __call__(self, states: Tensor) -> Tensor:
        """Translate (rows, width) states."""
        centred = states - self.mean
        whitened = centred @ self.whitening
        correction = (whitened @ self.matrix + self.bias) * self.residual_scale
        return self.target_mean + (centred + whitened @ self.regression) * (1 + self.gain) + correction

    def train(self, head: Callable[[Tensor], Tensor], states: Tensor, targets: Tensor, steps: int, chunk: int) -> bool:
        """Lower the KL divergence from the head's output on `targets`, in at most one pass over the rows.

        The head gets at most `chunk` rows at a time.

        Returns:
            False if nothing was changed because the head has no gradient, as when it is quantized.
        """
        vectors, rate = [self.bias.requires_grad_(), self.gain.requires_grad_()], _MATRIX_RATE / len(self.mean) ** 0.5
        groups = [{"params": vectors}, {"params": [self.matrix.requires_grad_()], "lr": rate}]
        optimizer = torch.optim.Adam(groups, _VECTOR_RATE)
        try:
            for batch in torch.arange(len(states)).split(_BATCH_ROWS)[:steps]:
                for rows in batch.split(chunk):
                    expected = head(targets[rows]).softmax(1)
                    with torch.enable_grad():
                        logits = head(self(states[rows]))
                    if not logits.requires_grad:
                        return False
                    # This is the gradient of the KL divergence, and stays finite where a token is ruled out.
                    logits.backward((logits.detach().softmax(1) - expected) / len(batch))
                optimizer.step()
                optimizer.zero_grad()
        finally:
            for parameter in (*vectors, self.matrix):
                parameter.requires_grad_(False)
        return True
