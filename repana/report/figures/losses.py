"""Plot the loss against the training step."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from repana.report.figures.drawing import draw_scene
from repana.report.scenes.looks import look
from repana.report.scenes.marks import Axis, Cell, Look, Mark, Scene
from repana.report.scenes.scales import fit
from repana.report.scenes.series import curve_marks


def draw(runs: Mapping[str, pd.DataFrame], unit: str = "nats per token") -> Figure:
    """Draw the held-out and training loss of each run. `runs` maps a label to the table in its losses.csv."""
    cell = Cell("", Axis("Step"), Axis(f"Loss ({unit})"), values_on="y")
    for index, (name, table) in enumerate(runs.items()):
        rows = table.assign(x=table["step"], value=table["held_out"], site="block")
        cell.marks += curve_marks(rows, look(index), f"{name}, held out")
        training = Look(look(index).colour, dash="dotted", width=0.8)
        cell.marks.append(Mark("line", rows.assign(y=table["training"]), training, role="extra"))
    return draw_scene(fit(Scene([cell], height=2.3, key=[(Look(dash="dotted", width=0.8), "training")])))
