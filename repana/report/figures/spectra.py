"""Plot singular values by rank, with one line per layer."""

import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from repana.report.figures import canvas
from repana.results.charts import Plot
from repana.results.numbers import number

_FINAL_COLOUR = "#D55E00"


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "spectrum"."""
    spectra = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    figure, panels = canvas.grid(len(spectra), height=2.3, sharex=True, sharey=True)
    relative = plot.depths_differ
    colours = ScalarMappable(Normalize(0, 1 if relative else plot.blocks[spectra[0][1]]), colormaps["viridis"])
    for axes, (panel, series, rows) in zip(panels, spectra, strict=True):
        for (site, layer), line in rows[rows["value"] > 0].groupby(["site", "layer"]):
            colour = (
                _FINAL_COLOUR
                if site == "final"
                else colours.to_rgba(layer / plot.blocks[series] if relative else layer)
            )
            axes.plot(line["index"], line["value"], color=colour, linewidth=0.8, marker="." if len(line) == 1 else "")
            axes.fill_between(line["index"], line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)
        chance = rows[rows["site"] == rows["site"].iloc[-1]]
        chance = chance[chance["layer"] == chance["layer"].max()]
        axes.plot(chance["index"], chance["chance"], color=canvas.GREY, linestyle="--", linewidth=0.8)
        axes.set(xscale="log", xlabel="Rank of the singular value", ylabel=panel.axis)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.set_title(f"{canvas.literal(plot.names[series])}\n{panel.title}")
    canvas.log_axis(panels[0], pd.concat([rows for _, _, rows in spectra]).query("value > 0"))
    label = "Relative depth" if relative else "Layer"
    figure.colorbar(colours, ax=panels, label=label, shrink=0.8, ticks=MaxNLocator(6, integer=not relative))
    entries: list[tuple[Artist, str]] = [
        (Patch(color=canvas.GREY, alpha=0.25, linewidth=0), "95% interval"),
        (Line2D([], [], color=canvas.GREY, linestyle="--", linewidth=0.8), "chance, for the last layer"),
    ]
    if (plot.table["site"] == "final").any():
        entries.insert(0, (Line2D([], [], color=_FINAL_COLOUR, linewidth=0.8), "final"))
    canvas.legend(figure, entries)
    return figure


def describe(plot: Plot) -> list[str]:
    """Name each model's layer with the largest ratio of first to median singular value."""
    panel, clauses = plot.chart.panels[0], []
    for series, rows in plot.curves(panel):
        values = rows[rows["value"] > 0].groupby(["site", "layer"])["value"]
        (site, layer), ratio = max((values.max() / values.median()).items(), key=lambda item: item[1])
        location = "its output" if site == "final" else f"layer {layer}"
        clauses.append(
            f"{panel.title}, {plot.names[series]}: steepest at {location}, where the first value is "
            f"{number(ratio)} times the median of those drawn (not tested against the other layers)"
        )
    return clauses
