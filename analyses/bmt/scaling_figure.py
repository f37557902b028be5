"""The figure of the loss, and of the cost of one bit, as the models grow."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analyses.bmt import scaling
from analyses.bmt.adequacy import loss_falls
from analyses.bmt.presets import FLOAT, WEIGHTS
from analyses.bmt.tables import DOMAINS, FIXED_SIDE, IN_DOMAIN, SIDES, Tables
from analyses.claims import Point
from repana.report.figures import canvas

_MODELS = (FLOAT, WEIGHTS)


def draw_scaling(tables: Tables) -> Figure:
    """Plot a column for each direction of growth: the loss in each domain, and the gap between the two models.

    The fitted law covers the depth of both stacks, and is drawn only if the float loss falls with both.
    """
    checks = loss_falls(tables)
    has_law = "scaling" in tables.results and all(checks[one].passed for one in FIXED_SIDE if one in checks)
    figure, panels = canvas.grid(3 * len(checks), height=1.8, columns=len(checks))
    looks = {name: canvas.look(index) for index, name in enumerate((*_MODELS, *(f"gap {one}" for one in DOMAINS)))}
    for column, direction in enumerate(checks):
        *loss_axes, gap_axes = panels[column :: len(checks)]
        for domain, axes in zip(DOMAINS, loss_axes, strict=True):
            for name in _MODELS:
                losses = tables.losses_by_size(name, domain, direction)
                _draw_means(axes, losses, looks[name])
                if has_law and direction in FIXED_SIDE:
                    x = np.linspace(losses.columns.min(), losses.columns.max(), 50)
                    axes.plot(x, _fitted_losses(tables, name, domain, direction, x), color=looks[name]["color"])
            axes.set(ylabel=f"Loss {domain} (nats)")
            _draw_means(gap_axes, tables.gaps(domain, direction), looks[f"gap {domain}"])
        seeds = len(tables.gaps(IN_DOMAIN, direction))
        loss_axes[0].set(title=f"{direction.capitalize()}, {'one seed' if seeds == 1 else f'{seeds} seeds'}")
        gap_axes.set(xlabel="Millions of block weights", ylabel=f"{WEIGHTS} minus {FLOAT} (nats)")
        gap_axes.update_datalim([(tables.base_size().sum() / 1e6, 0)])
    for index, axes in enumerate(panels):
        axes.sharey(panels[index - index % len(checks)])
        axes.autoscale_view()
    canvas.legend(figure, [(Line2D([], [], linestyle="", **look), name) for name, look in looks.items()])
    return figure


def _draw_means(axes: Axes, values: pd.DataFrame, look: dict[str, Any]) -> None:
    """Plot each column's mean over the seeds against the column's name, with a t interval if there are several."""
    axes.plot(values.columns, values.mean(), linestyle="", **look)
    if len(values) > 1:
        means = pd.DataFrame(Point.over_seeds("", values[size]).estimate for size in values)
        axes.vlines(values.columns, means["low"], means["high"], color=look["color"], alpha=0.3, linewidth=4)


def _fitted_losses(tables: Tables, name: str, domain: str, direction: str, millions: np.ndarray) -> Any:
    """Return the loss that the fitted law gives a model of each total size, if only one stack grows."""
    fits = tables.results["scaling"].set_index(["model", "group", "measure"])["value"]
    parameters = np.array([fits[name, domain, parameter] for parameter in scaling.PARAMETERS])
    base, fixed = tables.base_size(), FIXED_SIDE[direction]
    (growing,) = set(SIDES) - {fixed}
    relative = np.ones((len(millions), 2))
    relative[:, SIDES.index(growing)] = (1e6 * millions - base[fixed]) / base[growing]
    return scaling.predicted(parameters, relative)
