"""What a t-SNE picture shows, as a number that a claim can be tested on."""

import numpy as np
import pandas as pd

from analyses.claims import Point
from repana.measures import jackknife
from repana.report.figures.points import nearest_points
from repana.results.estimates import Estimate


def sorting(table: pd.DataFrame, model: str, layer: int, column: str, masked: bool = False) -> Point:
    """How far the nearest points share a point's `column`: 0 is chance, and 1 is always.

    The points that are judged are the `masked` ones or the others, always among the others. The interval covers the
    choice of points, and not t-SNE's own luck.
    """
    points = table[(table["model"] == model) & (table["layer"] == layer)].dropna(subset=column)
    hidden = points["masked"].eq(True).to_numpy()
    judged, values = hidden == masked, points[column].to_numpy()
    unlike = np.abs(values[:, None] - values) if column == "position" else values[:, None] != values
    among = judged[:, None] & ~hidden
    if not unlike[among].any():
        raise LookupError(column)
    near = np.zeros_like(among)
    np.put_along_axis(near, nearest_points(points, among=~hidden), True, 1)
    replicates = 1 - _mean_over(near & among, unlike) / _mean_over(among, unlike)
    name = f"{model} sorting of {'masked ' * masked}points by {column} at layer {layer}:"
    return Point(name, Estimate.from_replicates(replicates))


def _mean_over(pairs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replicates. A pair leaves with either of its points, since two near points are each other's evidence."""
    first, second = (side % jackknife.GROUPS for side in pairs.nonzero())
    return jackknife.over_listed_pairs(first, second, values[pairs]) / jackknife.over_listed_pairs(first, second)
