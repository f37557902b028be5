"""The 14 figures of Voita et al. (2019), in the paper's order and layout."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.evolution.tables import AGAIN, LM, MLM, PAIRS, TASKS, Tables
from repana.report import kinds
from repana.report.figures import canvas, drawing, losses
from repana.report.scenes.looks import look
from repana.report.scenes.marks import Scene
from repana.report.scenes.scales import fit
from repana.report.scenes.series import depth_cell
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
    plot = _plot(table, kind, *panels)
    return drawing.draw(plot) if plot.chart.panels else _placeholder()


def _plot(table: pd.DataFrame, kind: str, *panels: Panel) -> Plot:
    """Return the plot of the three objectives."""
    stacks = dict(zip(table["model"], table["stack"], strict=True))
    names = {(task, stacks[task]): task for task in TASKS if task in stacks}
    return Plot.of_table(table, kind, panels, names, dict.fromkeys(names, BLOCKS))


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
    """Plot mutual information with the input and the output token. The paper puts the two on twin axes."""
    measures = {LM: ("input_token", "next_token"), MLM: ("replacement_token", "original_token")}
    cells = [
        depth_cell(
            Panel(both[side], f"{task}, {name} token", _NATS, chance_aside=True),
            [(_select_rows(table, task, both[side]).drop(columns="ceiling"), BLOCKS, look(TASKS.index(task)), task)],
        )
        for side, name in enumerate(("input", "output"))
        for task, both in measures.items()
    ]
    return drawing.draw_scene(fit(Scene(cells, height=1.8)))


def _distance_and_change(distance: pd.DataFrame, change: pd.DataFrame) -> Figure:
    """Plot the PWCCA distance between models, and between consecutive layers of each model."""
    measure, labels = _CHANGE.measure, {task: f"{task} (in a: two seeds)" for task in TASKS}
    pairs = {pair: (look(index), "–".join(pair)) for index, pair in enumerate(PAIRS, start=len(TASKS))}
    pairs |= {(task, AGAIN[task]): (look(index), labels[task]) for index, task in enumerate(TASKS)}
    models = [(_select_rows(distance, a, measure, b), BLOCKS, *style) for (a, b), style in pairs.items()]
    layers = [(_select_rows(change, task, measure), BLOCKS, look(TASKS.index(task)), labels[task]) for task in TASKS]
    cells = [
        depth_cell(replace(_CHANGE, title=title), [line for line in lines if len(line[0])])
        for title, lines in (("(a) Between models", models), ("(b) Between layers", layers))
    ]
    figure = drawing.draw_scene(fit(Scene(cells, height=2.4)))
    _label_pairs(figure.axes[1])
    return figure


def _tags_and_positions(table: pd.DataFrame) -> Figure:
    """Plot t-SNE points with the supertag as hue, and later positions darker."""
    scene = kinds.scene(_plot(table, "points", Panel("tsne", "", "", colour="ccg")))
    figure, latest = drawing.draw_scene(scene), max(1, table["position"].quantile(0.95))
    for axes, cell in zip(figure.axes, scene.cells, strict=True):
        for points, mark in zip(axes.collections, cell.marks, strict=True):
            points.set_alpha(0.25 + 0.75 * (mark.data["position"].to_numpy() / latest).clip(max=1))
    return figure
