"""Turning any plot into a figure, and into a sentence on what it shows."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from matplotlib import style
from matplotlib.figure import Figure

from repana.errors import RepanaError
from repana.files import replacing
from repana.report import canvas, curves, groups, matrices, points, spectra
from repana.report.charts import Plot


class Kind(NamedTuple):
    draw: Callable[[Plot], Figure]
    describe: Callable[[Plot], list[str]]


KINDS = {
    "curves": Kind(curves.draw, curves.describe),
    "best_layer": Kind(curves.draw, curves.describe_best),
    "groups": Kind(groups.draw, groups.describe),
    "points": Kind(points.draw, points.describe),
    "matrix": Kind(matrices.draw, matrices.describe),
    "spectrum": Kind(spectra.draw, spectra.describe),
}


def draw(plot: Plot) -> Figure:
    with _paper_style():
        figure = _kind(plot).draw(plot)
        if plot.stamp:
            figure.suptitle(canvas.literal(plot.stamp, 60), x=0.995, ha="right", fontsize=7, color=canvas.GREY)
            figure.set_figheight(figure.get_figheight() + 0.2)
        return figure


def describe(plot: Plot, brief: bool = False) -> str:
    """One sentence on what the figure shows. A brief one has a clause for each model."""
    return "; ".join(_kind(plot).describe(plot)[: len(plot.samples) if brief else None]) + "."


def save(figure: Figure, path: Path) -> None:
    """Without a date inside, so that the same table gives the same bytes."""
    kind = path.suffix[1:]
    with _paper_style(), replacing(path) as temporary:
        figure.savefig(temporary, format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})


def _kind(plot: Plot) -> Kind:
    if plot.chart.kind not in KINDS:
        raise RepanaError(f"The figure {plot.chart.name} is of an unknown kind, {plot.chart.kind!r}. Upgrade repana.")
    return KINDS[plot.chart.kind]


@contextmanager
def _paper_style() -> Iterator[None]:
    """The user's own matplotlib settings neither leak in nor change."""
    with style.context(["default", Path(__file__).with_name("paper.mplstyle")]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
