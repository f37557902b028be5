"""One value per model: as a row of a dot plot, or as a point against a second measure."""

from dataclasses import replace

import pandas as pd

from repana.report.scenes.looks import look_of
from repana.report.scenes.marks import Axis, Look, Mark, Scene
from repana.report.scenes.series import dot_cell, dot_marks, value_cell
from repana.results.charts import ModelStack, Panel, Plot
from repana.results.numbers import estimate, number, number_range
from repana.results.tables import BESIDE_SUFFIXES

_TRIVIAL = Look(dash="dashdot", width=0.8)


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "models", with one panel per measure and one row per model."""
    tables = {panel: _row_per_model(plot, panel) for panel in plot.chart.panels}
    shown, cells, key = _ranked(plot, list(tables.values())), [], []
    for panel, rows in tables.items():
        marks = [
            mark
            for series, row in rows.to_dict("index").items()
            for mark in dot_marks(
                pd.DataFrame([row | {"y": shown.index(series)}]), look_of(plot, series), plot.names[series], 0.5
            )
        ]
        if trivial := _trivial(rows):
            name, value = trivial
            marks.append(
                Mark("line", pd.DataFrame({"x": value, "y": [-0.5, len(shown) - 0.5]}), _TRIVIAL, role="extra")
            )
            key.append((_TRIVIAL, name))
        cells.append(dot_cell(panel, [plot.names[series] for series in shown], marks))
    return Scene(cells, height=0.95 + 0.17 * len(shown), key=key, names_in_legend=False)


def tabulate(plot: Plot) -> pd.DataFrame:
    """List each model's value in each panel. A ranking also says whether a model is clearly ahead of the next."""
    tables = {panel: _row_per_model(plot, panel) for panel in plot.chart.panels}
    first, shown, lines = next(iter(tables.values())), _ranked(plot, list(tables.values())), []
    for series in shown:
        line = {"Model": plot.names[series]}
        for panel, rows in tables.items():
            is_known = panel.axis in panel.title or (len(tables) > 1 and len({one.axis for one in tables}) == 1)
            heading = panel.title if is_known else f"{panel.title} ({panel.axis})"
            line[heading] = estimate(rows.loc[series]) if series in rows.index else ""
        if "rank" in first and series in first.index:
            lead = "" if series == shown[-1] else "no" if first.loc[series, "ties_next"] else "yes"
            rank = {"Rank": f"{first.loc[series, 'rank']:.0f}"}
            line = rank | dict(list(line.items())[:2]) | {"Clearly ahead of the next": lead} | line
        lines.append(line)
    if trivial := _trivial(first):
        lines.append(dict(zip(lines[0], (trivial[0], number(trivial[1])), strict=False)))
    return pd.DataFrame(lines).fillna("")


def _trivial(rows: pd.DataFrame) -> tuple[str, float] | None:
    """Return the name and the score of the trivial method that a panel's models are compared with, if it has one."""
    known = rows.reindex(columns=["trivial_method", "trivial"]).dropna()
    return next(known.itertuples(index=False, name=None), None)


def _ranked(plot: Plot, tables: list[pd.DataFrame]) -> list[ModelStack]:
    """Return the models that have a row in some table, in the order of the first table's ranks if it has any."""
    shown = [series for series in plot.samples if any(series in rows.index for rows in tables)]
    return sorted(shown, key=lambda series: tables[0]["rank"].get(series, len(shown))) if "rank" in tables[0] else shown


def describe(plot: Plot) -> list[str]:
    """Give each model's value in the first panel and, in a ranking, whether it is clearly ahead of the next.

    The measures that are stored beside that value follow it.
    """
    panel = plot.chart.panels[0]
    beside = {other.title: _row_per_model(plot, other) for other in plot.chart.panels if _is_beside(plot, other)}
    rows = _row_per_model(plot, panel)
    rows = rows.sort_values("rank") if "rank" in rows else rows
    clauses = []
    for position, (series, row) in enumerate(rows.iterrows(), start=1):
        clause = f"{plot.names[series]} {estimate(row)}"
        if "rank" in rows and position < len(rows):
            clause += ", not clearly ahead of the next" if row["ties_next"] else ", clearly ahead of the next"
        for title, values in beside.items():
            clause += f". {title} {estimate(values.loc[series])}" if series in values.index else ""
        clauses.append(f"{panel.title} ({panel.axis}): {clause}" if position == 1 else clause)
    return clauses


def scene_against(plot: Plot) -> Scene:
    """Describe a chart of the kind "against": `value` against a second quantity in `x`, `x_low` and `x_high`."""
    cells = []
    for panel in plot.chart.panels:
        rows, marks = _row_per_model(plot, panel), []
        for series, row in rows.to_dict("index").items():
            point = pd.DataFrame([row | {"y": row["value"], "y_low": row["low"], "y_high": row["high"]}])
            marks.append(Mark("line", point, replace(look_of(plot, series), dash="none"), plot.names[series]))
        cells.append(value_cell(panel, Axis(panel.across), marks))
        cells[-1].notes.append(f"chance {number_range(rows['chance'])}")
    return Scene(cells, height=2.4)


def describe_against(plot: Plot) -> list[str]:
    """Give the values of the leftmost and the rightmost model."""
    panel = plot.chart.panels[0]
    ends = _row_per_model(plot, panel).sort_values("x").iloc[[0, -1]].iterrows()
    return [f"{plot.names[series]}: {number(row['value'])} at {number(row['x'])}" for series, row in ends]


def _row_per_model(plot: Plot, panel: Panel) -> pd.DataFrame:
    """Return each model's last result row in a panel, indexed by (model, stack)."""
    if _is_beside(plot, panel):
        rows = _row_per_model(plot, replace(panel, measure=plot.chart.panels[0].measure)).dropna(subset=panel.measure)
        return rows.assign(**{key: rows[panel.measure + suffix] for key, suffix in BESIDE_SUFFIXES.items()})
    last_rows: dict[ModelStack, pd.Series] = {series: rows.iloc[-1] for series, rows in plot.curves(panel)}
    return pd.DataFrame(list(last_rows.values()), pd.MultiIndex.from_tuples(list(last_rows)))


def _is_beside(plot: Plot, panel: Panel) -> bool:
    """Return whether a panel's measure is stored in columns of the first panel's rows, and not in rows of its own."""
    return panel.measure != plot.chart.panels[0].measure and f"{panel.measure}_chance" in plot.table
