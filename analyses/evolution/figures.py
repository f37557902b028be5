"""The 14 figures of Voita et al. (2019), in the paper's order and layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analyses.evolution.tables import AGAIN, LM, MLM, PAIRS, TASKS, Tables
from repana.report.figures import canvas, curves, drawing, losses
from repana.results.charts import Panel, Plot

BLOCKS = 6
_NATS, _SHARE, _DISTANCE = "Mutual information (nats)", "Share of neighbours", "PWCCA distance"
_CHANGE = Panel("pwcca_distance", "", _DISTANCE, chance_aside=True)
_INFLUENCE = Panel("influence", "", "Influence", log=True, chance_aside=True)
_CCG = {"ccg": "Same supertag", "ccg_left": "Same left part", "ccg_right": "Same right part"}


def figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its file name."""
    results = tables.results
    # Only the plots of mutual information show layer 0.
    above_layer_0 = {name: table[table["layer"] > 0] for name, table in results.items()}
    information, neighbours = results["information"], above_layer_0["neighbours"]

    yield "01_input_token", _draw(information, "curves", Panel("input_token", "Input token", _NATS, chance_aside=True))
    yield "02_input_and_output", _input_and_output(information)
    yield (
        "03_distance_and_change",
        _distance_and_change(above_layer_0["distance"], results["change"].query("layer > 1")),
    )
    yield "04_change_by_frequency", _with_pair_labels(_draw_groups(results["change"], _CHANGE, "frequency"))
    yield "05_influence_by_frequency", _draw_groups(results["influence"], _INFLUENCE, "frequency")
    yield "06_influence_token_dropout", _draw_groups(results["influence_dropout"], _INFLUENCE, "frequency")
    panels = (
        Panel("token_identity", "(a) Same token", _SHARE, chance_aside=True),
        Panel("position", "(b) Distance in position", "Mean distance (tokens)", chance_aside=True),
    )
    figure = _draw(neighbours, "curves", *panels)
    figure.axes[1].invert_yaxis()
    yield "07_identity_and_position", figure
    yield "08_tsne_be", _draw(results["tsne_be"], "points", Panel("tsne", "", "", colour="type"))
    yield "09_tsne_it", _draw(results["tsne_it"], "points", Panel("tsne", "", "", colour="position"))
    sides = (Panel(f"{side}_token", f"Same token on the {side}", _SHARE) for side in ("left", "right"))
    yield "10_left_and_right", _draw(neighbours, "curves", *sides)
    yield "11_ccg", _draw(above_layer_0["neighbours_ccg"], "curves", *(Panel(*pair, _SHARE) for pair in _CCG.items()))
    yield "12_tsne_is", _tags_and_positions(results["tsne_is"])
    yield "13_change_by_pos", _with_pair_labels(_draw_groups(results["change_treebank"], _CHANGE, "class"))
    # In the LM, a final full stop has almost no influence, which would stretch a logarithmic axis.
    figure = _draw_groups(results["influence_treebank"], replace(_INFLUENCE, log=False), "class")
    for axes in figure.axes:
        axes.autoscale(axis="y")
    yield "14_influence_by_pos", figure
    yield "losses", losses.draw({task: tables.losses[tables.losses["model"] == task.lower()] for task in TASKS})


def _draw(table: pd.DataFrame, kind: str, *panels: Panel) -> Figure:
    """Draw the three objectives as a chart of the given kind, or a placeholder if there is no data."""
    stacks = dict(zip(table["model"], table["stack"], strict=True))
    names = {(task, stacks[task]): task for task in TASKS if task in stacks}
    plot = Plot.of_table(table, kind, panels, names, dict.fromkeys(names, BLOCKS))
    return drawing.draw(plot) if plot.chart.panels else _placeholder()


def _placeholder() -> Figure:
    """Return a figure that says that the sample was too small."""
    figure, (axes,) = canvas.grid(1)
    axes.set_axis_off()
    axes.text(0.5, 0.5, "Too few tokens at this size", ha="center")
    return figure


def _draw_groups(table: pd.DataFrame, panel: Panel, grouping: str) -> Figure:
    """Draw one panel per model, with a line for each group of `grouping`."""
    return _draw(table, "groups", replace(panel, where=("grouping", grouping)))


def _with_pair_labels(figure: Figure) -> Figure:
    """Label the x axis of every panel with pairs of layers, and return the figure."""
    for axes in figure.axes:
        _label_pairs(axes)
    return figure


def _label_pairs(axes: Axes) -> None:
    """Label the x axis with pairs of consecutive layers, such as 1 and 2."""
    uppers = range(2, BLOCKS + 1)
    axes.set_xticks(uppers, [f"{upper - 1}–{upper}" for upper in uppers])
    axes.set_xlabel("Layers")


def _select_rows(table: pd.DataFrame, model: str, measure: str, group: str = "all") -> pd.DataFrame:
    """Return the rows of one model, measure and group."""
    return table[(table["model"] == model) & (table["measure"] == measure) & (table["group"] == group)]


def _input_and_output(table: pd.DataFrame) -> Figure:
    """Plot mutual information with the input and the output token, each on its own y axis as in the paper."""
    figure, panels = canvas.grid(2, height=2.3)
    measures = {LM: ("input_token", "next_token"), MLM: ("replacement_token", "original_token")}
    looks = {"Input": canvas.look(6), "Output": canvas.look(3)}
    for left, (task, both) in zip(panels, measures.items(), strict=True):
        right = left.twinx()
        right.spines["right"].set_visible(True)
        right.grid(False)
        for axes, measure, (side, look) in zip((left, right), both, looks.items(), strict=True):
            rows = _select_rows(table, task, measure).drop(columns="ceiling")
            curves.draw_panel(
                axes, Panel(measure, "", f"MI with {side.lower()} (nats)"), [(rows, BLOCKS, look)], False, 13
            )
            axes.yaxis.label.set_color(look["color"])
        left.set_title(task)
    entries: list[tuple[Artist, str]] = [(Line2D([], [], **look), f"{side} token") for side, look in looks.items()]
    canvas.legend(figure, entries + curves.key(table.drop(columns="ceiling")))
    return figure


def _distance_and_change(distance: pd.DataFrame, change: pd.DataFrame) -> Figure:
    """Plot the PWCCA distance between models, and between consecutive layers of each model."""
    figure, (left, right) = canvas.grid(2, height=2.4)
    task_looks = {task: canvas.look(index) for index, task in enumerate(TASKS)}
    between = {pair: canvas.look(index) for index, pair in enumerate(PAIRS, start=len(task_looks))}
    pairs = between | {(task, AGAIN[task]): look for task, look in task_looks.items()}

    def draw(axes: Axes, title: str, lines: Sequence[tuple[pd.DataFrame, dict[str, object]]]) -> None:
        curves.draw_panel(
            axes,
            _CHANGE,
            [(curves.without_title_chance(_CHANGE, rows), BLOCKS, look) for rows, look in lines],
            False,
            13,
        )
        axes.set_title(curves.title_with_chance(title, _CHANGE, pd.concat(rows for rows, _ in lines)))

    measure = _CHANGE.measure
    draw(left, "(a) Between models", [(_select_rows(distance, a, measure, b), look) for (a, b), look in pairs.items()])
    draw(
        right, "(b) Between layers", [(_select_rows(change, task, measure), look) for task, look in task_looks.items()]
    )
    _label_pairs(right)
    entries: list[tuple[Artist, str]] = [(Line2D([], [], **look), "–".join(pair)) for pair, look in between.items()]
    entries += [(Line2D([], [], **look), f"{task} (in a: two seeds)") for task, look in task_looks.items()]
    canvas.legend(figure, entries + curves.key(curves.without_title_chance(_CHANGE, distance)))
    return figure


def _tags_and_positions(table: pd.DataFrame) -> Figure:
    """Plot t-SNE points with the supertag as hue, and later positions darker."""
    figure = _draw(table, "points", Panel("tsne", "", "", colour="ccg"))
    latest = max(1, table["position"].quantile(0.95))
    panels = (points for task in TASKS for _, points in table[table["model"] == task].groupby("layer"))
    for axes, points in zip(figure.axes, panels, strict=True):
        axes.collections[0].set_alpha(0.25 + 0.75 * (points["position"].to_numpy() / latest).clip(max=1))
    return figure
