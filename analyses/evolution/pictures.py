"""Summarize a t-SNE plot as a number, so that claims about it can be tested."""

import numpy as np
import pandas as pd

from analyses.claims import Point
from repana.measures import jackknife
from repana.report.kinds.points import nearest_points
from repana.results.estimates import Estimate


def sorting(table: pd.DataFrame, model: str, layer: int, column: str, masked: bool = False) -> Point:
    """Measure how well a plot groups its points by `column`, from 0 (chance) to 1 (neighbours always agree).

    Either the `masked` points or the unmasked ones are scored, and neighbours are always unmasked. The interval covers
    the sampling of points, but not variation between t-SNE seeds.
    """
    points = table[(table["model"] == model) & (table["layer"] == layer)].dropna(subset=column)
    is_masked = points["masked"].eq(True).to_numpy()
    scored, values = is_masked == masked, points[column].to_numpy()
    differences = np.abs(values[:, None] - values) if column == "position" else values[:, None] != values
    eligible = scored[:, None] & ~is_masked
    if not differences[eligible].any():
        raise LookupError(column)
    near = np.zeros_like(eligible)
    np.put_along_axis(near, nearest_points(points, among=~is_masked), True, 1)
    replicates = 1 - _pair_mean_replicates(near & eligible, differences) / _pair_mean_replicates(eligible, differences)
    name = f"{model} sorting of {'masked ' if masked else ''}points by {column} at layer {layer}:"
    return Point(name, Estimate.from_replicates(replicates))


def _pair_mean_replicates(pairs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of the mean over `pairs`. A pair is left out if either point is."""
    first, second = (side % jackknife.GROUPS for side in pairs.nonzero())
    return jackknife.over_listed_pairs(first, second, values[pairs]) / jackknife.over_listed_pairs(first, second)
