"""Plot two-dimensional projections of states, with one column per layer and one row per model."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas
from repana.results.charts import Plot
from repana.results.numbers import number

_MAX_TAGS, _MAX_CLASSES = 7, 12
_OTHER_COLOUR = "0.75"
_NEIGHBOURS = 10


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "points", coloured by position, tag or class."""
    (panel,) = plot.chart.panels
    models = plot.curves(panel)
    all_rows = pd.concat([rows for _, rows in models], ignore_index=True)
    columns = max(rows["layer"].nunique() for _, rows in models)
    at_output = bool(all_rows["site"].eq("final").all())
    figure, axes_rows = _create_grid(len(models), columns, at_output)
    values = all_rows[panel.colour]
    scale = ScalarMappable(Normalize(0, values.quantile(0.95)), "viridis_r") if panel.colour == "position" else None
    max_colours = _MAX_CLASSES if panel.colour == "by_class" else _MAX_TAGS
    classes = [] if scale else sorted(values.value_counts().index[:max_colours], key=_class_sort_key)
    palette = {name: canvas.look(index)["color"] for index, name in enumerate(classes)}
    for row, (series, rows) in zip(axes_rows, models, strict=True):
        for axes, (layer, points) in zip(row, rows.groupby("layer"), strict=False):
            labels = points[panel.colour]
            colours = (
                scale.to_rgba(labels.to_numpy())
                if scale
                else np.array([to_rgba(palette.get(label, _OTHER_COLOUR)) for label in labels])
            )
            masked = points["masked"].eq(True).to_numpy()
            for chosen, style in (
                (~masked, {"s": 4, "linewidths": 0}),
                (masked, {"s": 9, "marker": "x", "linewidths": 0.6}),
            ):
                axes.scatter(points["x"][chosen], points["y"][chosen], c=colours[chosen], rasterized=True, **style)
            axes.set(
                xticks=[], yticks=[], title=canvas.literal(plot.names[series], 24) if at_output else f"Layer {layer}"
            )
            axes.spines[:].set(visible=True, color="0.8")
        for unused in row[rows["layer"].nunique() :]:
            unused.set_axis_off()
        row[0].set_ylabel("" if at_output else canvas.literal(plot.names[series], 17))

    def dot(colour: str, marker: str = "o") -> Artist:
        return Line2D([], [], color=colour, marker=marker, linestyle="")

    entries = [(dot("none"), f"{panel.axis}:")] if panel.colour == "by_class" else []
    entries += [(dot(colour), name) for name, colour in palette.items()]
    if classes and not values.isin(classes).all():
        entries.append((dot(_OTHER_COLOUR), "other"))
    if all_rows["masked"].eq(True).any():
        entries.append((dot(canvas.GREY, "x"), "masked"))
    if scale:
        figure.colorbar(
            scale,
            ax=figure.axes,
            label="Position (tokens)",
            extend="max",
            aspect=12 * len(models),
            ticks=MaxNLocator(4, integer=True),
        )
    if entries:
        canvas.legend(figure, entries)
    return figure


def _create_grid(models: int, layers: int, at_output: bool) -> tuple[Figure, Any]:
    """Create one row of panels per model. If only the final layer is shown, the models stand side by side."""
    if at_output:
        columns = min(models, 4)
        figure, panels = canvas.grid(models, min(2.6, canvas.PAGE_WIDTH / columns) + 0.2, columns)
        return figure, [[axes] for axes in panels]
    width = canvas.PAGE_WIDTH if layers > 2 else canvas.COLUMN_WIDTH
    figure = canvas.Sheet(figsize=(width, models * (min(1.6, (width - 0.6) / layers) + 0.25) + 0.35))
    return figure, figure.subplots(models, layers, squeeze=False)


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
