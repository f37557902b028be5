"""Grids of projected states: layers across, models down."""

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
from repana.report.figures.canvas import number
from repana.results.charts import Plot

_MOST_TAGS, _MOST_CLASSES = 7, 12
_OTHER = "0.75"
_NEAR = 10


def draw(plot: Plot) -> Figure:
    (panel,) = plot.chart.panels
    models = plot.curves(panel)
    everything = pd.concat([rows for _, rows in models], ignore_index=True)
    columns = max(rows["layer"].nunique() for _, rows in models)
    at_output = bool(everything["site"].eq("final").all())
    figure, places = _grid(len(models), columns, at_output)
    values = everything[panel.colour]
    scale = ScalarMappable(Normalize(0, values.quantile(0.95)), "viridis_r") if panel.colour == "position" else None
    classes = (
        []
        if scale
        else sorted(
            values.value_counts().index[: _MOST_CLASSES if panel.colour == "by_class" else _MOST_TAGS], key=_in_order
        )
    )
    palette = {name: canvas.look(index)["color"] for index, name in enumerate(classes)}
    for row, (series, rows) in zip(places, models, strict=True):
        for axes, (layer, points) in zip(row, rows.groupby("layer"), strict=False):
            own = points[panel.colour]
            colours = (
                scale.to_rgba(own.to_numpy()) if scale else np.array([to_rgba(palette.get(v, _OTHER)) for v in own])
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
    entries += [(dot(_OTHER), "other")] * bool(classes and not values.isin(classes).all())
    entries += [(dot(canvas.GREY, "x"), "masked")] * bool(everything["masked"].eq(True).any())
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


def _grid(models: int, layers: int, at_output: bool) -> tuple[Figure, Any]:
    """A row of panels for each model. Where each has only its output, they stand side by side."""
    if at_output:
        columns = min(models, 4)
        figure, panels = canvas.grid(models, min(2.6, canvas.PAGE_WIDTH / columns) + 0.2, columns)
        return figure, [[axes] for axes in panels]
    width = canvas.PAGE_WIDTH if layers > 2 else canvas.COLUMN_WIDTH
    figure = canvas.Sheet(figsize=(width, models * (min(1.6, (width - 0.6) / layers) + 0.25) + 0.35))
    return figure, figure.subplots(models, layers, squeeze=False)


def _in_order(name: str) -> tuple[float, str]:
    """Ranges such as "9 to 20" go by their first number."""
    start = re.match(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?) to ", name)
    return float(start[1]) if start else 0.0, name


def describe(plot: Plot) -> list[str]:
    """How far the colours sort the points, in the first and the last panel of each row."""
    (panel,) = plot.chart.panels
    clauses = []
    for series, rows in plot.curves(panel):
        scores = {layer: _likeness(points, panel.colour) for layer, points in rows.groupby("layer")}
        places = {layer: f"layer {layer}" for layer in sorted({min(scores), max(scores)})}
        places = dict.fromkeys(places, "the output") if rows["site"].eq("final").all() else places
        ends = " and ".join(f"{number(scores[layer][0])} at {place}" for layer, place in places.items())
        what = (
            "the mean difference in position to"
            if panel.colour == "position"
            else f"the share of the same {panel.axis} among"
        )
        chance = number(scores[max(scores)][1])
        clauses.append(
            f"{panel.title}, {plot.names[series]}: {what} the {_NEAR} nearest points is {ends} (chance {chance})"
        )
    return clauses


def _likeness(points: pd.DataFrame, colour: str) -> tuple[float, float]:
    """Of each point to its nearest, and to all others."""
    points = points.dropna(subset=colour)
    values = points[colour].to_numpy()
    pairs = np.abs(values[:, None] - values) if colour == "position" else values[:, None] == values
    if len(points) <= _NEAR:
        return np.nan, np.nan
    return np.take_along_axis(pairs, nearest_points(points), 1).mean(), pairs[~np.eye(len(pairs), dtype=bool)].mean()


def nearest_points(points: pd.DataFrame, among: np.ndarray | bool = True) -> np.ndarray:
    """For each point, the places of its nearest others in the picture."""
    flat = points[["x", "y"]].to_numpy()
    distances = np.where(among, np.linalg.norm(flat[:, None] - flat, axis=2), np.inf)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(kind="stable")[:, :_NEAR]
