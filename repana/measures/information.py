"""Plug-in entropy and mutual information of labels, in nats."""

import numpy as np
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array


def mutual_information(a: Array, b: Array) -> float:
    """I(a; b) = sum p(a, b) ln[p(a, b) / (p(a) p(b))] of two label vectors (n,), in nats, with counts for p.

    It lies between 0 and the smaller entropy. On independent labels it is not 0 but about
    (labels of a - 1)(labels of b - 1) / 2n, so compare it with the value for shuffled labels.

    >>> round(mutual_information([0, 0, 1, 1], ["x", "x", "y", "y"]), 4)
    0.6931
    """
    first, second = _codes(a, "a"), _codes(b, "b")
    if len(first) != len(second):
        raise RepanaError(f"a has {len(first)} labels and b has {len(second)}. Pass one label of each for every row.")
    return max(0.0, entropy(first) + entropy(second) - entropy(first * (second.max() + 1) + second))


def entropy(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-(shares * np.log(shares)).sum())


def _codes(labels: Array, name: str) -> np.ndarray:
    values = labels.detach().cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise RepanaError(f"{name} has shape {values.shape}. Pass a vector of labels that is not empty.")
    try:
        return np.unique(values, return_inverse=True)[1].astype(np.int64)
    except TypeError:
        raise RepanaError(f"{name} mixes kinds of label, such as text and None. Drop the rows without one.") from None
