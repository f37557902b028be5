"""The sentence under each figure, computed from its table.

A sentence claims a difference only if a paired test shows it, with a correction for having picked the layers or groups
that differ most. Where a figure has no intervals, its sentence gives values and says that they are untested.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from repana.report.figures.curves import chance_range
from repana.report.figures.steps import tables_by_step
from repana.results.candidates import averaged_rows, plain_measure
from repana.results.charts import ModelStack, Plot
from repana.results.estimates import Estimate, mean_of, pairs_among, ties_with_best
from repana.results.numbers import estimate, number

_NOTABLE = 0.08  # a rise or fall is reported only if it spans this share of the curve's range
_MOST_LEGS = 3
Row = dict[str, Any]


def describe_curves(plot: Plot) -> list[str]:
    """Describe the trend of up to three panels for one model, or of the first panel for several."""
    panels = plot.chart.panels
    if len(plot.samples) == 1:
        described = panels if len(panels) <= 3 else panels[:2]
        return [f"{panel.title}: {trend(rows, panel.remark)}" for panel in described for _, rows in plot.curves(panel)]
    first = panels[0]
    return [f"{first.title}, {plot.names[series]}: {trend(rows, first.remark)}" for series, rows in plot.curves(first)]


def trend(rows: pd.DataFrame, remark: str = "") -> str:
    """Describe one curve by its largest clear rises and falls. `remark` follows in brackets, with the chance level."""
    blocks = rows[rows["site"] == "block"]
    points = (blocks if len(blocks) else rows).to_dict("records")
    asides = [remark, "" if rows["chance"].fillna(0).eq(0).all() else f"chance {chance_range(rows)}"]
    aside = f" ({', '.join(filter(None, asides))})" if any(asides) else ""
    if len(points) == 1:
        return f"is {_value_at(points[0])}{aside}"
    turns = [points[index] for index in _turning_points([Estimate.from_row(point) for point in points])]
    if not turns:
        values = [point["value"] for point in points]
        finding = "shows no clear change" if rows["low"].notna().any() else "has no interval and is not tested"
        return f"{finding}, between {number(min(values))} and {number(max(values))}{aside}"
    legs = [f"{'rises' if b['value'] > a['value'] else 'falls'} to {_value_at(b)}" for a, b in pairwise(turns)]
    legs[0] = legs[0].replace(" to ", f" from {_value_at(turns[0])} to ", 1)
    return ", then ".join(legs) + aside


def _turning_points(curve: Sequence[Estimate]) -> tuple[int, ...]:
    """Find the path of two to four layers, alternately up and down by clear steps, that travels furthest."""
    values, comparisons = [point.value for point in curve], pairs_among(len(curve))
    smallest = _NOTABLE * (max(values) - min(values))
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


def describe_best_layer(plot: Plot) -> list[str]:
    """Name each model's best layer and its ties, say if it beats chance, and compare the models' best layers."""
    first = plot.chart.panels[0]
    panels = [
        panel
        for panel in plot.chart.panels
        if (plain_measure(panel.measure), panel.group) == (first.measure, first.group)
    ]
    candidates = {
        series: [
            row | {"panel": member.title}
            for member in panels
            for rows in (member.rows(plot.table, series), averaged_rows(member, plot.table, series))
            for row in rows.to_dict("records")
        ]
        for series in plot.samples
    }
    candidates = {series: rows for series, rows in candidates.items() if rows}
    leader = max(candidates, key=lambda series: _highest(candidates[series])["value"])
    clauses = []
    for series, rows in candidates.items():
        best = _highest(rows)
        name, chance = f"{best['panel']}, {plot.names[series]}", f"chance {number(best['chance'])}"
        if not any(Estimate.from_row(row).exceeds(Estimate.exact(row["chance"]), len(rows)) for row in rows):
            clauses.append(f"{name}: no layer is clearly above {chance}, and the highest has {_value_at(best)}")
            continue
        lead = "".join(_lead_over_others(plot, leader, candidates)) if series == leader else ""
        plain = _highest([row for row in rows if row["measure"] == first.measure])
        aside = "" if plain is best else f", and the best plain layer has {_value_at(plain)} ({plain['panel']})"
        clauses.append(f"{name}: best with {_value_at(best)}, {_ties(rows, len(panels) > 1)} ({chance}){lead}{aside}")
    return clauses


def _ties(rows: list[Row], name_panels: bool) -> str:
    """List the layers that tie with the best one."""
    best, layers = _highest(rows), dict[str, list[str]]()
    column = next((name for name in ("ties_overall", "ties_best") if pd.notna(best.get(name))), None)
    marks = [row[column] for row in rows] if column else ties_with_best(_estimates(rows))
    for row, tied in zip(rows, marks, strict=True):
        if tied is True and row is not best:
            layer = "final" if row["site"] == "final" else str(row["layer"])
            layers.setdefault(row["panel"], []).append(_average(row) or layer)
    lists = [", ".join(names) + (f" ({panel})" if name_panels else "") for panel, names in layers.items()]
    return f"tied with {' and '.join(lists)}" if lists else "with no tie"


def _lead_over_others(plot: Plot, leader: ModelStack, candidates: dict[ModelStack, list[Row]]) -> Iterator[str]:
    """Say which other models the leader's best layer clearly beats. It must beat every one of a model's layers."""
    left_out = {series: np.nan_to_num(rows[0].get("sinks", 0)) for series, rows in candidates.items()}
    if len(set(left_out.values())) > 1:
        yield ", not tested against the other models, which leave out other attention sinks"
        return
    best = Estimate.from_row(_highest(candidates[leader]))
    comparisons = len(candidates[leader]) * pairs_among(len(candidates))
    beats = {
        plot.names[series]: all(best.exceeds(other, comparisons) for other in _estimates(rows))
        for series, rows in candidates.items()
        if series != leader
    }
    for clear, words in ((True, "clearly above"), (False, "not clearly above")):
        if names := [name for name in beats if beats[name] == clear]:
            yield f", {words} the best of {' and '.join(names)}"


def describe_groups(plot: Plot) -> list[str]:
    """Name the highest and the lowest group of the last panel, averaged over layers, if they clearly differ."""
    panel, clauses = plot.chart.panels[-1], []
    for series, rows in plot.curves(panel):
        means = {
            group: mean_of(_estimates(group_rows.to_dict("records"))) for group, group_rows in rows.groupby("group")
        }
        is_confounded = "comparable" in rows and rows["comparable"].eq(False).any()
        finding = (
            "shows no clear difference, since the groups are not comparable" if is_confounded else _extremes(means)
        )
        clauses.append(f"{panel.title}, {plot.names[series]}: averaged over the layers, {finding}")
    return clauses


def describe_dots(plot: Plot) -> list[str]:
    """Give every value of a single group, or the extremes of several groups in one panel."""
    clauses = []
    for series in plot.samples:
        tables = {panel.title: rows for panel in plot.chart.panels if len(rows := panel.rows(plot.table, series))}
        parts = [f"{title} {estimate(rows.iloc[0])}" for title, rows in tables.items() if len(rows) == 1]
        if tables and not parts:
            title, rows = list(tables.items())[-2:][0]  # the loss or the KL divergence, which precede the shares
            parts = [f"{title} {_extremes({row['group']: Estimate.from_row(row) for row in rows.to_dict('records')})}"]
        clauses.append(f"{plot.names[series]}: {', '.join(parts)}")
    return clauses


def _extremes(groups: dict[str, Estimate]) -> str:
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


def describe_steps(plot: Plot) -> list[str]:
    """Name the cell of the first panel that clearly moves most between the first checkpoint and the last."""
    _, title, rows = next(tables_by_step(plot))
    ends = [cell.iloc[[0, -1]].to_dict("records") for _, cell in rows.groupby(["site", "layer", "group"])]
    clear = [(a, b) for a, b in ends if Estimate.from_row(a).differs_from(Estimate.from_row(b), len(ends))]
    first, last = max(clear or ends, key=lambda pair: abs(pair[1]["value"] - pair[0]["value"]))
    place = _place(first) + (f", for {first['group']}" if rows["group"].nunique() > 1 else "")
    if first["step"] == last["step"]:
        return [f"{title}: {number(first['value'])} at {place}, at step {first['step']:,}"]
    start, end = (f"{number(row['value'])} at step {row['step']:,}" for row in (first, last))
    verdict = "moves most" if clear else "shows no clear change, with the largest difference"
    return [f"{title}: {verdict} at {place}, from {start} to {end}"]


def _estimates(rows: Sequence[Row]) -> list[Estimate]:
    """Convert result rows to estimates."""
    return [Estimate.from_row(row) for row in rows]


def _highest(rows: Sequence[Row]) -> Row:
    """Return the row with the highest value."""
    return max(rows, key=lambda row: row["value"])


def _place(row: Row) -> str:
    """Name a row's layer for use in a sentence."""
    if average := _average(row):
        return f"the average of layers {average}"
    return "the output" if row["site"] == "final" else f"layer {row['layer']}"


def _average(row: Row) -> str:
    """Return the layers that a row averages, such as "1+final", or nothing if it is about one layer."""
    return row["layers"] if isinstance(row.get("layers"), str) else ""


def _value_at(row: Row) -> str:
    """Format a row's value and layer, such as "0.85 at layer 3"."""
    return f"{number(row['value'])}{' (saturated)' if row.get('saturated') is True else ''} at {_place(row)}"
