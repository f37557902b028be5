"""What it costs to remove parts of a model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from repana.report.kinds import curves
from repana.report.scenes.looks import look
from repana.report.scenes.marks import Axis, Look, Mark, Scene
from repana.report.scenes.series import curve_marks, spaced_ticks, value_cell
from repana.results.charts import GREEDY_ORDER, INFLUENCE_ORDER, ModelStack, Panel, Plot
from repana.results.estimates import Estimate, pairs_among, ties_with_best
from repana.results.numbers import estimate, number, ranges

_ORDERS = (GREEDY_ORDER, INFLUENCE_ORDER)
_NAMED_BLOCKS = 5
_MAX_LABELLED_STEPS = 16


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "pruning": the cost against the number of removed blocks, for each model."""
    cells = []
    for panel in plot.chart.panels:
        for series, rows in plot.curves(panel):
            marks = []
            for index, order in enumerate(order for order in _ORDERS if len(_steps(rows, order))):
                steps = _steps(rows, order).assign(chance=None)
                steps = steps.assign(x=steps["index"], tip="without blocks " + steps["removed"].astype(str))
                marks += curve_marks(steps, look(index), order)
                labels = pd.DataFrame({"x": steps["x"], "y": steps["value"], "text": steps["layer"].astype(str)})
                style = Look(look(index).colour, "^" if index else "v", size=7)
                marks += [Mark("text", labels, style, order, "extra")] if len(steps) <= _MAX_LABELLED_STEPS else []
            ticks = {float(tick): str(tick) for tick in spaced_ticks(sorted(set(rows["index"].astype(int))), 8)}
            cell = value_cell(panel, Axis("Blocks removed", ticks=ticks), marks)
            cell.title = cell.model = _model_name(plot, series)
            cell.y.label = f"{panel.title}\n({panel.axis.lower()})"
            cells.append(cell)
    return Scene(cells, height=2.4)


def scene_of_removals(plot: Plot) -> Scene:
    """Describe a chart of the kind "removals". With several models and kinds of part, KL is left out."""
    if 1 < plot.stack_count < len(plot.samples):
        panels = tuple(panel for panel in plot.chart.panels if panel.measure != "kl")
        plot = replace(plot, chart=replace(plot.chart, panels=panels))
    removals = curves.scene(plot)
    for cell in removals.cells:
        cell.x.label = cell.x.label.replace("Layer", "Block")
    # A cost can be negative, and a linear axis would flatten the cheap parts, which are the ones of interest.
    for title in {cell.compared for cell in removals.cells if cell.y.scale == "linear"}:
        for cell in (cell for cell in removals.cells if cell.compared == title):
            is_large = plot.table["value"][plot.table["measure"] == plot.chart.panels[0].measure].max() > 1
            cell.y.scale = "asinh" if is_large else "linear"
    return removals


def describe(plot: Plot) -> list[str]:
    """Give the start of each greedy order with its cost, and say how well block influence predicted the costs."""
    clauses = []
    for panel in plot.chart.panels:
        for (model, stack), rows in plot.curves(panel):
            greedy, table = _steps(rows, GREEDY_ORDER).to_dict("records")[:_NAMED_BLOCKS], plot.table
            blocks = f"block{'s' if len(greedy) > 1 else ''} {', '.join(str(step['layer']) for step in greedy)}"
            clause = (
                f"{_model_name(plot, (model, stack))}: the greedy order starts with {blocks}, and the "
                f"{panel.title.lower()} after each removal is {', '.join(number(step['value']) for step in greedy)}"
            )
            own = table[(table["model"] == model) & (table["stack"] == stack)]
            for row in own[own["measure"] == "updates_spearman"].to_dict("records"):
                clause += (
                    f", while block influence has a rank correlation of {row['value']:.2f} with the cost of "
                    f"removing one block (p = {row['p_value']:.2g}), and {_compare_orders(rows)}"
                )
            clauses.append(clause)
    return clauses


def describe_removals(plot: Plot) -> list[str]:
    """Name the part of each kind whose removal costs most, and those that tie for costing least."""
    clauses = []
    for panel, series, parts, tied in _removals(plot):
        lowest, highest = (f"block {part['layer']} with {estimate(part)}" for part in (parts[0], parts[-1]))
        if len(parts) == 1:
            finding = lowest
        elif tied is None:
            finding = f"shows no clear difference between {lowest} and {highest}"
        else:
            finding = f"is highest for {highest} and lowest for {lowest}{f', tied with {tied}' if tied else ''}"
        clauses.append(f"{panel.title}, {plot.names[series]}: {finding}")
    return clauses


def tabulate_removals(plot: Plot) -> pd.DataFrame:
    """List the part of each kind whose removal costs most, the one that costs least, and its ties."""
    return pd.DataFrame(
        {
            "Removed": plot.names[series],
            "Measure": panel.title,
            "Costs most": f"block {parts[-1]['layer']}: {estimate(parts[-1])}",
            "Costs least": f"block {parts[0]['layer']}: {estimate(parts[0])}",
            "Tied for least": "all" if tied is None else tied or "none",
        }
        for panel, series, parts, tied in _removals(plot)
    )


def _removals(plot: Plot) -> Iterator[tuple[Panel, ModelStack, list[dict[Any, Any]], str | None]]:
    """Yield each series's rows from the cheapest, with the blocks that tie with it. None means that all do."""
    for series in plot.samples:
        panel, rows = next((one, rows) for one in plot.chart.panels if len(rows := one.rows(plot.table, series)))
        parts = rows.sort_values("value", kind="stable").to_dict("records")
        costs = [Estimate.from_row(part) for part in parts]
        is_tied = ties_with_best([cost * -1 for cost in costs])
        tied = ranges(part["layer"] for part, ties in zip(parts[1:], is_tied[1:], strict=True) if ties)
        yield panel, series, parts, ", ".join(tied) if costs[-1].exceeds(costs[0], pairs_among(len(parts))) else None


def _compare_orders(rows: pd.DataFrame) -> str:
    """Say from how many removed blocks on the order by block influence clearly costs more than the greedy one."""
    greedy, cheap = (_steps(rows, order).to_dict("records") for order in _ORDERS)
    for best, other in zip(greedy, cheap, strict=False):
        if Estimate.from_row(other).exceeds(Estimate.from_row(best), len(greedy)):
            cost = f"{number(other['value'])} against {number(best['value'])}"
            return f"its order first falls behind at removal {best['index']:.0f} ({cost})"
    return "its order is not clearly worse"


def _steps(rows: pd.DataFrame, order: str) -> pd.DataFrame:
    """Return the rows of one order, by the number of removed blocks."""
    return rows[rows["group"] == order].sort_values("index")


def _model_name(plot: Plot, series: ModelStack) -> str:
    """Return a stack's name without the site that the study's other chart adds to it."""
    return series[0] if plot.names[series] == "block" else plot.names[series].removesuffix(" (block)")
