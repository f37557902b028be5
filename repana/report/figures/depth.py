"""Plot the optimal depth against model size, with given models as points."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter

from repana.report.figures import canvas
from repana.report.scenes.marks import COLUMN_WIDTH, GREY, PAGE_WIDTH
from repana.specs import depth_width_law


def draw(models: Mapping[str, tuple[float, float]]) -> Figure:
    """Draw the depth law. `models` maps each label to (block parameters, depth)."""
    figure, (axes,) = canvas.grid(1, height=2.6 if len(models) < 3 else 3.4)
    figure.set_figwidth(COLUMN_WIDTH if len(models) < 3 else PAGE_WIDTH)
    model_sizes = [size for size, _ in models.values()]
    sizes = np.geomspace(min(1e6, min(model_sizes) / 2), max(1e10, 2 * max(model_sizes)), 200)
    best = np.array([depth_width_law.best_depth(size) for size in sizes])
    fitted = (depth_width_law.FITTED_DEPTHS[0] <= best) & (best <= depth_width_law.FITTED_DEPTHS[1])
    axes.fill_between(
        sizes, *(ratio * best for ratio in depth_width_law.TOLERATED_DEPTH_RATIOS), color="0.9", linewidth=0
    )
    axes.plot(sizes, best, color=GREY, linestyle=":")
    axes.plot(sizes[fitted], best[fitted], color=GREY)
    for index, (size, depth) in enumerate(models.values()):
        # Models with the same shape overlap, so draw the earlier ones larger.
        later_duplicates = list(models.values())[index + 1 :].count((size, depth))
        axes.plot(size, depth, markersize=5 + 3 * later_duplicates, **canvas.look(index))
    axes.set(xscale="log", xlabel="Block parameters (12 L d²)", ylabel="Depth L", ylim=(0, None))
    axes.set_title("Optimal depth by model size")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: depth_width_law.format_size(max(1, size))))
    axes.xaxis.set_minor_formatter(NullFormatter())
    law = [
        (Line2D([], [], color=GREY), "fit of Levine et al. (2020)"),
        (Line2D([], [], color=GREY, linestyle=":"), "extrapolated"),
        (Patch(color="0.9"), "{:g} to {:g} times that".format(*depth_width_law.TOLERATED_DEPTH_RATIOS)),
    ]
    points = [(Line2D([], [], linestyle="", **canvas.look(index)), name) for index, name in enumerate(models)]
    canvas.legend(figure, [*points, *law])
    return figure
