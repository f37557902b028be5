"""Describe a chart of outliers by naming its extremes."""

from collections.abc import Callable
from typing import Any

from repana.results.charts import Plot
from repana.results.estimates import Estimate
from repana.results.numbers import number

_PHRASES: dict[str, Callable[[dict[str, Any]], str]] = {
    "max_activation": lambda row: (
        f"the largest activation is {number(row['value'])}, in dimension {row['dimension']:.0f}"
    ),
    "sink_norm_share": lambda row: f"sinks hold {row['value']:.0%} of the squared norm",
    "rogue_share": lambda row: f"dimension {row['dimension']:.0f} gives {row['value']:.0%} of the mean cosine",
}


def describe(plot: Plot) -> list[str]:
    """Name the layer in which each kind of outlier is largest. Shares must be clearly above their chance level."""
    clauses = []
    for series in plot.samples:
        parts = []
        for panel in (panel for panel in plot.chart.panels if panel.measure in _PHRASES):
            rows = panel.rows(plot.table, series).to_dict("records")
            if panel.measure != "max_activation":
                rows = [row for row in rows if Estimate.from_row(row).exceeds(Estimate.exact(row["chance"]), len(rows))]
            if top := max(rows, key=lambda row: row["value"], default=None):
                place = "the output" if top["site"] == "final" else f"layer {top['layer']}"
                parts.append(f"{_PHRASES[panel.measure](top)} at {place}")
        clauses.append(f"{plot.names[series]}: {', and '.join(parts)}")
    return clauses
