"""Draw, describe and save a plot of any kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context, rcParams, style
from matplotlib.figure import Figure

from repana._utils.errors import RepanaError
from repana._utils.files import replacing
from repana.report import summaries
from repana.report.figures import (
    canvas,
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
from repana.results.charts import Plot
from repana.results.run import FIGURE_FORMATS


class Kind(NamedTuple):
    """The functions that draw one kind of chart and describe it in words."""

    draw: Callable[[Plot], Figure]
    describe: Callable[[Plot], list[str]]


KINDS = {
    "curves": Kind(curves.draw, summaries.describe_curves),
    "best_layer": Kind(curves.draw, summaries.describe_best_layer),
    "groups": Kind(groups.draw, summaries.describe_groups),
    "points": Kind(points.draw, points.describe),
    "matrix": Kind(matrices.draw, matrices.describe),
    "spectrum": Kind(spectra.draw, spectra.describe),
    "dots": Kind(dots.draw, summaries.describe_dots),
    "models": Kind(models.draw, models.describe),
    "against": Kind(models.draw_against, models.describe_against),
    "overlay": Kind(overlays.draw, overlays.describe),
    "ridges": Kind(ridges.draw, ridges.describe),
    "heads": Kind(heads.draw, heads.describe),
    "removals": Kind(pruning.draw_removals, pruning.describe_removals),
    "outliers": Kind(curves.draw, outliers.describe),
    "pruning": Kind(pruning.draw, pruning.describe),
    "trees": Kind(trees.draw, trees.describe),
}
# These replace the entries of KINDS when the models are checkpoints of one training run.
_KINDS_BY_STEP = {
    "curves": Kind(steps.draw_maps, summaries.describe_steps),
    "best_layer": Kind(steps.draw_maps, summaries.describe_steps),
    "removals": Kind(steps.draw_maps, summaries.describe_steps),
    "outliers": Kind(steps.draw_maps, summaries.describe_steps),
    "dots": Kind(steps.draw_lines, summaries.describe_steps),
}


def draw(plot: Plot) -> Figure:
    """Draw a plot in the paper style, and return the figure."""
    with paper_style():
        figure = _kind_of(plot).draw(as_shown(plot))
        if plot.stamp:
            stamp(figure, plot.stamp)
        return figure


def stamp(figure: Figure, text: str) -> None:
    """Write a small grey note at the top right of a figure."""
    figure.suptitle(canvas.literal(text, 60), x=0.995, ha="right", fontsize=7, color=canvas.GREY)
    figure.set_figheight(figure.get_figheight() + 0.2)


def describe(plot: Plot, brief: bool = False) -> str:
    """Return one sentence that summarizes the plot. If `brief` is set, it has at most one clause per model."""
    return "; ".join(_kind_of(plot).describe(as_shown(plot))[: len(plot.samples) if brief else None]) + "."


def as_shown(plot: Plot) -> Plot:
    """Return the plot as it is drawn: of a training run's checkpoints, some kinds of chart show only three."""
    return steps.first_middle_last(plot) if plot.steps and plot.chart.kind not in _KINDS_BY_STEP else plot


def save(figure: Figure, folder: Path, name: str) -> None:
    """Save a figure in every format. No date is embedded, so the same table always gives the same bytes."""
    with paper_style():
        # Laying out takes longer than drawing, and savefig would repeat it for each format.
        if layout := figure.get_layout_engine():
            figure.set_dpi(rcParams["savefig.dpi"])
            layout.execute(figure)
        with rc_context({"figure.constrained_layout.use": False}):
            figure.set_layout_engine(None)
        for kind in FIGURE_FORMATS:
            with replacing(folder / f"{name}.{kind}") as temporary:
                figure.savefig(temporary, format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})


def _kind_of(plot: Plot) -> Kind:
    """Look up the functions that draw and describe a plot."""
    if plot.chart.kind not in KINDS:
        raise RepanaError(
            f"The figure {plot.chart.name} is of an unknown kind, {plot.chart.kind!r}.", hint="Upgrade repana."
        )
    return (KINDS | _KINDS_BY_STEP if plot.steps else KINDS)[plot.chart.kind]


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply repana's matplotlib style inside a `with` block, without using or changing the user's settings."""
    with style.context(["default", Path(__file__).with_name("paper.mplstyle"), {"font.family": canvas.fonts()}]):
        yield
