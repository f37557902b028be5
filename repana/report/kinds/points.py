"""Two-dimensional projections of states, with one column per layer and one row per model."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from repana.report.scenes.looks import look
from repana.report.scenes.marks import COLUMN_WIDTH, PAGE_WIDTH, Axis, Cell, ColourScale, Look, Mark, Scene
from repana.results.charts import Panel, Plot
from repana.results.numbers import listed, number

_MAX_TAGS, _MAX_CLASSES = 7, 10
_OTHER = Look("#bfbfbf", "o", "none")
_NEIGHBOURS = 10


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "points", coloured by position, tag or class. Each layer is a frame."""
    (panel,) = plot.chart.panels
    models = plot.curves(panel)
    all_rows = pd.concat([rows for _, rows in models], ignore_index=True)
    values, at_output = all_rows[panel.colour], bool(all_rows["site"].eq("final").all())
    scale, palette = None, {}
    if panel.colour == "position":
        scale = ColourScale("Position (tokens)", 0, max(1, values.quantile(0.95)), "viridis_r")
    else:
        most = _MAX_CLASSES if panel.colour == "by_class" else _MAX_TAGS
        classes = sorted(values.value_counts().index[:most], key=_class_sort_key)
        palette = {name: replace(_OTHER, colour=look(index).colour) for index, name in enumerate(classes)}
    columns = max(rows["layer"].nunique() for _, rows in models)
    cells, frames = [], [dict[str, None]() for _ in range(columns)]
    for series, rows in models:
        name, texts = plot.names[series], plot.point_texts.get((series[0], series[1].partition(" ")[0]), {})
        for frame, (layer, points) in enumerate(rows.groupby("layer")):
            marks = list(_marks(_with_tips(points, panel, texts.get(panel.group, [])), panel, palette))
            y = Axis("" if at_output or frame else name, ticks={})
            title = name if at_output else f"Layer {layer}"
            cells.append(Cell(title, Axis(ticks={}), y, marks, [], scale, model=name, frame=frame, border="box"))
            frames[frame][str(layer)] = None
        cells += [Cell() for _ in range(columns - rows["layer"].nunique())]
    key = [(Look(marker="x", dash="none"), "masked")] if all_rows["masked"].eq(True).any() else []
    shared = Scene(cells, key=key, legend_title=panel.axis if panel.colour == "by_class" else "")
    if at_output:
        columns = min(len(cells), 4)
        return replace(shared, height=min(2.6, PAGE_WIDTH / columns) + 0.2, columns=columns, min_cell_width=1.3)
    width, names = PAGE_WIDTH if columns > 2 else COLUMN_WIDTH, tuple(f"Layer {listed(layers)}" for layers in frames)
    height = min(1.6, (width - 0.6) / columns) + 0.3
    return replace(shared, height=height, columns=columns, width=width, min_cell_width=1.0, frames=names)


def _with_tips(points: pd.DataFrame, panel: Panel, texts: list[str]) -> pd.DataFrame:
    """Give each point its passage, or where none was saved, its word. The panel's trustworthiness is left out."""
    tips = texts if len(texts) == len(points) else points.get("type", pd.Series("", points.index)).fillna("")
    if panel.colour == "position":
        tips = [f"{tip}\nposition {position:.0f}" for tip, position in zip(tips, points["position"], strict=True)]
    return points.drop(columns=["value", "low", "high", "chance", "n"]).assign(tip=tips)


def _marks(points: pd.DataFrame, panel: Panel, palette: Mapping[str, Look]) -> Iterator[Mark]:
    """Yield the points of each class, with the masked ones as crosses. Without a palette, there is one class."""
    values = points[panel.colour]
    parts = [(name, style, values == name) for name, style in palette.items()]
    parts.append(("other" if palette else "", _OTHER, ~values.isin(list(palette))))
    points = points if palette else points.assign(shade=values)
    for name, style, is_member in parts:
        for marker, is_masked in (("o", False), ("x", True)):
            if len(chosen := points[is_member & (points["masked"].eq(True) == is_masked)]):
                yield Mark("scatter", chosen, replace(style, marker=marker), str(name))


def _class_sort_key(name: str) -> tuple[float, str]:
    """Sort class names alphabetically, except ranges such as "9 to 20", which sort by their first number."""
    start = re.match(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?) to ", name)
    return float(start[1]) if start else 0.0, name


def describe(plot: Plot) -> list[str]:
    """Say how well the colours are separated in each model's first and last panel."""
    (panel,) = plot.chart.panels
    clauses = []
    for series, rows in plot.curves(panel):
        scores = {layer: _likeness(points, panel.colour) for layer, points in rows.groupby("layer")}
        locations = {layer: f"layer {layer}" for layer in sorted({min(scores), max(scores)})}
        locations = dict.fromkeys(locations, "the output") if rows["site"].eq("final").all() else locations
        ends = " and ".join(f"{number(scores[layer][0])} at {location}" for layer, location in locations.items())
        quantity = (
            "the mean difference in position to"
            if panel.colour == "position"
            else f"the share of the same {panel.axis} among"
        )
        chance = number(scores[max(scores)][1])
        clauses.append(
            f"{panel.title}, {plot.names[series]}: "
            f"{quantity} the {_NEIGHBOURS} nearest points is {ends} (chance {chance})"
        )
    return clauses


def _likeness(points: pd.DataFrame, colour: str) -> tuple[float, float]:
    """Compare points with their nearest neighbours, and with all other points (the chance level).

    Each result is the mean difference in position, or for other colourings, the fraction with the same label.
    """
    points = points.dropna(subset=colour)
    values = points[colour].to_numpy()
    pairs = np.abs(values[:, None] - values) if colour == "position" else values[:, None] == values
    if len(points) <= _NEIGHBOURS:
        return np.nan, np.nan
    return np.take_along_axis(pairs, nearest_points(points), 1).mean(), pairs[~np.eye(len(pairs), dtype=bool)].mean()


def nearest_points(points: pd.DataFrame, among: np.ndarray | bool = True) -> np.ndarray:
    """Return the indices of each point's nearest neighbours in the plot, among those allowed by `among`."""
    flat = points[["x", "y"]].to_numpy()
    distances = np.where(among, np.linalg.norm(flat[:, None] - flat, axis=2), np.inf)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(kind="stable")[:, :_NEIGHBOURS]
