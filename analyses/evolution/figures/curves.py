"""The figures that compare the objectives line by line, and those about training."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from analyses.evolution.figures.lines import (
    DISTANCE,
    LOOKS,
    NATS,
    SHARE,
    Line,
    by_task,
    cells_of,
    ordered_looks,
    scene_of,
    select,
)
from analyses.evolution.tables import CHANGE, LM, MLM, OTHER_SEED, PAIRS, STAGES, TASKS, Tables
from repana.report.scenes.looks import look
from repana.report.scenes.marks import Axis, Cell, Mark, Scene
from repana.results.charts import Panel

_VARIANCE = "Share of the variance"
_CCG = {"ccg": "Same supertag", "ccg_left": "Same left part", "ccg_right": "Same right part"}


def scenes(tables: Tables) -> Iterator[tuple[str, Scene]]:
    """Yield figures 1 to 3, 7, 10 and 11, and for trained models, the development of their curves and their losses."""

    def side_by_side(name: str, *panels: Panel, first: int = 1) -> Scene:
        aside = (replace(panel, chance_aside=True) for panel in panels)
        return scene_of([cell for panel in aside for cell in by_task(tables, name, panel, first=first)])

    information = Panel("input_token", "Information about the input token", NATS)
    variance = Panel("input_variance", "Variance that the input token explains", _VARIANCE)
    yield "01_input_token", side_by_side("information", information, variance, first=0)
    yield "02_input_and_output", _input_and_output(tables)
    yield "03_distance_and_change", _distance_and_change(tables)
    position = Panel("position", "(b) Distance in position", "Mean distance (tokens)")
    yield (
        "07_identity_and_position",
        side_by_side("neighbours", Panel("token_identity", "(a) Same token", SHARE), position),
    )
    sides = (Panel(f"{side}_token", f"Same token on the {side}", SHARE) for side in ("left", "right"))
    yield "10_left_and_right", side_by_side("neighbours", *sides)
    yield "11_ccg", side_by_side("neighbours_ccg", *(Panel(*pair, SHARE) for pair in _CCG.items()))
    if "development" in tables.results:
        yield "development", _development(tables)
        yield "losses", _losses(tables.listing("losses"))


def _input_and_output(tables: Tables) -> Scene:
    """Give the input and the output token a panel each. On the paper's twin axes, curves cross that do not."""
    panels = (
        (LM, "input_token", "input token"),
        (MLM, "replacement_token", "random replacement"),
        (LM, "next_token", "next token"),
        (MLM, "original_token", "original token"),
    )
    cells = []
    for task, measure, name in panels:
        panel = Panel(measure, f"{tables.names[task]}: {name}", NATS, chance_aside=True)
        cells += by_task(tables, "information", panel, [task], first=0)
    return scene_of(cells, height=2.1)


def _distance_and_change(tables: Tables) -> Scene:
    """Plot the distance between models that started from different seeds, and between consecutive layers."""
    panel, cells = Panel(CHANGE, "(a) Between models", DISTANCE, chance_aside=True), []
    if "distance" in tables.results:
        styles = {pair: (look(index), "–".join(pair)) for index, pair in enumerate(PAIRS, start=len(TASKS))}
        styles |= {(task, task): (replace(LOOKS[task], dash="dashed"), f"{task}, two seeds") for task in TASKS}
        lines = [Line(select(tables, "distance", a, CHANGE, OTHER_SEED[b]), *style) for (a, b), style in styles.items()]
        cells = cells_of(panel, lines)
    change = replace(panel, title="(b) Change from the layer below")
    return scene_of([*cells, *by_task(tables, "change", change, first=2)], height=2.4)


def _development(tables: Tables) -> Scene:
    """Plot the main curves of each objective at several stages of training."""
    stages = sorted(set(tables.results["development"]["progress"]))
    looks = dict(zip(stages[::-1], ordered_looks(len(stages)), strict=True))
    rows = (
        (Panel("input_token", "input token", NATS, chance_aside=True), 0),
        (Panel("input_variance", "input token", _VARIANCE, chance_aside=True), 0),
        (Panel(CHANGE, "change", DISTANCE, chance_aside=True), 2),
    )
    cells = []
    for panel, first in rows:
        for task in TASKS:
            parts = (select(tables, "development", task, panel.measure, stage, first) for stage in STAGES)
            by_stage = pd.concat(parts).groupby("progress")
            lines = [Line(own, looks[stage], f"{stage:.0%}") for stage, own in by_stage]
            found = cells_of(replace(panel, title=f"{task}: {panel.title}"), lines)
            cells += [replace(cell, compared=panel.measure) for cell in found]
    return replace(scene_of(cells, height=2.1, columns=3), legend_title="Trained")


def _losses(losses: pd.DataFrame) -> Scene:
    """Plot each seed's held-out loss against the step."""
    cell = Cell("", Axis("Step"), Axis("Held-out loss (nats per token)"), values_on="y")
    for task in TASKS:
        for _, rows in losses[losses["model"] == task].groupby("seed"):
            points = rows.assign(x=rows["step"], y=rows["held_out"], y_low=rows["low"], y_high=rows["high"])
            cell.marks.append(Mark("line", points, LOOKS[task], task))
    return scene_of([cell], height=2.3)
