"""The rules that test a study's headline and put the outcome into words. `Headline` lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import pandas as pd

from repana.report.findings import trends
from repana.report.findings.best_layers import best_layers, name_of
from repana.report.findings.trends import Row, estimates_of, highest, value_at
from repana.report.findings.wording import MAX_NAMED_MODELS, by_model, layers_named, models_named, sentence
from repana.results.about import Headline
from repana.results.charts import Panel, Plot
from repana.results.estimates import FALSE_ALARM_RATE, Estimate, pairs_among, ties_with_best
from repana.results.numbers import estimate, listed, number, place

_MAIN_LEG = 0.2  # the summary leaves out rises and falls that span less than this share of a curve's range


@dataclass(frozen=True)
class Statement:
    """A claim in plain words, the numbers behind it, and whether the test found an effect."""

    claim: str
    evidence: str
    is_clear: bool = True


def state(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Test a headline on one panel. Return None if the panel has nothing to test, such as a single layer."""
    is_about_depth = headline.rule not in ("models", "match")
    if plot.steps and is_about_depth:
        return _over_training(headline, plot, panel)
    statement, curves = _RULES[headline.rule](headline, plot, panel), plot.curves(panel)
    if statement and is_about_depth and len(curves) == 1 < len(plot.names):
        return replace(statement, claim=f"{statement.claim[:-1]} (measured only in {plot.names[curves[0][0]]}).")
    return statement


def layer_rows(rows: pd.DataFrame) -> list[Row]:
    """Return a curve's rows that have intervals. The output is left out if it is only the last block's state again."""
    records = rows.dropna(subset="low").to_dict("records")
    is_repeat = len(records) > 1 and records[-1]["site"] == "final" and records[-1]["value"] == records[-2]["value"]
    return records[:-1] if is_repeat else records


def _curves(plot: Plot, panel: Panel, least: int = 2) -> dict[str, list[Row]]:
    """Return the rows of each stack that has at least so many layers, by its name."""
    curves = {plot.names[series]: layer_rows(rows) for series, rows in plot.curves(panel)}
    return {name: rows for name, rows in curves.items() if len(rows) >= least}


def _trend(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Say where each curve clearly rises and falls, and with several models, which one ends highest."""
    curves = {name: [row for row in rows if row["site"] != "final"] for name, rows in _curves(plot, panel).items()}
    if not (curves := {name: rows for name, rows in curves.items() if len(rows) > 1}):
        return None
    turns = {
        name: [rows[i] for i in trends.turning_points(estimates_of(rows), _MAIN_LEG)] for name, rows in curves.items()
    }
    verbs = {name: [headline.verbs[b["value"] < a["value"]] for a, b in pairwise(own)] for name, own in turns.items()}
    if not any(turns.values()):
        return _no_difference(headline, curves, "layers")
    if len(curves) == 1:
        ((name, points),) = turns.items()
        legs = [f"{verb} up to {place(end)}" for verb, end in zip(verbs[name], points[1:], strict=True)]
        legs[0] = f"{verbs[name][0]} from {place(points[0])} to {place(points[1])}"
        steepest = _steepest(curves[name]) if len(legs) == 1 else ""
        claim = headline.claim.format(trend=", then ".join(legs) + steepest)
        return Statement(f"{claim}.", sentence(f"{headline.quantity}: {listed(map(value_at, points))}"))
    shapes = {name: " and then ".join(own) or "shows no clear change" for name, own in verbs.items()}
    claim = f"{headline.claim.format(trend=by_model(shapes, len(curves)))}."
    paths = {name: turns[name] or [rows[0], rows[-1]] for name, rows in curves.items()}
    values = {name: " → ".join(number(row["value"]) for row in path) for name, path in paths.items()}
    order = sorted(values, key=lambda name: -paths[name][-1]["value"])
    return Statement(claim, _for_models(f"{headline.quantity}, going up the layers", values, order))


def _steepest(rows: Sequence[Row]) -> str:
    """Name the block in which a curve changes clearly more than in any other, if there is one."""
    if len(rows) < 4 or any(b["layer"] - a["layer"] != 1 for a, b in pairwise(rows)):
        return ""
    sign = 1 if rows[-1]["value"] > rows[0]["value"] else -1
    is_steepest = ties_with_best([(b - a) * sign for a, b in pairwise(estimates_of(rows))])
    return f", fastest in block {rows[is_steepest.index(True) + 1]['layer']}" if sum(is_steepest) == 1 else ""


def _extremes(unit: str, headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Name the layers or blocks that tie for highest and for lowest, in each model in which they clearly differ."""
    if not (curves := _curves(plot, panel)):
        return None
    ends = {name: found for name, rows in curves.items() if (found := _ends(rows, ties_with_best))}
    side = 0 if _leads_with_highest(headline) else 1
    # A peak that most layers tie for is no finding.
    ends = {name: found for name, found in ends.items() if len(found[side]) <= max(2, len(curves[name]) / 2)}
    if not ends:
        return _no_difference(headline, curves, f"{unit}s")
    places = {
        field: by_model({name: layers_named(found[end], unit) for name, found in ends.items()}, len(curves))
        for end, field in enumerate(("highest", "lowest"))
    }
    if len(curves) > MAX_NAMED_MODELS:
        places = {field: _depths(plot, ends, end) for end, field in enumerate(places)}
    scope = f", in {models_named(list(ends), len(curves))}" if len(curves) > MAX_NAMED_MODELS else ""
    claim = f"{headline.claim.format(**places)}{scope}."
    pairs = {name: (found[side][0], found[1 - side][0]) for name, found in ends.items()}
    if len(curves) == 1:
        (pair,) = pairs.values()
        first, second = (f"{number(row['value'])} at {layers_named([row], unit)}" for row in pair)
        return Statement(claim, sentence(f"{headline.quantity}: {first}, against {second}"))
    both = "{highest}" in headline.claim and "{lowest}" in headline.claim
    values = {name: " and ".join(number(row["value"]) for row in pair[: 1 + both]) for name, pair in pairs.items()}
    order = sorted(values, key=lambda name: pairs[name][0]["value"], reverse=not side)
    return Statement(claim, _for_models(f"{headline.quantity} there", values, order))


def _depths(plot: Plot, ends: dict[str, tuple[list[Row], list[Row]]], side: int) -> str:
    """Give the range of relative depths at which many models have their highest (`side` 0) or lowest row."""
    blocks = {plot.names[series]: plot.blocks[series] for series in plot.samples}
    depths = [found[side][0]["layer"] / blocks[name] for name, found in ends.items()]
    return f"{' to '.join(dict.fromkeys(f'{end(depths):.0%}' for end in (min, max)))} of the depth"


def _ends(rows: list[Row], ties: Callable[[list[Estimate]], list[bool]]) -> tuple[list[Row], list[Row]] | None:
    """Return the rows that tie for highest and those that tie for lowest, or None if the two ends do not differ."""
    rows = sorted(rows, key=lambda row: -row["value"])
    estimates = estimates_of(rows)
    if not estimates[0].exceeds(estimates[-1], pairs_among(len(rows))):
        return None
    top, bottom = ties(estimates), ties([one * -1 for one in estimates[::-1]])
    return (
        [row for row, tied in zip(rows, top, strict=True) if tied],
        [row for row, tied in zip(rows[::-1], bottom, strict=True) if tied],
    )


def _best(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Name each model's best layer for a label, and a model that clearly beats all others."""
    found, task = {plot.names[one.series]: one for one in best_layers(plot)}, headline.claim.format(label=panel.group)
    top = max(found.values(), key=lambda one: one.best["value"])
    if pd.isna(top.best["low"]):
        return None
    quantity = panel.axis
    score = f"{quantity}: {estimate(top.best)}, where chance is {number(top.best['chance'])}"
    if not (clear := {name: name_of(one) for name, one in found.items() if one.is_above_chance}):
        return Statement(f"No layer is clearly above chance for {task}.", f"Best {score[0].lower()}{score[1:]}.", False)
    claim = f"For {task}, the best choice is {by_model(clear, len(found))}."
    if len(found) == 1:
        ties = f"{len(top.tied)} other{'s' if len(top.tied) > 1 else ''}" if top.has_poolings else ""
        tied = f", tied with {ties or layers_named(top.tied)}." if top.tied else "."
        return Statement(claim[:-1] + tied, sentence(score))
    if any(one.tied for one in found.values()):
        claim = f"{claim[:-1]}, with ties."
    if top.beats is not None:
        rivals = [name for name, is_beaten in top.beats.items() if not is_beaten]
        leader = plot.names[top.series]
        claim += f" {leader} ties with {models_named(rivals, len(found))}." if rivals else f" {leader} is clearly best."
    values = {name: number(one.best["value"]) for name, one in found.items()}
    order = sorted(found, key=lambda name: -found[name].best["value"])
    return Statement(claim, _for_models(f"{quantity} (chance {number(top.best['chance'])})", values, order))


def _above(pick: Callable[[list[Row]], Row], headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Pick one of each model's rows that are clearly above both the threshold and chance, and name it."""
    if not (curves := _curves(plot, panel, least=1)):
        return None
    tops = {}
    for name, rows in curves.items():
        high = ((row, level) for row in rows if row["value"] > (level := max(headline.threshold, row["chance"])))
        if clear := [row for row, level in high if Estimate.from_row(row).exceeds(Estimate.exact(level), len(rows))]:
            tops[name] = pick(clear)
    if not tops:
        largest = number(max(row["value"] for rows in curves.values() for row in rows))
        claim = sentence(f"{headline.quantity} is nowhere clearly above {headline.threshold:g}")
        return Statement(claim, f"Its highest value is {largest}.", False)
    places = {name: headline.place.format(**row, place=place(row)) for name, row in tops.items()}
    claim = f"{headline.claim.format(highest=by_model(places, len(curves)))}."
    if len(curves) == 1:
        (row,) = tops.values()
        return Statement(
            claim, sentence(f"{headline.quantity}: {estimate(row)}, where chance is {number(row['chance'])}")
        )
    values = {name: number(row["value"]) for name, row in tops.items()}
    return Statement(claim, _for_models(headline.quantity, values, sorted(tops, key=lambda name: -tops[name]["value"])))


def _models(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Name the models that tie for highest and for lowest at the output, by the test that decides rankings."""
    rows: list[Row] = [own[-1] | {"name": name} for name, own in _curves(plot, panel, least=1).items()]
    if len({row["model"] for row in rows}) < 2:
        return None
    rows.sort(key=lambda row: row["value"], reverse=_leads_with_highest(headline))
    values = {row["name"]: number(row["value"]) for row in rows}
    evidence = _for_models(headline.quantity, values, list(values))
    ends = _ends(rows, lambda ranked: [not ranked[0].exceeds(one, pairs_among(len(ranked))) for one in ranked])
    if ends is None:
        return Statement(f"The models do not clearly differ in {headline.quantity}.", evidence, False)
    top, bottom = (listed([row["name"] for row in tied]) + (" (tied)" if len(tied) > 1 else "") for tied in ends)
    return Statement(f"{headline.claim.format(highest=top, lowest=bottom)}.", evidence)


def _match(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Name the most similar layers of two models, if a permutation test shows that they beat chance."""
    for series, rows in plot.curves(replace(panel, measure=f"best_{panel.measure}")):
        (best,) = rows.to_dict("records")
        name, other = plot.names[series], plot.names[best["other_model"], best["other_stack"]]
        numbers = f"{number(best['value'])}, where chance is {number(best['chance'])} (p = {best['p_value']:.2g})"
        evidence = sentence(f"{headline.quantity}: {numbers}")
        if best["p_value"] > FALSE_ALARM_RATE:
            return Statement(f"No layers of {name} and {other} are clearly alike.", evidence, False)
        own, theirs = best["layer"], int(best["other_layer"])
        pair = f"layer {own} of each" if own == theirs else f"layers {own} and {theirs}, respectively"
        return Statement(f"{headline.claim.format(models=f'{name} and {other}', highest=pair)}.", evidence)
    return None


def _over_training(headline: Headline, plot: Plot, panel: Panel) -> Statement | None:
    """Name the layer in which a measure clearly moves most from the first checkpoint to the last."""
    tables = [rows.assign(step=plot.steps[model]) for (model, _), rows in plot.curves(panel)]
    if len(tables) < 2 or any(rows.duplicated(["site", "layer"]).any() or rows["low"].isna().all() for rows in tables):
        return None
    first, last, is_clear = trends.largest_change(pd.concat(tables).sort_values("step", kind="stable"))
    quantity = headline.quantity.format(label=panel.group) if headline.rule == "best" else headline.quantity
    start, end = (f"{number(row['value'])} at step {row['step']:,}" for row in (first, last))
    where = place(first) + (f" of the {first['stack']}" if len({stack for _, stack in plot.samples}) > 1 else "")
    if not is_clear:
        evidence = f"The largest difference is at {where}, from {start} to {end}."
        return Statement(sentence(f"{quantity} shows no clear change during training"), evidence, False)
    verb = "rises" if last["value"] > first["value"] else "falls"
    claim = sentence(f"{quantity} changes most at {where}, where it {verb} during training")
    return Statement(claim, f"It goes from {start} to {end}.")


def _leads_with_highest(headline: Headline) -> bool:
    """Return whether a claim names the highest values before any lowest ones."""
    return "{highest}" in headline.claim.partition("{lowest}")[0]


def _no_difference(headline: Headline, curves: dict[str, list[Row]], units: str) -> Statement:
    """Say that the extreme layers or blocks do not clearly differ."""
    values = [row["value"] for rows in curves.values() for row in rows]
    evidence = f"Its values lie between {number(min(values))} and {number(max(values))}."
    return Statement(sentence(f"{headline.quantity} shows no clear peak among the {units}"), evidence, False)


def _for_models(quantity: str, values: dict[str, str], order: list[str]) -> str:
    """Give each model's numbers, or of many models, those of the first and the last in `order`."""
    if len(order) > MAX_NAMED_MODELS + 1:
        return sentence(f"{quantity}: from {values[order[0]]} in {order[0]} to {values[order[-1]]} in {order[-1]}")
    return sentence(f"{quantity}: {', '.join(f'{values[name]} in {name}' for name in order)}")


_RULES: dict[str, Callable[[Headline, Plot, Panel], Statement | None]] = {
    "trend": _trend,
    "layers": partial(_extremes, "layer"),
    "blocks": partial(_extremes, "block"),
    "best": _best,
    "above": partial(_above, highest),
    "reaches": partial(_above, lambda rows: rows[0]),
    "models": _models,
    "match": _match,
}
