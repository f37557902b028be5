"""Each dimension's density as stacked ridges, with one column per model and one row per kind of state."""

import numpy as np
import pandas as pd

from repana.report.scenes.looks import look_of
from repana.report.scenes.marks import Axis, Cell, Look, Mark, Scene
from repana.report.scenes.series import spaced_ticks
from repana.results.charts import Plot
from repana.results.numbers import number

_RIDGE_HEIGHT = 2.2  # in units of the distance between two ridges
_MAX_COLUMNS = 4
_QUANTILES = (np.arange(50) + 0.5) / 50


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "ridges"."""
    cells, extents = [], []
    for panel in plot.chart.panels:
        for series, rows in plot.curves(panel):
            sample = pd.concat(map(_sample, rows.to_dict("records")), ignore_index=True)
            last, name = int(rows["index"].max()), plot.names[series]
            ticks = {float(tick): str(tick) for tick in spaced_ticks(range(last + 1), 6)}
            y = Axis("Dimension", limits=(last + 0.5, -_RIDGE_HEIGHT - 0.5), ticks=ticks)
            ridges = Mark("density", sample, Look(look_of(plot, series).colour, size=_RIDGE_HEIGHT))
            cells.append(Cell(f"{name}\n{panel.title}", Axis(panel.axis), y, [ridges], model=name))
            extents.append(1.05 * float(sample["x"].abs().max()) or 1.0)
    # Share one x range unless the models' ranges differ greatly, so that widths can be compared.
    for cell, extent in zip(cells, extents, strict=True):
        extent = max(extents) if max(extents) < 4 * min(extents) else extent
        cell.x.limits = -extent, extent
    return Scene(cells, height=2.5, columns=min(len(plot.samples), _MAX_COLUMNS), min_cell_width=1.3)


def _sample(row: dict) -> pd.DataFrame:
    """Return evenly spaced quantiles of a dimension, from its histogram of space-separated `counts`."""
    counts = np.array(row["counts"].split(), dtype=float)
    edges = np.linspace(row["first_edge"], row["last_edge"], len(counts) + 1)
    shares = np.concatenate([[0], counts.cumsum() / max(counts.sum(), 1)])
    return pd.DataFrame({"x": np.interp(_QUANTILES, shares, edges), "y": row["index"]})


def describe(plot: Plot) -> list[str]:
    """Give the median range of a dimension, and the median distance of its centre from 0."""
    panel, clauses = plot.chart.panels[0], []
    for series, rows in plot.curves(panel):
        offset, width = rows["value"].abs().median(), (rows["last_edge"] - rows["first_edge"]).median()
        clauses.append(
            f"{panel.title}, {plot.names[series]}: a typical dimension is {number(width)} wide, "
            f"and centred {number(offset)} from 0"
        )
    return clauses
