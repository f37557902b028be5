"""Plot the loss against the training step."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from repana.report.figures import canvas, curves


def draw(runs: Mapping[str, pd.DataFrame], unit: str = "nats per token") -> Figure:
    """Draw the held-out and training loss of each run. `runs` maps a label to the table in its losses.csv."""
    figure, (axes,) = canvas.grid(1, height=2.3)
    entries: list[tuple[Artist, str]] = []
    for index, (name, table) in enumerate(runs.items()):
        look = canvas.look(index)
        curves.draw_curve(axes, table.assign(x=table["step"], value=table["held_out"], site="block"), look)
        axes.plot(table["step"], table["training"], color=look["color"], linewidth=0.8, linestyle=":")
        entries.append((Line2D([], [], **look), f"{name}, held out"))
    axes.set(xlabel="Step", ylabel=canvas.literal(f"Loss ({unit})", 30), xlim=(0, None))
    entries.append((Line2D([], [], color=canvas.GREY, linewidth=0.8, linestyle=":"), "training"))
    canvas.legend(figure, [*entries, *curves.key(pd.concat(runs.values()).rename(columns={"held_out": "value"}))])
    return figure
