"""The kinds of chart. Each turns a plot into a scene, and says in words or in a table what it shows."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from repana._utils.errors import RepanaError
from repana.report.findings import best_layers
from repana.report.kinds import (
    curves,
    dots,
    groups,
    heads,
    matrices,
    models,
    outliers,
    overlays,
    points,
    pruning,
    ridges,
    spectra,
    steps,
    trees,
)
from repana.report.scenes.marks import Scene
from repana.report.scenes.scales import fit
from repana.results.charts import Plot


class Kind(NamedTuple):
    """The functions for one kind of chart."""

    scene: Callable[[Plot], Scene]
    describe: Callable[[Plot], list[str]]
    tabulate: Callable[[Plot], pd.DataFrame] | None = None
    """Lists ties or ranks. The report then shows this table in place of the description."""


KINDS = {
    "curves": Kind(curves.scene, curves.describe),
    "best_layer": Kind(curves.scene, best_layers.describe, best_layers.tabulate),
    "groups": Kind(groups.scene, groups.describe),
    "points": Kind(points.scene, points.describe),
    "matrix": Kind(matrices.scene, matrices.describe),
    "spectrum": Kind(spectra.scene, spectra.describe),
    "dots": Kind(dots.scene, dots.describe),
    "models": Kind(models.scene, models.describe, models.tabulate),
    "against": Kind(models.scene_against, models.describe_against),
    "overlay": Kind(overlays.scene, overlays.describe),
    "ridges": Kind(ridges.scene, ridges.describe),
    "heads": Kind(heads.scene, heads.describe),
    "removals": Kind(pruning.scene_of_removals, pruning.describe_removals, pruning.tabulate_removals),
    "outliers": Kind(curves.scene, outliers.describe),
    "pruning": Kind(pruning.scene, pruning.describe),
    "trees": Kind(trees.scene, trees.describe),
}
# These replace the entries of KINDS when the models are checkpoints of one training run.
_KINDS_BY_STEP = {
    **dict.fromkeys(("curves", "best_layer", "removals", "outliers"), Kind(steps.scene_of_maps, steps.describe)),
    "dots": Kind(steps.scene_of_lines, steps.describe),
}


def scene(plot: Plot, chance: bool | None = None) -> Scene:
    """Return a plot's scene, with its axes fitted. `chance` forces the chance lines on or off."""
    return fit(_kind_of(plot).scene(_as_shown(plot)), chance)


def clauses(plot: Plot) -> list[str]:
    """Return what the plot shows, as a few statements that are computed from its table."""
    return _kind_of(plot).describe(_as_shown(plot))


def describe(plot: Plot) -> str:
    """Return the plot's statements as one sentence."""
    return "; ".join(clauses(plot)) + "."


def tabulate(plot: Plot) -> pd.DataFrame | None:
    """Return the plot's ties or ranking as a table of text, or None if it has neither."""
    function = _kind_of(plot).tabulate
    return function(_as_shown(plot)) if function else None


def _as_shown(plot: Plot) -> Plot:
    """Return the plot as it is drawn: of a training run's checkpoints, some kinds of chart show only three."""
    return steps.first_middle_last(plot) if plot.steps and plot.chart.kind not in _KINDS_BY_STEP else plot


def _kind_of(plot: Plot) -> Kind:
    """Look up the functions that draw and describe a plot."""
    if plot.chart.kind not in KINDS:
        raise RepanaError(
            f"The figure {plot.chart.name} is of an unknown kind, {plot.chart.kind!r}.", hint="Upgrade repana."
        )
    return (KINDS | _KINDS_BY_STEP if plot.steps else KINDS)[plot.chart.kind]
