"""Fit the scaling law loss = alpha * encoder^-p_e * decoder^-p_d + floor, with sizes relative to a base model."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares

PARAMETERS = ("alpha", "p_e", "p_d", "floor")
FEWEST_SIZES = len(PARAMETERS) + 1


def predicted(parameters: np.ndarray, sizes: np.ndarray) -> Any:
    """Return the loss that the law predicts for (models, 2) relative encoder and decoder sizes."""
    return parameters[0] * (sizes ** -parameters[1:3]).prod(1) + parameters[3]


def fit(sizes: np.ndarray, losses: np.ndarray, resamples: int = 300) -> np.ndarray:
    """Fit the law by non-negative least squares, and bootstrap its residuals.

    Returns:
        (1 + resamples, 4) parameters: the fit, followed by the fit to each resample.
    """

    def solve(targets: np.ndarray, start: np.ndarray) -> Any:
        return least_squares(
            lambda parameters: predicted(parameters, sizes) - targets, start, bounds=(0, np.inf), max_nfev=200
        )

    starts = (np.array([(1 - share) * losses.mean(), 0.2, 0.2, share * losses.mean()]) for share in (0.1, 0.5, 0.9))
    best = min((solve(losses, start) for start in starts), key=lambda solution: solution.cost).x
    curve, rng = predicted(best, sizes), np.random.default_rng(0)
    # With four parameters and so few models, the residuals understate the errors, and their scale is itself uncertain.
    # Each resample therefore also draws a scale, which gives a Student's t interval.
    freedom = len(losses) - len(PARAMETERS)
    spreads = np.sqrt(len(losses) / rng.chisquare(freedom, resamples))
    draws = (curve + spread * rng.choice(losses - curve, len(losses)) for spread in spreads)
    return np.array([best, *(solve(targets, best).x for targets in draws)])


def estimate(values: np.ndarray) -> dict[str, float]:
    """Return the value and the 95% percentile interval of one column of `fit`'s result."""
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return {"value": values[0], "low": low, "high": high}
