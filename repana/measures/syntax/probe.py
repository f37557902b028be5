"""The structural probe of Hewitt and Manning (2019): a linear map after which squared distances are tree distances."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

RANK = 128
# These gave the lowest validation loss for bert-base-cased on UD English-EWT. The learning rate is relative to the size
# of the initial weights, so that it suits any width.
_LEARNING_RATE, _DECAY_PER_STEP, _EPOCHS, _BATCH_WORDS = 0.1, 0.002, 20, 512
_MIN_STEPS = 200  # a small corpus gets more epochs


class Parsed(NamedTuple):
    """The (words, width) states of consecutive sentences, and each sentence's (words, words) tree distances."""

    states: Tensor
    distances: Sequence[np.ndarray]

    def centred(self) -> list[Tensor]:
        """Return each sentence's states minus their mean, which changes no distance."""
        return [states - states.mean(0) for states in self.states.split([len(tree) for tree in self.distances])]


class _Batch(NamedTuple):
    """Padded sentences. A pair's weight is 1 over its sentence's squared length, and 0 in the padding."""

    states: Tensor
    distances: Tensor
    weights: Tensor

    def loss(self, matrix: Tensor) -> Tensor:
        """Return the sum over the sentences of their mean absolute error."""
        return ((_squared_distances(self.states @ matrix) - self.distances).abs() * self.weights).sum()


@torch.inference_mode(False)
@torch.enable_grad()
def fit_probe(training: Parsed, validation: Parsed, rng: np.random.Generator) -> Tensor:
    """Fit a (width, rank) matrix B so that |(h_i - h_j) B|² is near the distance of words i and j in their tree.

    The loss is each sentence's mean absolute error. AdamW minimises it on standardised states, so that the scale of a
    dimension does not matter, and the epoch with the lowest loss on `validation` is returned.
    """
    spreads = torch.cat(training.centred()).std(0)
    scales = torch.where(spreads > 1e-6 * training.states.abs().amax(0), 1 / spreads, 0)
    batches, held_out = _batches(training, scales), _batches(validation, scales)
    shape = len(scales), min(RANK, len(scales))
    size = math.prod(shape) ** -0.5
    matrix = torch.from_numpy(rng.normal(0, size / 2, shape)).to(scales).requires_grad_()
    rate, epochs = _LEARNING_RATE * size, max(_EPOCHS, math.ceil(_MIN_STEPS / len(batches)))
    optimizer = torch.optim.AdamW([matrix], rate, weight_decay=_DECAY_PER_STEP / rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(batches))
    lowest, best = math.inf, matrix.detach().clone()
    for _ in range(epochs):
        for index in rng.permutation(len(batches)):
            optimizer.zero_grad()
            batches[index].loss(matrix).backward()
            optimizer.step()
            schedule.step()
        if (loss := sum(float(batch.loss(matrix.detach())) for batch in held_out)) < lowest:
            lowest, best = loss, matrix.detach().clone()
    return scales[:, None] * best


def predict_distances(matrix: Tensor, sentences: Parsed) -> list[np.ndarray]:
    """Return each sentence's (words, words) squared distances after the map that `fit_probe` returned."""
    return [_squared_distances((states @ matrix).double()).cpu().numpy() for states in sentences.centred()]


def _squared_distances(points: Tensor) -> Tensor:
    """Return the squared distances between all rows of (..., rows, width) points."""
    products = points @ points.mT
    squares = products.diagonal(dim1=-2, dim2=-1)
    return squares[..., None] + squares[..., None, :] - 2 * products


def _batches(sentences: Parsed, scales: Tensor) -> list[_Batch]:
    """Group sentences of similar length into batches of about equally many words."""
    states, lengths = sentences.centred(), np.array([len(tree) for tree in sentences.distances])
    order = np.argsort(lengths, kind="stable")
    batches = []
    for chosen in np.split(order, np.flatnonzero(np.diff(lengths[order].cumsum() // _BATCH_WORDS)) + 1):
        distances, weights = np.zeros((2, len(chosen), lengths[chosen[-1]], lengths[chosen[-1]]))
        for place, (index, length) in enumerate(zip(chosen, lengths[chosen], strict=True)):
            distances[place, :length, :length] = sentences.distances[index]
            weights[place, :length, :length] = 1 / length**2
        padded = pad_sequence([states[index] for index in chosen], batch_first=True) * scales
        batches.append(_Batch(padded, torch.from_numpy(distances).to(padded), torch.from_numpy(weights).to(padded)))
    return batches
