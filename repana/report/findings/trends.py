"""Find the clear rises, falls and extremes in result rows.

A difference is claimed only if a paired test shows it, with a correction for having picked the layers or groups that
differ most.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import pandas as pd

from repana.results.estimates import Estimate, pairs_among
from repana.results.numbers import number, number_range, place

_NOTABLE = 0.08  # a rise or fall is reported only if it spans this share of the curve's range
_MOST_LEGS = 3
Row = dict[str, Any]


def trend(rows: pd.DataFrame, remark: str = "") -> str:
    """Describe one curve by its largest clear rises and falls. `remark` follows in brackets, with the chance level."""
    blocks = rows[rows["site"] == "block"]
    points = (blocks if len(blocks) else rows).to_dict("records")
    asides = [remark, "" if rows["chance"].fillna(0).eq(0).all() else f"chance {number_range(rows['chance'])}"]
    aside = f" ({', '.join(filter(None, asides))})" if any(asides) else ""
    if len(points) == 1:
        return f"is {value_at(points[0])}{aside}"
    turns = [points[index] for index in turning_points([Estimate.from_row(point) for point in points])]
    if not turns:
        values = [point["value"] for point in points]
        finding = "shows no clear change" if rows["low"].notna().any() else "has no interval and is not tested"
        return f"{finding}, between {number(min(values))} and {number(max(values))}{aside}"
    legs = [f"{'rises' if b['value'] > a['value'] else 'falls'} to {value_at(b)}" for a, b in pairwise(turns)]
    legs[0] = legs[0].replace(" to ", f" from {value_at(turns[0])} to ", 1)
    return ", then ".join(legs) + aside


def turning_points(curve: Sequence[Estimate], notable: float = _NOTABLE) -> tuple[int, ...]:
    """Find the path of two to four layers, alternately up and down by clear steps, that travels furthest."""
    values, comparisons = [point.value for point in curve], pairs_among(len(curve))
    smallest = notable * (max(values) - min(values))
    extremes = [
        i
        for i, value in enumerate(values)
        if i in (0, len(values) - 1) or (value - values[i - 1]) * (values[i + 1] - value) <= 0
    ]
    steps = {
        (i, j): values[j] - values[i]
        for i, j in combinations(extremes, 2)
        if abs(values[j] - values[i]) > smallest and curve[i].differs_from(curve[j], comparisons)
    }
    # For each last layer and last direction, the distance and layers of the longest path so far.
    paths = {(i, rising): (0.0, (i,)) for i in extremes for rising in (True, False)}
    best: tuple[float, tuple[int, ...]] = (0.0, ())
    for _ in range(_MOST_LEGS):
        longer: dict[tuple[int, bool], Any] = {}
        for (i, j), step in steps.items():
            if before := paths.get((i, step < 0)):
                path = before[0] + abs(step), (*before[1], j)
                longer[j, step > 0] = max(longer.get((j, step > 0), path), path, key=_distance)
        paths, best = longer, max([best, *longer.values()], key=_distance)
    return best[1]


def _distance(path: tuple[float, tuple[int, ...]]) -> float:
    """Return the total rise and fall along a path of layers."""
    return path[0]


def describe_extremes(groups: dict[str, Estimate]) -> str:
    """Name the pair of groups that clearly differ and lie furthest apart."""
    order, comparisons = sorted(groups, key=lambda group: -groups[group].value), pairs_among(len(groups))
    clear = [(a, b) for a, b in combinations(order, 2) if groups[a].exceeds(groups[b], comparisons)]
    if not clear:
        low, high = (number(groups[order[end]].value) for end in (-1, 0))
        return f"shows no clear difference between groups, from {low} to {high}"
    pair = max(clear, key=lambda pair: groups[pair[0]].value - groups[pair[1]].value)
    high, low = (f"{group} ({number(groups[group].value)})" for group in pair)
    if pair == (order[0], order[-1]):
        return f"is highest for {high} and lowest for {low}"
    return f"is higher for {high} than for {low}"


def largest_change(rows: pd.DataFrame) -> tuple[Row, Row, bool]:
    """Find the layer and group that moves most from the first step to the last, preferring those that clearly move.

    Args:
        rows: Result rows, sorted by the column `step`.

    Returns:
        Its first row, its last row, and whether the two clearly differ.
    """
    ends = [cell.iloc[[0, -1]].to_dict("records") for _, cell in rows.groupby(["stack", "site", "layer", "group"])]
    clear = [(a, b) for a, b in ends if Estimate.from_row(a).differs_from(Estimate.from_row(b), len(ends))]
    first, last = max(clear or ends, key=lambda pair: abs(pair[1]["value"] - pair[0]["value"]))
    return first, last, bool(clear)


def estimates_of(rows: Sequence[Row]) -> list[Estimate]:
    """Convert result rows to estimates."""
    return [Estimate.from_row(row) for row in rows]


def highest(rows: Sequence[Row]) -> Row:
    """Return the row with the highest value."""
    return max(rows, key=lambda row: row["value"])


def value_at(row: Row) -> str:
    """Format a row's value and layer, such as "0.85 at layer 3"."""
    return f"{number(row['value'])}{' (saturated)' if row.get('saturated') is True else ''} at {place(row)}"
