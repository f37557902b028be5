"""Draw a scene with matplotlib and seaborn."""

import math
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from repana.report.figures import canvas
from repana.report.scenes.marks import ASINH_WIDTH, Axis, Cell, ColourScale, Look, Mark, Scene, entries_of

_CHARACTERS_PER_INCH = 14
_MAX_MARKERS = 34
_MAX_VECTOR_SQUARES = 2000


def render(scene: Scene, width: float | None = None) -> Figure:
    """Draw a scene as a new figure. `width` is in inches, and replaces the scene's own."""
    columns = scene.columns or canvas.default_columns(len(scene.cells))
    width = width or scene.width or canvas.default_width(columns)
    columns = max(1, min(columns, int(width / scene.min_cell_width)))
    columns -= columns == 2 and width < 2 * 1.25 * scene.min_cell_width  # two labelled axes would fill the width
    figure, panels = canvas.grid(len(scene.cells), scene.height, columns)
    figure.set_figwidth(width)
    letters = round(_CHARACTERS_PER_INCH * (width / columns - (0.3 if scene.cells[0].border == "axes" else 0)))
    scales = {cell.colours for cell in scene.cells if cell.colours}
    for index, (axes, cell) in enumerate(zip(panels, scene.cells, strict=True)):
        repeats_names = index % columns > 0 and cell.values_on == "x" and cell.y == scene.cells[index - 1].y
        _draw_cell(axes, replace(cell, y=replace(cell.y, ticks={})) if repeats_names else cell, letters)
    if len(scales) == 1:
        _add_colour_bar(figure, panels, scales.pop(), aspect=18 * math.ceil(len(panels) / columns))
    else:  # adjacent cells of a row share a bar if they share their scale
        runs = groupby(range(len(panels)), lambda index: (index // columns, scene.cells[index].colours))
        for (_, colours), indices in runs:
            if colours:
                _add_colour_bar(figure, [panels[index] for index in indices], colours, aspect=18)
    names = [(look, label) for label, look in scene.entries().items() if scene.names_in_legend]
    title = [(Look(dash="none"), f"{scene.legend_title}:")] if scene.legend_title else []
    if entries := [(_handle(look), label) for look, label in (*title, *names, *scene.key)]:
        canvas.legend(figure, entries)
    return figure


def _draw_cell(axes: Axes, cell: Cell, letters: int) -> None:
    """Draw a cell's marks, axes and title. A line of the title holds about `letters` characters."""
    for mark in cell.marks:
        _DRAW[mark.kind](axes, mark, cell.colours)
    _set_axis(axes, "x", cell.x, letters)
    _set_axis(axes, "y", cell.y, 28)
    notes = [f"({', '.join(cell.notes)})"] if cell.notes else []
    axes.set_title("\n".join(canvas.literal(line, letters) for line in (*cell.title.split("\n"), *notes)))
    if cell.border == "box":
        axes.spines[:].set(visible=True, color="0.8")
    if cell.border == "none" or not cell.marks:
        axes.set_axis_off()
    if cell.legend_title:
        entries = entries_of([cell])
        handles, labels = map(_handle, entries.values()), map(canvas.literal, entries)
        place: dict[str, Any] = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -0.22),
            "ncols": 3 if letters > 35 else 2,
        }
        axes.legend([*handles], [*labels], title=cell.legend_title, handlelength=1.4, columnspacing=0.8, **place)


def _set_axis(axes: Axes, name: str, axis: Axis, letters: int) -> None:
    """Apply the scale, limits, ticks and label of the axis "x" or "y"."""
    own = axes.xaxis if name == "x" else axes.yaxis
    getattr(axes, f"set_{name}scale")(axis.scale, **({"linear_width": ASINH_WIDTH} if axis.scale == "asinh" else {}))
    own.set_minor_locator(NullLocator())
    if axis.ticks is not None:
        own.set_major_locator(FixedLocator(list(axis.ticks)))
        own.set_ticklabels([canvas.literal(text, 44) for text in axis.ticks.values()])
    else:
        own.set_major_locator(MaxNLocator(4 if name == "x" else 5, steps=[1, 2, 2.5, 5, 10]))
    if axis.limits:
        getattr(axes, f"set_{name}lim")(axis.limits)
    own.set_label_text("\n".join(canvas.literal(line, letters) for line in axis.label.split("\n")))


def _style(look: Look) -> dict[str, Any]:
    """Return a look as keywords of `Axes.plot`."""
    return {
        "color": look.colour,
        "marker": look.marker,
        "linestyle": look.dash,
        "linewidth": look.width,
        "markersize": look.size,
        "markerfacecolor": "white" if look.is_hollow else look.colour,
    }


def _handle(look: Look) -> Line2D:
    """Return a legend's sample of a look."""
    return Line2D([], [], **_style(look))


def _draw_line(axes: Axes, mark: Mark, _: ColourScale | None) -> None:
    """Draw points with their intervals: a band along a line, and bars for points that stand alone."""
    data, look = mark.data, mark.look
    is_joined = look.dash != "none"
    every = math.ceil(len(data) / _MAX_MARKERS) if is_joined else 1
    axes.plot(data["x"], data["y"], label=mark.label if mark.role == "data" else "", markevery=every, **_style(look))
    bars: dict[str, Any] = {"color": look.colour, "alpha": 0.3, "linewidth": 4}
    if "y_low" in data and is_joined:
        axes.fill_between(data["x"], data["y_low"], data["y_high"], color=look.colour, alpha=0.22, linewidth=0)
    elif "y_low" in data:
        axes.vlines(data["x"], data["y_low"], data["y_high"], **bars)
    if "x_low" in data:
        axes.hlines(data["y"], data["x_low"], data["x_high"], **bars)


def _draw_scatter(axes: Axes, mark: Mark, colours: ColourScale | None) -> None:
    """Draw many points, as pixels in a PDF."""
    data, is_cross = mark.data, mark.look.marker == "x"
    colour = _mappable(colours).to_rgba(data["shade"].to_numpy(float)) if colours else mark.look.colour
    style: dict[str, Any] = {"s": 9 if is_cross else 4, "linewidths": 0.6 if is_cross else 0}
    axes.scatter(data["x"], data["y"], c=colour, marker=mark.look.marker, label=mark.label, rasterized=True, **style)


def _draw_heatmap(axes: Axes, mark: Mark, colours: ColourScale | None) -> None:
    """Draw a heatmap. Squares without data stay white."""
    assert colours is not None
    x, y = (mark.data[name].to_numpy(int) for name in "xy")
    grid = np.full((y.max() + 1, x.max() + 1), np.nan)
    grid[y, x] = mark.data["shade"]
    scale = {"vmin": colours.low, "vmax": colours.high, "cmap": sns.color_palette(colours.palette, as_cmap=True)}
    is_large = grid.size > _MAX_VECTOR_SQUARES
    sns.heatmap(grid, cbar=False, xticklabels=False, yticklabels=False, rasterized=is_large, ax=axes, **scale)


def _draw_density(axes: Axes, mark: Mark, _: ColourScale | None) -> None:
    """Draw a ridge above each baseline."""
    colour, height = mark.look.colour, mark.look.size
    shape = {"orient": "h", "native_scale": True, "split": True, "inner": None, "density_norm": "width", "cut": 0}
    style = {"color": colour, "linecolor": colour, "linewidth": 0.3, "alpha": 0.45, "width": height}
    # seaborn grows a half violin downwards, and centres it on its position.
    sns.violinplot(x=mark.data["x"], y=mark.data["y"] - height / 2, gridsize=50, ax=axes, **shape, **style)


def _draw_text(axes: Axes, mark: Mark, _: ColourScale | None) -> None:
    """Draw words, centred on their points or, with the marker "^" or "v", just above or below them."""
    offset = 0, {"^": 7, "v": -8}.get(mark.look.marker, 0)
    style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "color": mark.look.colour, "size": mark.look.size}
    for x, y, text in zip(mark.data["x"], mark.data["y"], mark.data["text"], strict=True):
        axes.annotate(canvas.literal(text, 200), (x, y), offset, textcoords="offset points", **style)


def _mappable(colours: ColourScale) -> ScalarMappable:
    """Return matplotlib's form of a colour scale."""
    return ScalarMappable(Normalize(colours.low, colours.high), sns.color_palette(colours.palette, as_cmap=True))


def _add_colour_bar(figure: Figure, panels: list[Axes], colours: ColourScale, aspect: float) -> None:
    """Add a labelled colour bar beside some panels."""
    label = canvas.literal(colours.label, 30)
    bar = figure.colorbar(_mappable(colours), ax=panels, label=label, aspect=aspect, pad=0.03, ticks=MaxNLocator(5))
    if colours.ticks:
        bar.set_ticks([value for value, _ in colours.ticks], labels=[text for _, text in colours.ticks])


_DRAW = {
    "line": _draw_line,
    "scatter": _draw_scatter,
    "heatmap": _draw_heatmap,
    "density": _draw_density,
    "text": _draw_text,
}
