"""Find the claims in a study's rows and in the sentences that the report computes from them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from analyses.trials.nulls.cases import Case, no_rows
from analyses.trials.nulls.worlds import LAYERS
from repana.report import kinds
from repana.results.candidates import plain_measure
from repana.results.charts import ModelStack, Outcome, Plot, gather
from repana.studies import Findings
from repana.studies.rows import Row

INTERVALS, TIES, SENTENCES = "Interval excludes chance", "A layer is not tied with the best", "Sentence of the report"
# The chance level of these is a baseline to beat, and noise may rightly score below it.
_ONE_SIDED = ("accuracy", "agreement", "selectivity", "compression", "uuas", "distance_spearman")
_ROUNDING = 1e-9
_CLAIMS_DIFFERENCE = r"\b(rises|falls)\b|is high(er|est) for|, clearly (above|ahead)|moves most"
_CLAIMS_NOTHING = re.compile(r"no clear|not clearly|no layer is clearly")


class Test(NamedTuple):
    """One opportunity to claim an effect."""

    kind: str
    subject: str
    """The measure or the chart."""
    claimed: bool


def tests_in(case: Case, findings: dict[ModelStack, Findings]) -> Iterator[Test]:
    """Yield every test that the findings of one or two models make, where the case has no effect to find."""
    rows = [row for found in findings.values() for row in found.rows]
    for row in filter(case.rows, rows):
        if pd.notna(row["low"]):
            is_below = row["high"] < row["chance"] - _ROUNDING and not (
                row["chance"] and row["measure"].endswith(_ONE_SIDED)
            )
            name = " of ".join(filter(None, [row["measure"], row.get("study")]))
            yield Test(INTERVALS, name, bool(row["low"] > row["chance"] + _ROUNDING or is_below))
    yield from _ties(rows)
    # Unless the states hold the label, naming a best layer is itself a false claim.
    claim = re.compile(_CLAIMS_DIFFERENCE + ("" if case.rows is no_rows else "|best with"))
    for name, plot in _plots(findings, pd.DataFrame(rows)):
        if re.fullmatch(case.charts, plot.chart.name):
            for clause in kinds.clauses(plot):
                if (claimed := bool(claim.search(clause))) or _CLAIMS_NOTHING.search(clause):
                    yield Test(SENTENCES, name, claimed)


def _ties(rows: list[Row]) -> Iterator[Test]:
    """Yield a test for each label whose layers are marked as tied with the best or not."""
    candidates = defaultdict(list)
    for row in rows:
        measure = plain_measure(row["measure"])
        for column in ("ties_best", "ties_overall") if measure == row["measure"] else ("ties_overall",):
            if column in row:
                candidates[measure, column, row["group"], row["model"]].append(row)
    for (measure, column, _, _), own in candidates.items():
        pooling = max(own, key=lambda row: row["value"]).get("pooling")  # poolings may truly differ
        yield Test(TIES, measure, not all(row[column] for row in own if row.get("pooling") == pooling))


def _plots(findings: dict[ModelStack, Findings], table: pd.DataFrame) -> Iterator[tuple[str, Plot]]:
    """Yield each chart for the first model alone and, if there are two, as a comparison and as a training series."""
    outcomes = [Outcome(*series, tuple(found.charts)) for series, found in findings.items()]
    names, blocks = {series: series[0] for series in findings}, dict.fromkeys(findings, len(LAYERS) - 2)
    for plot in gather(outcomes[:1], table, names, blocks, ""):
        yield plot.chart.name, plot
    for plot in gather(outcomes, table, names, blocks, "") if len(outcomes) > 1 else ():
        if plot.chart.kind != "curves":
            yield f"{plot.chart.name}, two models", plot
        if plot.chart.kind != "models":
            yield f"{plot.chart.name}, series", replace(plot, steps={name: n for n, name in enumerate(names.values())})
