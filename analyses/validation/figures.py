"""Draw repana's values against the published ones."""

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analyses.validation.comparison import SCORE_TOLERANCE, Comparison
from analyses.validation.published import CURVES, OUTLIER_DIMENSIONS, OUTLIER_MEASURES, SCORES
from repana.report.figures import canvas
from repana.report.scenes.marks import GREY, PAGE_WIDTH

_PUBLISHED: dict[str, Any] = {"color": "black", "marker": "x", "linestyle": "", "markersize": 4.5, "zorder": 3}
_SHOWN_DIMENSIONS = 6


def figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its name."""
    yield "curves", _curves(comparison)
    yield "scores", _scores(comparison)
    yield "outliers", _outliers(comparison)


def _curves(comparison: Comparison) -> Figure:
    """Draw each curve in each of repana's settings, with the published values as crosses."""
    figure, panels = canvas.grid(len(CURVES))
    settings = list(dict.fromkeys(setting for curve in CURVES for setting in curve.tables))
    for axes, curve in zip(panels, CURVES, strict=True):
        for setting in reversed(list(curve.tables)):
            rows, look = comparison.of(curve, setting), canvas.look(settings.index(setting))
            axes.plot(rows["layer"], rows["value"], **look, markersize=2)
            axes.fill_between(rows["layer"], rows["low"], rows["high"], color=look["color"], alpha=0.22, linewidth=0)
        axes.plot(rows["layer"], rows["published"], **_PUBLISHED)
        axes.set_xticks([0, 3, 6, 9, 12], ["0", "3", "6", "9", "final"])
        axes.set(title=curve.name, xlabel="Layer", ylabel="Cosine")
    entries = [(Line2D([], [], **canvas.look(index)), setting) for index, setting in enumerate(settings)]
    canvas.legend(figure, [(Line2D([], [], **_PUBLISHED), "published"), *entries])
    return figure


def _scores(comparison: Comparison) -> Figure:
    """Draw the difference from each published score, with both numbers in the margin."""
    figure, (axes,) = canvas.grid(1, height=2.3)
    figure.set_figwidth(PAGE_WIDTH)
    lines = [(score, setting) for score in SCORES for setting in score.tables]
    rows = [comparison.of(score, setting).iloc[0] for score, setting in lines]
    axes.axvspan(-100 * SCORE_TOLERANCE, 100 * SCORE_TOLERANCE, color="0.9", linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.plot([100 * row["difference"] for row in rows], range(len(rows)), **canvas.look(0), linestyle="")
    names = [score.name + setting.removeprefix("repana").replace(", ", ",\n") for score, setting in lines]
    axes.set_yticks(range(len(rows)), names)
    numbers = [f"{100 * row['value']:.2f} / {100 * row['published']:.2f}" for row in rows]
    axes.secondary_yaxis("right").set(yticks=range(len(rows)), yticklabels=numbers, ylabel="repana / published")
    axes.set(xlabel="repana minus published (100 × Spearman correlation)", ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(f"The band is the target of {100 * SCORE_TOLERANCE:g} points")
    return figure


def _outliers(comparison: Comparison) -> Figure:
    """Draw in how many layers each measure lists the published dimensions and its most frequent ones."""
    figure, panels = canvas.grid(len(OUTLIER_MEASURES), height=1.7)
    for axes, (measure, title) in zip(panels, OUTLIER_MEASURES.items(), strict=True):
        counts = comparison.layer_counts(measure)
        shown = list(dict.fromkeys([*counts.index[:_SHOWN_DIMENSIONS], *OUTLIER_DIMENSIONS]))
        colours = [canvas.look(0)["color"] if dimension in OUTLIER_DIMENSIONS else "0.7" for dimension in shown]
        axes.bar(list(map(str, shown)), counts.reindex(shown, fill_value=0), color=colours)
        axes.set(title=f"Among the three {title}", xlabel="Dimension", ylabel="Layers", yticks=range(0, 13, 3))
    canvas.legend(figure, [(Line2D([], [], color=canvas.look(0)["color"], linewidth=5), "published outlier dimension")])
    return figure
