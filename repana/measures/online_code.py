"""The description length of labels given states, by the online code of Voita and Titov (2020).

Sender and receiver both have the states. The labels are sent in blocks, and each block is coded with a logistic
regression that was fitted on the blocks before it.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from repana.measures import jackknife

SHARES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1)
"""The share of the labels that has been sent at the end of each block."""
_PENALTY_PER_DIMENSION = 0.1  # a prior under which the scores have about the same variance at any width
_ITERATIONS = 30
_MIN_STRATUM_UNITS = 5
_SCALES = (0, 0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2)


def block_ends(units: np.ndarray) -> np.ndarray:
    """Return the row at which each block ends. Adjacent rows of one unit, such as a sentence, stay in one block.

    >>> block_ends(np.repeat([7, 3, 5, 1], 25)).tolist()
    [25, 50, 100]
    """
    ends = np.append(np.flatnonzero(units[1:] != units[:-1]) + 1, len(units))
    return np.unique(ends[np.searchsorted(ends, np.multiply(SHARES, len(units)))])


def frequency_code(labels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the bits of each label without any states: each block is coded by the frequencies in those before it."""
    classes = int(labels.max()) + 1
    blocks = [_log_frequencies(labels[:start], classes)[labels[start:end]] for start, end in pairwise([0, *ends])]
    return -np.concatenate(blocks) / math.log(2)


def online_code(states: Tensor, labels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the bits that each label costs, given the states and the blocks before its own.

    A regression on few rows is overconfident. Its scores are therefore multiplied by several scales, and the resulting
    distributions are mixed, each weighted by how well its scale coded the block before. At scale 0 only the labels'
    frequencies remain, so states that are useless cost about as much as `frequency_code`.

    Args:
        states: (rows, width) states, in the order in which the labels are sent.
        labels: Each row's class, from 0 up.
        ends: The result of `block_ends`.

    Returns:
        (rows,) bits. Those of the first block are log2 of the number of classes.

    Examples:
        >>> labels = np.arange(1000) % 2
        >>> bits = online_code(torch.tensor(labels)[:, None], labels, block_ends(np.arange(1000)))
        >>> float(bits[0]), bool(bits[500:].mean() < 0.1)
        (1.0, True)
    """
    classes, features = int(labels.max()) + 1, _features(states)
    targets = torch.as_tensor(labels, device=features.device)
    weights, penalty = features.new_zeros(features.shape[1], classes), _PENALTY_PER_DIMENSION * states.shape[1]
    log_probabilities, evidence = [np.full(ends[0], -math.log(classes))], np.zeros(len(_SCALES))
    for start, end in pairwise(ends.tolist()):
        offsets = torch.from_numpy(_log_frequencies(labels[:start], classes)).to(features)
        weights = fit_logistic(features[:start], targets[:start], offsets, penalty, weights)
        scores = features[start:end] @ weights
        losses = [cross_entropy(offsets + scale * scores, targets[start:end], reduction="none") for scale in _SCALES]
        by_scale = -torch.stack(losses, dim=1).double().cpu().numpy()
        log_probabilities.append(logsumexp(by_scale + evidence - logsumexp(evidence), axis=1))
        evidence = by_scale.sum(0)
    return -np.concatenate(log_probabilities) / math.log(2)


def length_replicates(bits: np.ndarray, ends: np.ndarray, units: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of the mean bits per label, with the regressions held fixed.

    Early blocks cost more by design, which is no sampling error, so labels are compared with the mean of their own
    block. Blocks with few units are joined for this, as they would show no variation.
    """
    units_sent, cuts = np.cumsum(np.append(True, units[1:] != units[:-1])), [0]
    for end in ends[:-1].tolist():
        before = units_sent[cuts[-1] - 1] if cuts[-1] else 0
        if min(units_sent[end - 1] - before, units_sent[-1] - units_sent[end - 1]) >= _MIN_STRATUM_UNITS:
            cuts.append(end)
    deviations = np.concatenate([stratum - stratum.mean() for stratum in np.split(bits, cuts[1:])])
    return bits.mean() + jackknife.over_test_folds(np.mean, folds, deviations)


def fit_logistic(features: Tensor, targets: Tensor, offsets: Tensor, penalty: float, start: Tensor) -> Tensor:
    """Return the (width, classes) weights of a logistic regression, by L-BFGS from the weights `start`.

    They minimise the summed cross-entropy of `offsets + features @ weights`, plus `penalty` / 2 times their squares.
    """
    weights = start.clone()
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=_ITERATIONS, history_size=10, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        # The gradient is written out, so that the fit also works where autograd is switched off.
        log_probabilities = torch.addmm(offsets, features, weights).log_softmax(1)
        chosen = torch.arange(len(targets), device=targets.device), targets
        loss = penalty / 2 * weights.square().sum() - log_probabilities[chosen].sum()
        errors = log_probabilities.exp_()
        errors[chosen] -= 1
        weights.grad = torch.addmm(weights, features.T, errors, beta=penalty) / len(targets)
        return loss / len(targets)

    optimizer.step(objective)
    return weights


def _log_frequencies(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the log of each class's share, after adding one to every count."""
    return np.log((np.bincount(labels, minlength=classes) + 1) / (len(labels) + classes))


def _features(states: Tensor) -> Tensor:
    """Return standardised states and a column for the intercept. This uses no labels, so the receiver can do it too."""
    spreads, means = torch.std_mean(states.float(), dim=0)
    standardised = (states - means) * torch.where(spreads > 1e-6 * means.abs(), 1 / spreads, 0)
    return pad(standardised, (0, 1), value=math.sqrt(states.shape[1]) / 4)
