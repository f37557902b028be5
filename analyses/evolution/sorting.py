"""Summarize a t-SNE plot as a number, so that claims about it can be tested."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from repana.measures import jackknife
from repana.report.kinds.points import nearest_points
from repana.results.estimates import replicates_as_text

_SCORES = {
    "by_word": ("be", "type", False),
    "masked_by_word": ("be", "type", True),
    "by_position": ("it", "position", False),
    "by_supertag": ("is", "ccg", False),
}
"""For each measure: its plot, the column that points are compared on, and whether the masked points are scored."""


def sorting_table(plots: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a result table with the score of every panel of the scatter plots, which are given by name."""
    rows = []
    for measure, (plot, column, masked) in _SCORES.items():
        for _, points in plots[plot].groupby(["model", "seed", "layer"], sort=False):
            if (replicates := sorting(points, column, masked)) is not None:
                panel = points.iloc[0][["model", "stack", "site", "layer", "group", "n", "seed"]].to_dict()
                score = {**jackknife.estimate(replicates), "chance": 0, "replicates": replicates_as_text(replicates)}
                rows.append({**panel, "measure": measure, **score})
    return pd.DataFrame(rows)


def sorting(points: pd.DataFrame, column: str, masked: bool = False) -> np.ndarray | None:
    """Measure how well one panel groups its points by `column`, from 0 (chance) to 1 (neighbours always agree).

    Either the `masked` points or the unmasked ones are scored, and neighbours are always unmasked.

    Returns:
        Jackknife replicates, or None if there is nothing to score. They cover the sampling of points, but not variation
        between t-SNE seeds.
    """
    points = points.dropna(subset=column)
    is_masked = points["masked"].eq(True).to_numpy()
    scored, values = is_masked == masked, points[column].to_numpy()
    differences = np.abs(values[:, None] - values) if column == "position" else values[:, None] != values
    eligible = scored[:, None] & ~is_masked
    if not differences[eligible].any():
        return None
    near = np.zeros_like(eligible)
    np.put_along_axis(near, nearest_points(points, among=~is_masked), True, 1)
    return 1 - _pair_mean_replicates(near & eligible, differences) / _pair_mean_replicates(eligible, differences)


def _pair_mean_replicates(pairs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of the mean over `pairs`. A pair is left out if either point is."""
    first, second = (side % jackknife.GROUPS for side in pairs.nonzero())
    return jackknife.over_listed_pairs(first, second, values[pairs]) / jackknife.over_listed_pairs(first, second)
