"""Plug-in entropy and mutual information of labels, in nats."""

import numpy as np
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array


def mutual_information(a: Array, b: Array) -> float:
    """Compute the plug-in mutual information of two vectors of labels.

    It is sum p(a, b) ln[p(a, b) / (p(a) p(b))], with counts for p. On independent labels it is not 0 but about
    (labels of a - 1)(labels of b - 1) / 2n, so compare it with the value for shuffled labels.

    Args:
        a: (n,) labels: integers, strings, or floats that repeat. Continuous values are refused.
        b: (n,) labels of the same rows.

    Returns:
        Nats, between 0 and the smaller of the two entropies.

    Example:
        >>> round(mutual_information([0, 0, 1, 1], ["x", "x", "y", "y"]), 4)
        0.6931
    """
    first, second = _codes(a, "a"), _codes(b, "b")
    if len(first) != len(second):
        raise RepanaError(f"a has {len(first)} labels and b has {len(second)}. Pass one label of each for every row.")
    return max(0.0, entropy(first) + entropy(second) - entropy(first * (second.max() + 1) + second))


def entropy(labels: np.ndarray) -> float:
    """Return the plug-in entropy of a vector of labels, in nats."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-(shares * np.log(shares)).sum())


def _codes(labels: Array, name: str) -> np.ndarray:
    """Number the distinct labels from 0, and refuse values that are not labels."""
    values = labels.detach().cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise RepanaError(f"{name} has shape {values.shape}. Pass a vector of labels that is not empty.")
    try:
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    except TypeError:
        raise RepanaError(f"{name} mixes kinds of label, such as text and None. Drop the rows without one.") from None
    singles = distinct[counts == 1]
    if len(singles) > len(values) / 2 and any(isinstance(x, float | np.floating) and x % 1 for x in singles):
        raise RepanaError(
            f"{name} holds continuous values, not labels: {len(singles):,} of its {len(values):,} occur only once.",
            hint="Bin them first, or cluster them with measures.kmeans.",
        )
    return codes.astype(np.int64)
