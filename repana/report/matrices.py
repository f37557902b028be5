"""Layer-by-layer similarity, as heat maps on one colour scale."""

from matplotlib.figure import Figure

from repana.report import canvas
from repana.report.canvas import number
from repana.report.charts import Plot


def draw(plot: Plot) -> Figure:
    maps = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    figure, panels = canvas.grid(len(maps), height=2.5 if len(maps) in (1, 2, 4) else 1.9)
    for axes, (panel, series, rows) in zip(panels, maps, strict=True):
        matrix = rows.pivot(index="layer", columns="other_layer", values="value")
        image = axes.imshow(matrix, vmin=0, vmax=1, origin="lower")
        for axis, layers in ((axes.xaxis, matrix.columns), (axes.yaxis, matrix.index)):
            step = 1 if len(layers) <= 8 else 2
            axis.set_ticks(range(0, len(layers), step), [f"{layer:g}" for layer in layers[::step]])
        axes.set(xlabel="Other layer", ylabel="Layer", title=f"{canvas.literal(plot.names[series])}\n{panel.title}")
    figure.colorbar(image, ax=panels, label=plot.chart.panels[0].axis, shrink=0.8)
    return figure


def describe(plot: Plot) -> list[str]:
    clauses = []
    for panel in plot.chart.panels[: 2 if len(plot.samples) == 1 else 1]:
        for series, rows in plot.curves(panel):
            least = rows.loc[rows["value"].idxmin()]
            pair = sorted((int(least["layer"]), int(least["other_layer"])))
            clauses.append(
                f"{panel.title}: layers {pair[0]} and {pair[1]} of {plot.names[series]} are the least alike, "
                f"at {number(least['value'])} (chance {number(least['chance'])})"
            )
    return clauses
