"""A measure against the column `index` instead of depth, with one line per model."""

import pandas as pd

from repana.report.scenes.looks import look_of
from repana.report.scenes.marks import Axis, Scene
from repana.report.scenes.series import curve_marks, uncrowded, value_cell
from repana.results.charts import Plot
from repana.results.numbers import number

_MAX_SETTINGS = 10
_LOG_AXIS_FLOOR = 1e-4  # relative to the largest value; smaller values are directions that a norm removed


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "overlay"."""
    cells = []
    for panel in plot.chart.panels:
        all_rows = pd.concat([rows for _, rows in plot.curves(panel)])
        floor, indices = _LOG_AXIS_FLOOR * all_rows["value"].max(), sorted(set(all_rows["index"]))
        is_categorical = len(indices) <= _MAX_SETTINGS  # a few settings, which may be unevenly spaced
        log, marks = panel.log and floor > 0, []
        for series, rows in plot.curves(panel):
            x = rows["index"].map(indices.index) if is_categorical else rows["index"]
            rows = rows.assign(x=x, tip=[f"{panel.across} {index:g}" for index in rows["index"]])
            marks += curve_marks(
                rows[rows["value"] > floor] if log else rows, look_of(plot, series), plot.names[series]
            )
        ticks = {float(position): f"{index:g}" for position, index in enumerate(indices)} if is_categorical else None
        cells += uncrowded(value_cell(panel, Axis(panel.across, ticks=ticks), marks, log))
    return Scene(cells)


def describe(plot: Plot) -> list[str]:
    """Give each model's minimum, maximum and median in the first panel."""
    panel = plot.chart.panels[0]
    return [
        f"{panel.title}, {plot.names[series]}: from {number(rows['value'].min())} to {number(rows['value'].max())}, "
        f"with median {number(rows['value'].median())}"
        for series, rows in plot.curves(panel)
    ]
