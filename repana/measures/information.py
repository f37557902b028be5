"""Plug-in entropy and mutual information of labels, in nats."""

import numpy as np
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array

_FEW_LABELS = 100


def mutual_information(a: Array, b: Array) -> float:
    """Compute the plug-in mutual information of two vectors of labels.

    It is sum p(a, b) ln[p(a, b) / (p(a) p(b))], with counts for p. On independent labels it is not 0 but about
    (labels of a - 1)(labels of b - 1) / 2n, so compare it with the value for shuffled labels.

    Args:
        a: (n,) labels: integers, strings, or floats that repeat. Continuous values are refused.
        b: (n,) labels of the same rows.

    Returns:
        Nats, between 0 and the smaller of the two entropies.

    Examples:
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
    if isinstance(labels, Tensor):
        labels = labels.detach().cpu().double() if labels.is_floating_point() else labels.cpu()
    values = np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise RepanaError(f"{name} has shape {values.shape}. Pass a vector of labels that is not empty.")
    try:
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    except TypeError:
        raise RepanaError(f"{name} mixes kinds of label, such as text and None. Drop the rows without one.") from None
    # Rounded measurements repeat too, but far less than labels do.
    is_sparse = len(distinct) > max(_FEW_LABELS, np.sqrt(len(values))) or (counts == 1).sum() > len(values) / 2
    if is_sparse and any(isinstance(x, float | np.floating) and x % 1 > 0 for x in distinct):
        raise RepanaError(
            f"{name} holds continuous values, not labels: {len(distinct):,} different ones in {len(values):,} rows.",
            hint="Bin or cluster them first. If they are labels, pass them as integers or strings.",
        )
    return codes.astype(np.int64)
