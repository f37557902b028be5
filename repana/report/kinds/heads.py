"""Measures of attention heads as maps of block by head, with one map per measure and model."""

import pandas as pd

from repana.report.scenes.marks import Cell, ColourScale, Mark, Scene
from repana.report.scenes.series import heat_axis
from repana.results.charts import Plot
from repana.results.estimates import Estimate
from repana.results.numbers import number, number_range

_SHARES = ("induction", "previous_token", "first_token")
_MIN_TOP_SHARE = 0.5  # otherwise the highest of many unremarkable heads would stand out


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "heads". The maps of one measure share their colour scale."""
    cells, most_layers = [], 0
    for panel in plot.chart.panels:
        curves = plot.curves(panel)
        top = pd.concat([rows[["value", "chance"]] for _, rows in curves]).max(axis=None)
        colours = ColourScale(panel.axis, 0, max(top, _MIN_TOP_SHARE) if panel.measure in _SHARES else top)
        for series, rows in curves:
            layers, heads = range(rows["layer"].min(), rows["layer"].max() + 1), rows["head"].astype(int)
            tips = "block " + rows["layer"].astype(str) + ", head " + heads.astype(str)
            squares = rows.assign(x=heads, y=rows["layer"] - layers[0], shade=rows["value"], tip=tips)
            title = f"{plot.names[series]}\n{panel.title}" if len(plot.names) > 1 else panel.title
            x, y = heat_axis("Head", range(heads.max() + 1), 6), heat_axis("Block", layers)
            notes = [f"chance {number_range(rows['chance'])}"]
            cells.append(Cell(title, x, y, [Mark("heatmap", squares)], notes, colours, model=plot.names[series]))
            most_layers = max(most_layers, len(layers))
    columns = len(plot.samples) if 1 < len(plot.samples) <= 3 else None
    return Scene(cells, min(3.3, 1.6 + 0.05 * most_layers), columns)


def describe(plot: Plot) -> list[str]:
    """For each share of attention, name the highest head among those that are clearly above uniform attention."""
    clauses = []
    for panel in (panel for panel in plot.chart.panels if panel.measure in _SHARES):
        for series, rows in plot.curves(panel):
            name = f"{panel.title}, {plot.names[series]}" if len(plot.names) > 1 else panel.title
            heads = rows.sort_values("value", ascending=False, kind="stable").to_dict("records")
            clear = (row for row in heads if Estimate.from_row(row).exceeds(Estimate.exact(row["chance"]), len(heads)))
            if best := next(clear, None):
                clauses.append(
                    f"{name}: is highest for head {best['head']:.0f} of block {best['layer']}, at "
                    f"{number(best['value'])} (chance {number(best['chance'])})"
                )
            else:
                clauses.append(f"{name}: no clear excess over uniform attention in any head")
    return clauses
