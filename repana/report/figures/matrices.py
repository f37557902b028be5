"""Plot layer-by-layer similarity, within a model or between two, as heatmaps with one colour scale."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from repana.report.figures import canvas
from repana.results.charts import ModelStack, Panel, Plot
from repana.results.estimates import FALSE_ALARM_RATE
from repana.results.numbers import number


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "matrix"."""
    matrices = list(_matrices(plot, plot.chart.panels))
    figure, panels = canvas.grid(len(matrices), height=2.5 if len(matrices) in (1, 2, 4) else 2.0)
    for axes, (panel, series, other, rows) in zip(panels, matrices, strict=True):
        matrix = rows.pivot(index="layer", columns="other_layer", values="value")
        image = axes.imshow(matrix, vmin=0, vmax=1, origin="lower", aspect=matrix.shape[1] / len(matrix))
        for best in _best_pairs(plot, panel, series):
            place = matrix.columns.get_loc(best["other_layer"]), matrix.index.get_loc(best["layer"])
            axes.plot(*place, marker="o", markerfacecolor="none", markeredgecolor="red", markersize=6, clip_on=False)
        relative = plot.blocks[series] != plot.blocks[other]
        for axis, layers, owner in ((axes.xaxis, matrix.columns, other), (axes.yaxis, matrix.index, series)):
            _set_ticks(axis, layers.to_numpy(), plot.blocks[owner] if relative else None)
            label = f"{canvas.literal(plot.names[owner], 26)}\n{'relative depth' if relative else 'layer'}"
            axis.set_label_text(label if other != series else "Layer" if axis is axes.yaxis else "Other layer")
        axes.set_title(panel.title if other != series else f"{canvas.literal(plot.names[series], 26)}\n{panel.title}")
    figure.colorbar(image, ax=panels, label=plot.chart.panels[0].axis, shrink=0.8, aspect=30)
    return figure


def describe(plot: Plot) -> list[str]:
    """Name the least similar layers within a model, or the most similar layers between two models.

    A pair that the study has tested comes first. Of the untested measures only the first is used, because the extremes
    of the others often reflect a few very large dimensions.
    """
    clauses = [
        f"{panel.title}: layer {int(best['layer'])} of {plot.names[series]} and layer {int(best['other_layer'])} of "
        f"{plot.names[other]} match best, at {number(best['value'])}, "
        f"{'clearly' if best['p_value'] <= FALSE_ALARM_RATE else 'not clearly'} above the best pair of unrelated "
        f"models (chance {number(best['chance'])}, permutation p = {best['p_value']:.2g})"
        for panel, series, other, _ in _matrices(plot, plot.chart.panels)
        for best in _best_pairs(plot, panel, series)
    ]
    for panel, series, other, rows in _matrices(plot, plot.chart.panels[:1]):
        cell = rows.loc[rows["value"].idxmin() if other == series else rows["value"].idxmax()]
        layer, other_layer = int(cell["layer"]), int(cell["other_layer"])
        if other == series:
            which = (
                f"layers {min(layer, other_layer)} and {max(layer, other_layer)} of {plot.names[series]} are the least"
            )
        else:
            which = f"layer {layer} of {plot.names[series]} and layer {other_layer} of {plot.names[other]} are the most"
        value, chance = number(cell["value"]), number(cell["chance"])
        clauses.append(f"{panel.title}: in this sample, {which} similar, at {value} (chance {chance}, not tested)")
    return clauses


def _best_pairs(plot: Plot, panel: Panel, series: ModelStack) -> list[dict[Any, Any]]:
    """Return the row `best_MEASURE` for a heatmap's highest cell, if the study tested that cell."""
    return replace(panel, measure=f"best_{panel.measure}").rows(plot.table, series).to_dict("records")


def _matrices(plot: Plot, panels: tuple[Panel, ...]) -> Iterator[tuple[Panel, ModelStack, ModelStack, pd.DataFrame]]:
    """Yield (panel, model on the y axis, model on the x axis, rows) for each heatmap."""
    for panel in panels:
        for series, rows in plot.curves(panel):
            other = (rows["other_model"].iloc[0], rows["other_stack"].iloc[0]) if "other_model" in rows else series
            yield panel, series, other, rows


def _set_ticks(axis: Axis, layers: np.ndarray, blocks: int | None) -> None:
    """Label an axis with layer numbers, or with relative depth if the number of `blocks` is given."""
    positions = np.arange(len(layers))
    if blocks is None:
        positions = positions[:: 1 if len(layers) <= 8 else 2]
        axis.set_ticks(positions, [f"{layer:g}" for layer in layers[positions]])
    else:
        positions = np.unique([0, len(layers) // 2, len(layers) - 1])
        axis.set_ticks(positions, [f"{layer / blocks:.2g}" for layer in layers[positions]])
