"""Linear probes in closed form: a linear discriminant and a ridge regression, cross-validated from moments."""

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
        self._states = [states[places].double() for places in self._places]
        self._moments = [Moments.of(part) for part in self._states]
        self._shrinkage = shrinkage

    def predict(self, labels: np.ndarray, only: int | None = None) -> np.ndarray:
        """Predict each row's class from a fit on the other folds. With `only`, rows outside that fold get -1."""
        classes, given = int(labels.max()) + 1, torch.from_numpy(labels)
        counts = [given[places].bincount(minlength=classes) for places in self._places]
        sums = [
            part.new_zeros(classes, part.shape[1]).index_add_(0, given[places], part)
            for part, places in zip(self._states, self._places, strict=True)
        ]
        whole, all_counts, all_sums = total(self._moments), torch.stack(counts).sum(0), torch.stack(sums).sum(0)
        predicted = torch.full_like(given, -1)
        for fold in range(len(self._places)) if only is None else [only]:
            places, training = self._places[fold], whole - self._moments[fold]
            weights, bias = self._fit(training, all_counts - counts[fold], all_sums - sums[fold])
            predicted[places] = ((self._states[fold] - training.mean_x) @ weights + bias).argmax(1)
        return predicted.numpy()

    def regress(self, values: np.ndarray, intercept: bool = True) -> np.ndarray:
        """Predict each row's value, or each of its several values, from a ridge regression on the other folds.

        The intercept is the mean of the other folds, which is low where the fold's own mean is high. Leave it out to
        rank the rows of all folds together without that bias.
        """
        given = torch.from_numpy(values).double().reshape(len(values), -1)
        crosses = [Moments.of(part, given[places]) for part, places in zip(self._states, self._places, strict=True)]
        whole, whole_cross, predicted = total(self._moments), total(crosses), torch.empty_like(given)
        for fold, places in enumerate(self._places):
            training, cross = whole - self._moments[fold], whole_cross - crosses[fold]
            weights = torch.linalg.solve(self._shrunk(training.covariance, training), cross.covariance)
            predicted[places] = (self._states[fold] - training.mean_x) @ weights + (cross.mean_y if intercept else 0)
        return predicted.numpy().reshape(values.shape)

    def _shrunk(self, covariance: Tensor, moments: Moments) -> Tensor:
        """Shrink a covariance towards each column's own variance, so that the scale of a column does not matter."""
        variances = moments.covariance.diagonal()
        return covariance + torch.where(variances > 1e-14 * moments.mean_x**2, self._shrinkage * variances, 1).diag()

    def _fit(self, moments: Moments, counts: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discriminant's weights and biases, from each class's count and sum of states."""
        means = sums / counts.clamp(min=1)[:, None] - moments.mean_x
        within = (moments.scatter - means.T @ (counts[:, None] * means)) / moments.n
        weights = torch.linalg.solve(self._shrunk(within, moments), means.T)
        return weights, (counts / moments.n).log() - (means.T * weights).sum(0) / 2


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
