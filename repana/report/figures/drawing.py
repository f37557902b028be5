"""Turning any plot into a figure, and into a sentence on what it shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from matplotlib import style
from matplotlib.figure import Figure

from repana._utils.errors import RepanaError
from repana._utils.files import replacing
from repana.report import summaries
from repana.report.figures import (
    canvas,
    curves,
    dots,
    groups,
    matrices,
    models,
    overlays,
    points,
    ridges,
    spectra,
    steps,
)
from repana.results.charts import Plot
from repana.results.run import FIGURE_FORMATS


class Kind(NamedTuple):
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
}
_IN_A_SERIES = {
    "curves": Kind(steps.draw_maps, summaries.describe_steps),
    "best_layer": Kind(steps.draw_maps, summaries.describe_steps),
    "dots": Kind(steps.draw_lines, summaries.describe_steps),
}


def draw(plot: Plot) -> Figure:
    with paper_style():
        figure = _kind(plot).draw(as_shown(plot))
        if plot.stamp:
            stamp(figure, plot.stamp)
        return figure


def stamp(figure: Figure, text: str) -> None:
    figure.suptitle(canvas.literal(text, 60), x=0.995, ha="right", fontsize=7, color=canvas.GREY)
    figure.set_figheight(figure.get_figheight() + 0.2)


def describe(plot: Plot, brief: bool = False) -> str:
    """One sentence on what the figure shows. A brief one has a clause for each model."""
    return "; ".join(_kind(plot).describe(as_shown(plot))[: len(plot.samples) if brief else None]) + "."


def as_shown(plot: Plot) -> Plot:
    return steps.few(plot) if plot.steps and plot.chart.kind not in _IN_A_SERIES else plot


def save(figure: Figure, folder: Path, name: str) -> None:
    """In every format, and without a date inside, so that the same table gives the same bytes."""
    for kind in FIGURE_FORMATS:
        with paper_style(), replacing(folder / f"{name}.{kind}") as temporary:
            figure.savefig(temporary, format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})


def _kind(plot: Plot) -> Kind:
    if plot.chart.kind not in KINDS:
        raise RepanaError(f"The figure {plot.chart.name} is of an unknown kind, {plot.chart.kind!r}. Upgrade repana.")
    return (KINDS | _IN_A_SERIES if plot.steps else KINDS)[plot.chart.kind]


@contextmanager
def paper_style() -> Iterator[None]:
    """The user's own matplotlib settings neither leak in nor change."""
    with style.context(["default", Path(__file__).with_name("paper.mplstyle"), {"font.family": canvas.fonts()}]):
        yield
