"""The figures of the quantization experiment."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analyses.bmt import scaling
from analyses.bmt.adequacy import loss_falls
from analyses.bmt.presets import ABLATIONS, DISTILLED, FLOAT, NARROW, TABLE, THRICE, WEIGHTS
from analyses.bmt.tables import DOMAINS, IN_DOMAIN, SIDES, Tables
from repana.report.figures import canvas, drawing
from repana.results.charts import Panel, Plot

_NATS = "Nats per token"
_LOSS, _BLEU = Panel("loss", "Loss", _NATS, IN_DOMAIN), Panel("bleu", "Beam of 4", "BLEU", "beam")


def figures(tables: Tables) -> Iterator[tuple[str, Figure | None]]:
    """Yield each figure with its file name. A figure is None if its models were not trained."""
    results, quality = tables.results, tables.over_seeds()
    inflation = Panel("variance", "A binarized product", "Variance", log=True, across="Width D")
    yield "inflation", _draw(results["inflation"], "overlay", results["inflation"]["model"].unique(), inflation)

    unit = np.where(quality["measure"].str.endswith("bytes"), 1e6, 1)
    megabytes = quality.assign(**{column: quality[column] / unit for column in ("value", "low", "high")})
    sizes = Panel("matrix_bytes", "Matrices, float as 16 bits", "MB"), Panel("file_bytes", "File", "MB")
    chrf = Panel("chrf", "Beam of 4", "chrF", "beam")
    yield "variants", _draw(megabytes, "models", (*TABLE, *DISTILLED), _LOSS, _BLEU, chrf, *sizes)
    yield "ablation", _draw(quality, "models", (FLOAT, *ABLATIONS), _LOSS, _BLEU)

    size = np.log2(quality["matrix_bytes"] / 1024)
    against = (replace(panel, across="log₂ of the matrices' KiB") for panel in (_LOSS, _BLEU))
    yield (
        "bits",
        _draw(
            quality.assign(x=size, x_low=size, x_high=size),
            "against",
            (FLOAT, "8-bit", "4-bit", WEIGHTS, *NARROW),
            *against,
        ),
    )
    yield "scaling", _draw_scaling(tables) if "scaling" in results else None

    searches = quality[quality["group"].isin(["greedy", "beam", "MBR"])].assign(kind="search")
    judges = (
        Panel(measure, title, axis, where=("kind", "search"))
        for measure, title, axis in (
            ("bleu", "Independent score", "BLEU"),
            ("chrf", "The score that MBR maximizes", "chrF"),
        )
    )
    yield "decoding", _draw(searches, "dots", THRICE, *judges)
    bands = quality[quality["group"].str.contains(", up to")].sort_values("index", kind="stable")
    bands = bands.assign(group=bands["group"].str.partition(",")[0])
    by_length = (
        Panel(measure, f"{title}, {search}", axis, search, across="Source words, up to")
        for search in ("beam", "MBR")
        for measure, title, axis in (
            ("bleu", "Quality", "BLEU"),
            ("length_ratio", "Length", "Ratio to reference length"),
        )
    )
    yield "length", _draw(bands, "overlay", THRICE, *by_length)

    encoders = pd.concat(
        [results[study] for study in ("information", "neighbours", "geometry", "distance") if study in results]
    )
    panels = (
        Panel("input_token", "Input token", "Mutual information (nats)", chance_aside=True),
        Panel("token_identity", "Token identity", "Neighbours of the same token", chance_aside=True),
        Panel("position", "Distance in position", "Mean distance (tokens)", chance_aside=True),
        Panel("upos", "Part of speech", "Neighbours of the same tag", chance_aside=True),
        Panel("uniformity", "Uniformity of tokens", "Uniformity", "tokens", chance_aside=True),
        Panel("pwcca_distance", "Distance from float", "PWCCA distance", FLOAT, chance_aside=True),
    )
    # Distances from the float model are stored in its rows, with the other model as the group. Swap the two.
    is_distance = encoders["measure"].eq("pwcca_distance") & encoders["model"].eq(FLOAT)
    encoders = encoders.assign(
        model=encoders["model"].mask(is_distance, encoders["group"]), group=encoders["group"].mask(is_distance, FLOAT)
    )
    yield "representations", _draw(encoders.assign(seeds=1), "curves", THRICE, *panels)
    projections = (
        Panel("variance", name.rpartition(".")[2], "Variance", name, log=True)
        for name in results["variance"]["group"].unique()
    )
    yield "variance", _draw(results["variance"].assign(seeds=1), "curves", THRICE, *projections)


def _draw_scaling(tables: Tables) -> Figure:
    """Plot the loss against the size of each stack, and the gap between the one-bit and the float model."""
    figure, panels = canvas.grid(3 * len(DOMAINS), height=1.9)
    names = FLOAT, WEIGHTS
    for domain, (*side_axes, gap_axes) in zip(DOMAINS, (panels[:3], panels[3:]), strict=True):
        for side, axes in zip(SIDES, side_axes, strict=True):
            for index, name in enumerate(names):
                _draw_losses(axes, tables, name, domain, side, canvas.look(index))
            stack = side.removesuffix("_weights")
            axes.set(title=f"Larger {stack}, {domain}", xlabel=f"Millions of {stack} weights", ylabel=_NATS)
        gaps = pd.DataFrame(gap.estimate for gap in tables.gaps(domain))
        millions = tables.sizes(FLOAT, domain)[list(SIDES)].sum(axis=1) / 1e6
        gap_axes.vlines(millions, gaps["low"], gaps["high"], color="black", alpha=0.2, linewidth=4)
        gap_axes.plot(millions, gaps["value"], "ko")
        gap_axes.set(title=f"{WEIGHTS} minus {FLOAT}, {domain}", xlabel="Millions of weights", ylabel=_NATS)
    entries = [(Line2D([], [], **canvas.look(index)), f"{name} (one seed)") for index, name in enumerate(names)]
    canvas.legend(figure, entries)
    return figure


def _draw_losses(axes: Axes, tables: Tables, name: str, domain: str, side: str, look: dict[str, Any]) -> None:
    """Plot a model's loss as one stack grows. The fitted law is drawn only if the float loss falls with size."""
    rows = tables.growing(name, domain, side)
    millions = rows[side] / 1e6
    axes.vlines(millions, rows["low"], rows["high"], color=look["color"], alpha=0.3, linewidth=4)
    axes.plot(millions, rows["value"], linestyle="", **look)
    if loss_falls(tables).passed:
        fits = tables.results["scaling"].set_index(["model", "group", "measure"])["value"]
        parameters = np.array([fits[name, domain, parameter] for parameter in scaling.PARAMETERS])
        x, relative = np.linspace(millions.min(), millions.max(), 50), np.ones((50, 2))
        relative[:, SIDES.index(side)] = 1e6 * x / tables.sizes(name, domain)[side].iloc[0]
        axes.plot(x, scaling.predicted(parameters, relative), color=look["color"])


def _draw(table: pd.DataFrame, kind: str, labels: Iterable[str], *panels: Panel) -> Figure | None:
    """Draw the models `labels` as a chart of the given kind, marking those that have only one seed."""
    first_rows = table.drop_duplicates("model").set_index("model")
    names = {}
    for label in labels:
        if label in first_rows.index:
            has_one_seed = "seeds" in first_rows and int(first_rows["seeds"][label]) == 1
            names[label, first_rows["stack"][label]] = f"{label} (one seed)" if has_one_seed else label
    plot = Plot.of_table(table, kind, panels, names)
    return drawing.draw(plot) if plot.chart.panels else None
