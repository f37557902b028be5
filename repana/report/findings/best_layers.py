"""Find each model's best layer for a label, its ties, and which other models it beats."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from repana.report.findings.trends import Row, estimates_of, highest, value_at
from repana.results.candidates import averaged_rows, plain_measure
from repana.results.charts import ModelStack, Plot
from repana.results.estimates import Estimate, pairs_among, ties_with_best
from repana.results.numbers import estimate, listed, number, place, ranges


@dataclass(frozen=True)
class BestLayer:
    """The outcome for one stack. Each row has the title of its panel under `panel`."""

    series: ModelStack
    best: Row
    plain: Row
    """The best row that is neither whitened nor an average of layers."""
    tied: list[Row]
    """The other rows that are not clearly below the best."""
    is_above_chance: bool
    has_poolings: bool
    beats: dict[str, bool] | None
    """For the leading stack, whether it clearly beats each of the others. None if they cannot be compared."""

    @property
    def ties(self) -> list[str]:
        """The tied layers as text, for each panel."""
        lists = []
        for panel in dict.fromkeys(row["panel"] for row in self.tied):
            rows = [row for row in self.tied if row["panel"] == panel]
            named = [row["layers"] if _is_average(row) else "final" for row in rows if not _is_layer(row)]
            layers = ", ".join([*ranges(row["layer"] for row in rows if _is_layer(row)), *named])
            lists.append(layers + (f" ({panel})" if self.has_poolings else ""))
        return lists


def best_layers(plot: Plot) -> list[BestLayer]:
    """Return the outcome for each stack, among all candidates that have the first panel's measure."""
    first = plot.chart.panels[0]
    panels = [
        panel
        for panel in plot.chart.panels
        if (plain_measure(panel.measure), panel.group) == (plain_measure(first.measure), first.group)
    ]
    candidates = {
        series: [
            row | {"panel": panel.title}
            for panel in panels
            for rows in (panel.rows(plot.table, series), averaged_rows(panel, plot.table, series))
            for row in rows.to_dict("records")
        ]
        for series in plot.samples
    }
    candidates = {series: rows for series, rows in candidates.items() if rows}
    leader = max(candidates, key=lambda series: highest(candidates[series])["value"])
    return [
        BestLayer(
            series,
            best=highest(rows),
            plain=highest([row for row in rows if row["measure"] == first.measure]),
            tied=_tied(rows),
            is_above_chance=any(
                Estimate.from_row(row).exceeds(Estimate.exact(row["chance"]), len(rows)) for row in rows
            ),
            has_poolings=len(panels) > 1,
            beats=_lead_over_others(plot, leader, candidates) if series == leader else {},
        )
        for series, rows in candidates.items()
    ]


def describe(plot: Plot) -> list[str]:
    """Name each model's best layer and its ties, say if it beats chance, and compare the models' best layers."""
    clauses = []
    for found in best_layers(plot):
        best, plain = found.best, found.plain
        name, chance = f"{best['panel']}, {plot.names[found.series]}", f"chance {number(best['chance'])}"
        if not found.is_above_chance:
            clauses.append(f"{name}: no layer is clearly above {chance}, and the highest has {value_at(best)}")
            continue
        ties = f"tied with {' and '.join(found.ties)}" if found.tied else "with no tie"
        lead = "".join(f", {part}" for part in _lead(found))
        aside = "" if plain is best else f", and the best plain layer has {value_at(plain)} ({plain['panel']})"
        clauses.append(f"{name}: best with {value_at(best)}, {ties} ({chance}){lead}{aside}")
    return clauses


def tabulate(plot: Plot) -> pd.DataFrame:
    """List each model's best layer, its score and its ties."""
    lines = []
    for found in best_layers(plot):
        best, plain = found.best, found.plain
        line = {
            "Model": plot.names[found.series],
            "Best": name_of(found) if found.is_above_chance else "no layer is clearly above chance",
            plot.chart.panels[0].axis: estimate(best),
            "Chance": number(best["chance"]),
            "Tied with it": ("\n".join(found.ties) or "none") if found.is_above_chance else "",
        }
        if found.is_above_chance and plain is not best:
            line["Best plain layer"] = f"{value_at(plain)} ({plain['panel']})"
        if found.is_above_chance and (lead := _lead(found)):
            line["Against the others"] = ", ".join(lead)
        lines.append(line)
    return pd.DataFrame(lines).fillna("")


def name_of(found: BestLayer) -> str:
    """Name the best layer, with its pooling if there was a choice."""
    title = found.best["panel"]
    return place(found.best) + (f" ({title[0].lower()}{title[1:]})" if found.has_poolings else "")


def _tied(rows: list[Row]) -> list[Row]:
    """Return the rows that tie with the best one, as the study marked them or else by a paired test."""
    best = highest(rows)
    column = next((name for name in ("ties_overall", "ties_best") if pd.notna(best.get(name))), None)
    marks = [row[column] for row in rows] if column else ties_with_best(estimates_of(rows))
    return [row for row, tied in zip(rows, marks, strict=True) if tied is True and row is not best]


def _lead_over_others(
    plot: Plot, leader: ModelStack, candidates: dict[ModelStack, list[Row]]
) -> dict[str, bool] | None:
    """Say which other models the leader's best layer clearly beats. It must beat every one of a model's layers."""
    if len({float(np.nan_to_num(rows[0].get("sinks", 0))) for rows in candidates.values()}) > 1:
        return None
    best = Estimate.from_row(highest(candidates[leader]))
    comparisons = len(candidates[leader]) * pairs_among(len(candidates))
    return {
        plot.names[series]: all(best.exceeds(other, comparisons) for other in estimates_of(rows))
        for series, rows in candidates.items()
        if series != leader
    }


def _lead(found: BestLayer) -> list[str]:
    """Put a stack's lead over the others into words."""
    if found.beats is None:
        return ["not tested against the other models, which leave out other attention sinks"]
    return [
        f"{words} the best of {listed(names)}"
        for is_clear, words in ((True, "clearly above"), (False, "not clearly above"))
        if (names := [name for name, beaten in found.beats.items() if beaten == is_clear])
    ]


def _is_average(row: Row) -> bool:
    """Return whether a row is about an average of layers."""
    return isinstance(row.get("layers"), str) and bool(row["layers"])


def _is_layer(row: Row) -> bool:
    """Return whether a row is about one numbered layer."""
    return row["site"] != "final" and not _is_average(row)
