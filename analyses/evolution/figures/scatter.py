"""The t-SNE figures, with a row for each model and a column for each layer."""

from collections.abc import Iterator

import pandas as pd

from analyses.evolution.tables import TASKS, Tables
from repana.report import kinds
from repana.report.scenes.marks import Scene
from repana.results.charts import Panel, Plot

_USES_OF_IS = {
    r"(s:dcl\np)/np": "is + noun phrase",
    r"(s:dcl\np)/(s:adj\np)": "is + adjective",
    r"(s:dcl\np)/(s:ng\np)": "is + -ing form",
    r"(s:dcl\np)/(s:pss\np)": "is + passive",
}
"""The supertags that figure 12 tells apart. More colours than these cannot be read."""


def scenes(tables: Tables) -> Iterator[tuple[str, Scene]]:
    """Yield figures 8, 9 and 12."""
    copula = tables.results["tsne_is"]
    yield "08_tsne_be", _scene(tables, tables.results["tsne_be"], "type")
    yield "09_tsne_it", _scene(tables, tables.results["tsne_it"], "position")
    yield "12_tsne_is", _scene(tables, copula.assign(ccg=copula["ccg"].map(_USES_OF_IS)), "ccg")


def _scene(tables: Tables, points: pd.DataFrame, colour: str) -> Scene:
    """Describe a grid of scatter plots, coloured by one column."""
    stacks = dict(zip(points["model"], points["stack"], strict=True))
    names = {(task, stacks[task]): tables.names[task] for task in TASKS}
    return kinds.scene(Plot.of_table(points, "points", [Panel("tsne", "", "", colour=colour)], names))
