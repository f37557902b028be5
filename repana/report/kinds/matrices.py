"""Layer-by-layer similarity, within a model or between two, as heatmaps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from repana.report.scenes.marks import Cell, ColourScale, Look, Mark, Scene
from repana.report.scenes.series import heat_axis
from repana.results.charts import ModelStack, Panel, Plot
from repana.results.estimates import FALSE_ALARM_RATE
from repana.results.numbers import number

_BEST = Look("#e41a1c", "o", "none", size=5)


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "matrix". The heatmaps of one measure share their colour scale."""
    cells = []
    for panel in plot.chart.panels:
        matrices = list(_matrices(plot, (panel,)))
        values = pd.concat([rows["value"] for *_, rows in matrices])
        colours = ColourScale(panel.axis, min(values.min(), values.max() - 0.01), values.max())
        cells += [_cell(plot, panel, series, other, rows, colours) for _, series, other, rows in matrices]
    key = [(_BEST, "the best pair")] if any(len(cell.marks) > 1 for cell in cells) else []
    return Scene(cells, height=2.5 if len(cells) in (1, 2, 4) else 1.9, key=key)


def _cell(
    plot: Plot, panel: Panel, series: ModelStack, other: ModelStack, rows: pd.DataFrame, colours: ColourScale
) -> Cell:
    """Return the heatmap of one measure, with `series` on the y axis and `other` on the x axis."""
    rows = rows.astype({"other_layer": int})
    own, theirs = sorted(set(rows["layer"])), sorted(set(rows["other_layer"]))
    tips = "layers " + rows["layer"].astype(str) + " and " + rows["other_layer"].astype(str)
    x, y = rows["other_layer"].map(theirs.index), rows["layer"].map(own.index)
    marks = [Mark("heatmap", rows.assign(x=x, y=y, shade=rows["value"], tip=tips))]
    for best in _best_pairs(plot, panel, series):
        point = {"x": theirs.index(best["other_layer"]) + 0.5, "y": own.index(best["layer"]) + 0.5}
        marks.append(Mark("line", pd.DataFrame([point]), _BEST, role="extra"))
    if other == series:
        title, across, up = f"{plot.names[series]}\n{panel.title}", "Other layer", "Layer"
    else:
        title, across, up = panel.title, f"Layer of {plot.names[other]}", f"Layer of {plot.names[series]}"
    x_axis, y_axis = heat_axis(across, theirs, 7), heat_axis(up, own, 7)
    return Cell(title, x_axis, y_axis, marks, colours=colours, model=plot.names[series] if other == series else "")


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
