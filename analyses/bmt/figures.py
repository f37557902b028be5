"""The figures of the quantization experiment."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analyses.bmt.presets import ABLATIONS, ANALYSED, DISTILLED, FLOAT, MORE_BITS, NARROW, TABLE, WEIGHTS
from analyses.bmt.scaling_figure import draw_scaling
from analyses.bmt.tables import IN_DOMAIN, Tables
from repana.report.figures import drawing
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
    yield "ablation", _draw(quality, "models", ABLATIONS, _LOSS, _BLEU)

    size = np.log2(quality["matrix_bytes"] / 1024)
    against = (replace(panel, across="log₂ of the matrices' KiB") for panel in (_LOSS, _BLEU))
    other_widths = quality["model"][quality["model"].str.contains(", width ")].unique()
    labels = FLOAT, *MORE_BITS, WEIGHTS, *NARROW, *other_widths
    yield "bits", _draw(quality.assign(x=size, x_low=size, x_high=size), "against", labels, *against)
    yield "scaling", draw_scaling(tables) if tables.directions() else None

    first_seed = results["quality"].query("seed == 0").assign(seeds=1)
    searches = first_seed[first_seed["group"].isin(["greedy", "beam", "MBR"])].assign(kind="search")
    judges = (
        Panel(measure, title, axis, where=("kind", "search"))
        for measure, title, axis in (
            ("bleu", "Independent score", "BLEU"),
            ("chrf", "The score that MBR maximizes", "chrF"),
        )
    )
    yield "decoding", _draw(searches, "dots", ANALYSED, *judges)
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
    yield "length", _draw(bands, "overlay", ANALYSED, *by_length)

    encoders = pd.concat([results[study] for study in ("neighbours", "geometry", "distance") if study in results])
    panels = (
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
    yield "representations", _draw(encoders.assign(seeds=1), "curves", ANALYSED, *panels)
    projections = (
        Panel("variance", name.rpartition(".")[2], "Variance", name, log=True)
        for name in results["variance"]["group"].unique()
    )
    yield "variance", _draw(results["variance"].assign(seeds=1), "curves", ANALYSED, *projections)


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
