"""Linear probes in closed form: a linear discriminant and a ridge regression, cross-validated from moments."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata, spearmanr
from torch import Tensor

from repana.measures.moments import Moments, total

SHRINKAGE = 0.01


class Probe:
    """A linear probe that is cross-validated over fixed folds, for any number of labellings.

    Each class is a Gaussian with one shared covariance, so the decision is linear. Nothing is tuned, nothing is random,
    and the costly part, the states' moments, serves every fold and every labelling.
    """

    def __init__(self, states: Tensor, folds: np.ndarray, shrinkage: float = SHRINKAGE) -> None:
        self._places = [torch.from_numpy(np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
        # Some models have columns near 1e-30, whose squares would vanish in float32.
        largest = torch.maximum(states.amax(0), -states.amin(0)).double()
        scale = torch.where(largest > 0, 1 / largest, 1)
        self._states = [states[places].double().mul_(scale) for places in self._places]
        # Shrinkage far exceeds the rounding of a float32 product.
        self._moments = [Moments.of(part, dtype=torch.float32) for part in self._states]
        self._whole, self._shrinkage = total(self._moments), shrinkage
        self._fits: dict[int, _Training] = {}

    def predict(self, labels: np.ndarray, only: int | None = None) -> np.ndarray:
        """Predict each row's class from a fit on the other folds. With `only`, rows outside that fold get -1."""
        classes, given = int(labels.max()) + 1, torch.from_numpy(labels)
        counts = [given[places].bincount(minlength=classes) for places in self._places]
        sums = [
            part.new_zeros(classes, part.shape[1]).index_add_(0, given[places], part)
            for part, places in zip(self._states, self._places, strict=True)
        ]
        all_counts, all_sums = torch.stack(counts).sum(0), torch.stack(sums).sum(0)
        predicted = torch.full_like(given, -1)
        for fold in range(len(self._places)) if only is None else [only]:
            if fold not in self._fits:
                self._fits[fold] = self._training(fold, unbiased=False)
            weights, bias = self._fits[fold].discriminant(all_counts - counts[fold], all_sums - sums[fold])
            predicted[self._places[fold]] = ((self._states[fold] - self._fits[fold].mean) @ weights + bias).argmax(1)
        return predicted.numpy()

    def regress(self, values: np.ndarray, intercept: bool = True) -> np.ndarray:
        """Predict each row's value, or each of its several values, from a ridge regression on the other folds.

        The intercept is the mean of the other folds, which is low where the fold's own mean is high. Leave it out to
        rank the rows of all folds together without that bias.
        """
        given = torch.from_numpy(values).double().reshape(len(values), -1)
        crosses = [Moments.of(part, given[places]) for part, places in zip(self._states, self._places, strict=True)]
        whole_cross, predicted = total(crosses), torch.empty_like(given)
        for fold, places in enumerate(self._places):
            training, cross = self._training(fold, unbiased=True), whole_cross - crosses[fold]
            weights = torch.cholesky_solve(cross.covariance, training.factor)
            predicted[places] = (self._states[fold] - training.mean) @ weights + (cross.mean_y if intercept else 0)
        return predicted.numpy().reshape(values.shape)

    def _training(self, fold: int, unbiased: bool) -> "_Training":
        """Factorise the covariance of the other folds, shrunk towards each column's own variance.

        The scale of a column therefore does not matter.
        """
        moments = self._whole - self._moments[fold]
        variances = moments.scatter.diagonal() / max(1, moments.n - 1)
        covariance = moments.scatter / max(1, moments.n - unbiased)
        covariance.diagonal().add_(torch.where(variances > 1e-14 * moments.mean_x**2, self._shrinkage * variances, 1))
        return _Training(moments.n, moments.mean_x, torch.linalg.cholesky(covariance))


class _Training(NamedTuple):
    """The rows that a probe is fitted on: their number, their mean and the Cholesky factor of their covariance."""

    n: int
    mean: Tensor
    factor: Tensor

    def discriminant(self, counts: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discriminant's weights and biases, from each class's count and sum of states.

        The covariance within classes is the total minus that of the class means. So by Woodbury's identity, one
        factorisation serves every labelling.
        """
        means, shares = sums / counts.clamp(min=1)[:, None] - self.mean, counts.double() / self.n
        solved = torch.cholesky_solve(means.T, self.factor)
        correction = torch.eye(len(means), dtype=means.dtype) - shares[:, None] * (means @ solved)
        weights = torch.linalg.solve(correction, solved, left=False)
        return weights, shares.log() - (means.T * weights).sum(0) / 2


def spearman(a: np.ndarray, b: np.ndarray) -> float:
    """Return Spearman's rank correlation, or 0 if either side is constant."""
    return float(spearmanr(a, b).statistic) if np.ptp(a) and np.ptp(b) else 0.0


def auc(scores: np.ndarray, members: np.ndarray) -> float:
    """Return the area under the ROC curve, averaged over classes. Both arguments are (rows, classes)."""
    inside = members.sum(0)
    pairs = inside * (len(members) - inside)
    wins = (rankdata(scores, axis=0) * members).sum(0) - inside * (inside + 1) / 2
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if pairs.any() else np.nan


def largest_share(labels: np.ndarray) -> float:
    """Return the share of the largest class: the best accuracy that a guess which ignores the states can have."""
    return float(np.bincount(labels).max() / len(labels))


def is_unbalanced(labels: np.ndarray) -> bool:
    """Return whether the largest class is at least one and a half times the size of the smallest."""
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.max() >= 1.5 * sizes.min())


def is_dominated(labels: np.ndarray) -> bool:
    """Return whether one class has over three quarters of the labels, so that plain accuracy says little."""
    return largest_share(labels) > 0.75


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of correct predictions."""
    return float(np.mean(predicted == labels))


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean recall of the classes that occur in `labels`."""
    sizes = np.bincount(labels)
    return float(np.mean(np.bincount(labels, predicted == labels)[sizes > 0] / sizes[sizes > 0]))
