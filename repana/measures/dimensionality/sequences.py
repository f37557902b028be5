"""Measures of the states of one sequence: how many directions they span, and how sharply their path turns."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from repana._utils.errors import RepanaError
from repana.measures.arrays import Array, as_matrix, directions, safe_scale

MIN_LENGTH = 3
CHANCE_CURVATURE = 2 * math.pi / 3
"""The mean angle of any states in random order, because the three outer angles of a triangle sum to 2 pi."""


def matrix_entropy(x: Array) -> float:
    """Compute the normalised matrix entropy of the states of one sequence (Skean et al. 2025).

    The rows are centred and then scaled to length 1. The eigenvalues of their Gram matrix are divided by its trace,
    and their Shannon entropy by ln min(n, d). Negative entries of the Gram matrix are kept, as in the textbook form.
    Shifts, rotations and uniform scaling leave it unchanged.

    Args:
        x: (n, d) rows that are not all equal. It needs three rows and two columns.

    Returns:
        A value in [0, 1]: 0 if the rows lie on a line, and 1 if they use all directions equally. Centring removes one
        direction, so with n <= d the highest value is ln(n - 1) / ln n.

    Examples:
        >>> round(matrix_entropy([[1, 0], [0, 1], [-1, 0], [0, -1]]), 4)
        1.0
    """
    x = as_matrix(x, "x")
    if len(x) < MIN_LENGTH or x.shape[1] < 2:
        raise RepanaError(
            f"Matrix entropy got shape {tuple(x.shape)}.", hint="Pass at least three rows and two columns."
        )
    entropy = float(matrix_entropies(x[None]))
    if math.isnan(entropy):
        raise RepanaError("All rows of x are the same, so they have no matrix entropy.", hint="Pass rows that vary.")
    return entropy


def matrix_entropies(sequences: Tensor, rounding: float = 0) -> Tensor:
    """Return the matrix entropy of each of (count, length, width) sequences, or NaN for one that is constant.

    Rows count as equal if they differ by at most `rounding` times their length.
    """
    sequences = sequences.double() * safe_scale(sequences)
    shifted = sequences - sequences[:, :1]  # equal rows become exactly 0
    varies = (shifted.norm(dim=2) > rounding * sequences.norm(dim=2)).any(1)
    units = normalize(shifted - shifted.mean(1, keepdim=True), dim=2, eps=1e-100)
    short = units if units.shape[1] <= units.shape[2] else units.mT
    eigenvalues = torch.linalg.eigvalsh(short @ short.mT).clamp(min=0)
    entropies = torch.special.entr(eigenvalues / eigenvalues.sum(1, keepdim=True)).sum(1)
    return torch.where(varies, (entropies / math.log(short.shape[1])).clamp(max=1), math.nan)


def turning_angles(states: Tensor, rounding: float = 0) -> Tensor:
    """Return the angle, in radians, between the steps into and out of each row but the first and the last.

    It is NaN where any two of the three rows are equal, so that `CHANCE_CURVATURE` holds for the others. Rows count as
    equal if they differ by at most `rounding` times their length.
    """
    states = states * safe_scale(states)
    steps, radii = states.diff(dim=0), rounding * states.norm(dim=1)
    moves, leaves = steps.norm(dim=1) > radii[1:], (states[2:] - states[:-2]).norm(dim=1) > radii[2:]
    units = directions(steps)
    # Unlike the arccosine, this form stays precise near 0 and near pi.
    angles = 2 * torch.atan2((units[1:] - units[:-1]).norm(dim=1), (units[1:] + units[:-1]).norm(dim=1))
    return torch.where(moves[1:] & moves[:-1] & leaves, angles, math.nan)
