"""Draw a plot or a scene in the paper style, and save it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import seaborn as sns
from matplotlib import rc_context, rcParams, style
from matplotlib.figure import Figure

from repana._utils.files import replacing
from repana.report import kinds
from repana.report.figures import canvas
from repana.report.figures.render import render
from repana.report.scenes.marks import GREY, Scene
from repana.results.charts import Plot
from repana.results.run import FIGURE_FORMATS


def draw(plot: Plot) -> Figure:
    """Draw a plot as a new figure."""
    return draw_scene(kinds.scene(plot), plot.stamp)


def draw_scene(scene: Scene, note: str = "", width: float | None = None) -> Figure:
    """Draw a scene as a new figure, with `note` in its corner. `width` is in inches."""
    with paper_style():
        figure = render(scene, width)
        if note:
            stamp(figure, note)
        return figure


def stamp(figure: Figure, text: str) -> None:
    """Write a small grey note at the top right of a figure."""
    figure.suptitle(canvas.literal(text, 60), x=0.995, ha="right", fontsize=7, color=GREY)
    figure.set_figheight(figure.get_figheight() + 0.2)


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


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply repana's theme inside a `with` block, without using or changing the user's settings."""
    theme = {**sns.axes_style("ticks"), **sns.plotting_context("paper"), "image.cmap": "viridis"}
    with style.context(["default", theme, Path(__file__).with_name("paper.mplstyle"), {"font.family": canvas.fonts()}]):
        yield
