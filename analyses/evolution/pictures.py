"""What a t-SNE picture shows, as a number that a claim can be tested on."""

import numpy as np
import pandas as pd

from analyses.claims import Point
from repana.measures import jackknife
from repana.report.points import nearest_points


def sorting(table: pd.DataFrame, model: str, layer: int, column: str, masked: bool = False) -> Point:
    """How far the nearest points share a point's `column`: 0 is chance, and 1 is always.

    The points that are judged are the `masked` ones or the others, always among the others. The interval covers the
    choice of points, and not t-SNE's own luck.
    """
    points = table[(table["model"] == model) & (table["layer"] == layer)].dropna(subset=column)
    hidden = points["masked"].eq(True).to_numpy()
    judged, values = hidden == masked, points[column].to_numpy()
    unlike = np.abs(values[:, None] - values) if column == "position" else values[:, None] != values
    chance = unlike[judged][:, ~hidden].mean(1) if judged.any() else np.zeros(1)
    if not chance.any():
        raise LookupError(column)
    near = np.take_along_axis(unlike, nearest_points(points, among=~hidden), 1)[judged].mean(1)
    replicates = jackknife.over_rows(
        lambda a, b: 1 - a.sum() / b.sum(), np.arange(len(near)) % jackknife.GROUPS, near, chance
    )
    name = f"{model} sorting of {'masked ' * masked}points by {column} at layer {layer}:"
    return Point(name, replicates[0], *jackknife.interval(replicates))
