"""Plot and describe what it costs to remove parts of a model."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.options import SITES
from repana.report.figures import canvas, curves
from repana.results.charts import GREEDY_ORDER, INFLUENCE_ORDER, ModelStack, Plot
from repana.results.estimates import Estimate, pairs_among, ties_with_best
from repana.results.numbers import estimate, number

_ORDERS = (GREEDY_ORDER, INFLUENCE_ORDER)
_NAMED_BLOCKS = 5
_LINEAR_RANGE = 0.1  # where a cost can be negative, the axis is linear up to this value


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "pruning": the cost against the number of removed blocks, with a panel per model."""
    cells = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    figure, panels = canvas.grid(len(cells), height=2.4)
    for axes, (panel, series, rows) in zip(panels, cells, strict=True):
        for index, order in enumerate(_ORDERS):
            steps, look = _steps(rows, order), canvas.look(index)
            curves.draw_curve(axes, steps.assign(x=steps["index"]).drop(columns="chance"), look)
            for step in steps.to_dict("records"):
                style = {"textcoords": "offset points", "ha": "center", "fontsize": 7, "color": look["color"]}
                axes.annotate(step["layer"], (step["index"], step["value"]), (0, 5 if index else -10), **style)
        axes.set(title=canvas.literal(_model_name(plot, series)), xlabel="Blocks removed")
        axes.set_ylabel(f"{panel.title}\n({panel.axis.lower()})")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.margins(y=0.12)
    all_rows = pd.concat([rows for _, _, rows in cells])
    lines = [(Line2D([], [], **canvas.look(index)), order) for index, order in enumerate(_ORDERS)]
    drawn = [line for line in lines if line[1] in set(all_rows["group"])]
    canvas.legend(figure, [*drawn, *curves.key(all_rows.assign(chance=None))])
    return figure


def draw_removals(plot: Plot) -> Figure:
    """Draw a chart of the kind "removals". Several models get a panel for each kind of part, and a line each."""
    stacks = dict.fromkeys((model, stack.partition(" ")[0]) for model, stack in plot.samples)
    if len(stacks) > 1 and len(stacks) < len(plot.samples):
        stack_and_kind = plot.table["stack"].str.partition(" ")
        table = plot.table.assign(stack=stack_and_kind[0], group=stack_and_kind[2].replace("", "block"))
        panels = (
            replace(panel, title=f"{panel.title}, {kind}", group=kind)
            for panel in plot.chart.panels
            for kind in SITES
            if panel.measure != "kl"
        )
        names = {series: _model_name(plot, series) for series in stacks}
        plot = Plot.of_table(table, "removals", panels, names, plot.blocks)
    figure = curves.draw(plot)
    with_negatives = [axes for axes in figure.axes if axes.get_yscale() == "linear"]
    for axes in figure.axes:
        axes.set_xlabel(axes.get_xlabel().replace("Layer", "Block"))
    for axes in with_negatives:  # a linear axis would flatten the cheap parts, which are the ones of interest
        low, high = axes.get_ylim()
        if high > 10 * _LINEAR_RANGE:
            axes.set_yscale("symlog", linthresh=_LINEAR_RANGE, linscale=0.7)
            axes.set_ylim(max(low, min(0, axes.dataLim.ymin) - _LINEAR_RANGE / 4), 1.3 * high)
            axes.yaxis.set_major_formatter("{x:g}")
    return figure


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
    for series in plot.samples:
        panel, rows = next((one, rows) for one in plot.chart.panels if len(rows := one.rows(plot.table, series)))
        parts = rows.sort_values("value", kind="stable").to_dict("records")
        costs, name = [Estimate.from_row(part) for part in parts], f"{panel.title}, {plot.names[series]}"
        lowest, highest = (f"block {part['layer']} with {estimate(part)}" for part in (parts[0], parts[-1]))
        if len(parts) == 1:
            clauses.append(f"{name}: {lowest}")
        elif not costs[-1].exceeds(costs[0], pairs_among(len(parts))):
            clauses.append(f"{name}: shows no clear difference between {lowest} and {highest}")
        else:
            is_tied = ties_with_best([cost * -1 for cost in costs])
            tied = sorted(part["layer"] for part, ties in zip(parts[1:], is_tied[1:], strict=True) if ties)
            ties = f", tied with {', '.join(map(str, tied))}" if tied else ""
            clauses.append(f"{name}: is highest for {highest} and lowest for {lowest}{ties}")
    return clauses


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
