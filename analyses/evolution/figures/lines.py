"""Turn the published rows into panels of lines. Each objective has one colour in every figure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pandas as pd

from analyses.evolution.tables import TASKS, Tables, mean_over_seeds
from repana.report.scenes.looks import look, ramp
from repana.report.scenes.marks import Cell, Look, Mark, Scene
from repana.report.scenes.scales import fit
from repana.report.scenes.series import depth_cell
from repana.results.charts import Panel

LOOKS = {task: look(index) for index, task in enumerate(TASKS)}
NATS, SHARE, DISTANCE = "Mutual information (nats)", "Share of neighbours", "PWCCA distance"
_ONE_SEED = Look(width=0.4)


@dataclass(frozen=True)
class Line:
    """The rows of one curve, for all seeds, with its style and its label."""

    rows: pd.DataFrame
    look: Look
    label: str


def select(tables: Tables, name: str, model: str, measure: str, group: str = "all", first: int = 1) -> pd.DataFrame:
    """Return one curve's rows from layer `first` up."""
    table = tables.results[name]
    is_curve = (table["model"] == model) & (table["measure"] == measure) & (table["group"] == group)
    return table[is_curve & (table["layer"] >= first)]


def ordered_looks(count: int) -> list[Look]:
    """Return the styles of `count` ordered lines, from dark to light."""
    return [replace(look(index), colour=colour) for index, colour in enumerate(ramp(count))]


def cells_of(panel: Panel, lines: Iterable[Line], with_seeds: bool = False) -> list[Cell]:
    """Return a cell with the mean of each line over its seeds, or no cell if nothing was measured.

    With `with_seeds`, each seed is also drawn, as a thin line. Models of different depths are drawn by relative depth.
    """
    lines = [line for line in lines if len(line.rows)]
    if not lines:
        return []
    depths = [int(line.rows["layer"].max()) for line in lines]
    curves = [(mean_over_seeds(one.rows), depth, one.look, one.label) for one, depth in zip(lines, depths, strict=True)]
    cell = depth_cell(panel, curves, relative=len(set(depths)) > 1)
    for line in (line for line in lines if with_seeds and line.rows["seed"].nunique() > 1):
        for _, rows in line.rows.sort_values("layer").groupby("seed"):
            points = pd.DataFrame({"x": rows["layer"], "y": rows["value"]})
            cell.marks.append(Mark("line", points, replace(_ONE_SEED, colour=line.look.colour), role="extra"))
    return [cell]


def by_task(tables: Tables, name: str, panel: Panel, tasks: Iterable[str] = TASKS, first: int = 1) -> list[Cell]:
    """Return a cell with one line for each objective."""
    rows = {task: select(tables, name, task, panel.measure, first=first) for task in tasks}
    return cells_of(panel, [Line(own, LOOKS[task], tables.names[task]) for task, own in rows.items()], with_seeds=True)


def scene_of(cells: list[Cell], height: float = 2.1, columns: int | None = None) -> Scene:
    """Return a scene whose axes are fitted to the data."""
    has_seeds = any(mark.look.width == _ONE_SEED.width for cell in cells for mark in cell.marks)
    return fit(Scene(cells, height, columns, key=[(_ONE_SEED, "one seed")] if has_seeds else []))
