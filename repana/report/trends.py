"""What a curve shows, in words."""

from itertools import combinations, pairwise
from typing import Any

import pandas as pd

from repana.report.figures.canvas import number
from repana.report.figures.curves import chance_range
from repana.results.charts import Plot

_NOTABLE = 0.08  # a turn is worth telling if it spans this share of the curve's range


def describe(plot: Plot) -> list[str]:
    """Up to three panels for one model, and the first panel for several."""
    panels = plot.chart.panels
    if len(plot.samples) == 1:
        told = panels if len(panels) <= 3 else panels[:2]
        return [f"{panel.title}: {trend(rows)}" for panel in told for _, rows in plot.curves(panel)]
    return [f"{panels[0].title}, {plot.names[series]}: {trend(rows)}" for series, rows in plot.curves(panels[0])]


def describe_best(plot: Plot) -> list[str]:
    """The highest layer in the panels of the first measure and group, and those that the table says tie with it."""
    first = plot.chart.panels[0]
    panels = [panel for panel in plot.chart.panels if (panel.measure, panel.group) == (first.measure, first.group)]
    clauses = []
    for series in plot.samples:
        rows = pd.concat([panel.rows(plot.table, series).assign(panel=panel.title) for panel in panels])
        rows = rows if "ties_best" in rows else rows.assign(ties_best=rows["high"] >= rows["low"].max())
        best = next(rows.sort_values("value", ascending=False, kind="stable").itertuples())
        ties = []
        for title, tied in (
            rows[rows["ties_best"].eq(True)].drop(best.Index, errors="ignore").groupby("panel", sort=False)
        ):
            layers = ", ".join("final" if row.site == "final" else str(row.layer) for row in tied.itertuples())
            ties.append(layers + f" ({title})" * (len(panels) > 1))
        told = f"tied with {' and '.join(ties)}" if ties else "with no tie"
        clauses.append(
            f"{best.panel}, {plot.names[series]}: best with {_at(best)}, {told} (chance {number(best.chance)})"
        )
    return clauses


def trend(rows: pd.DataFrame) -> str:
    """A curve in words, by its largest rises and falls between layers whose intervals do not overlap."""
    blocks = rows[rows["site"] == "block"]
    points = list((blocks if len(blocks) else rows).itertuples())
    beside = "" if rows["chance"].fillna(0).eq(0).all() else f" (chance {chance_range(rows)})"
    turns = _turns(points)
    if len(points) == 1:
        return f"is {_at(points[0])}{beside}"
    if not turns:
        values = [point.value for point in points]
        return f"shows no clear change, between {number(min(values))} and {number(max(values))}{beside}"
    legs = [f"{'rises' if b.value > a.value else 'falls'} to {_at(b)}" for a, b in pairwise(turns)]
    legs[0] = legs[0].replace(" to ", f" from {_at(turns[0])} to ", 1)
    return ", then ".join(legs) + beside


def _turns(points: list[Any]) -> tuple[Any, ...]:
    """The path of two to four layers, alternately up and down by clear steps, that travels furthest."""
    span = max(point.value for point in points) - min(point.value for point in points)
    extremes = [
        point
        for index, point in enumerate(points)
        if index in (0, len(points) - 1)
        or (point.value - points[index - 1].value) * (points[index + 1].value - point.value) <= 0
    ]
    best: tuple[Any, ...] = ()
    furthest = 0.0
    for path in (path for size in (2, 3, 4) for path in combinations(extremes, size)):
        steps = [b.value - a.value for a, b in pairwise(path)]
        clear = all(not (a.low <= b.high and b.low <= a.high) for a, b in pairwise(path))
        notable = min(map(abs, steps)) > _NOTABLE * span and all(a * b < 0 for a, b in pairwise(steps))
        if clear and notable and sum(map(abs, steps)) > furthest:
            best, furthest = path, sum(map(abs, steps))
    return best


def _at(point: Any) -> str:
    place = "the output" if point.site == "final" else f"layer {point.layer}"
    return f"{number(point.value)}{' (saturated)' if getattr(point, 'saturated', False) is True else ''} at {place}"
