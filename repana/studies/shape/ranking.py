"""Which model is the most uniform, and which differences lie outside their intervals?

It reads the replicates of other tables. All models left out the same sentences, or the same seed, in turn, so the
differences of their replicates are replicates of the difference.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.results.charts import Chart, Panel
from repana.results.tables import COLUMNS
from repana.store.sites import FINAL
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.shape.uniformity import GROUP_TITLES, MEASURE_TITLES
from repana.studies.subject import Subject

Row = dict[str, Any]
_RANKED = ("uniformity", "centred_uniformity")


@dataclass(frozen=True)
class Standing:
    """Every model's rows with their replicates, the baseline's first."""

    rows: Mapping[str, Sequence[Row]]
    blocks: Mapping[str, int]

    @classmethod
    def of(cls, subject: Subject) -> "Standing":
        assert subject.run is not None
        rows = {one.label: subject.run.replicates("uniformity", one.series) for one in subject.models}
        if not rows[subject.label]:
            raise Skip("It needs the uniformity study, which has no table for this model.")
        return cls(
            {k: own for k, own in rows.items() if own}, {one.label: one.stack.num_layers - 1 for one in subject.models}
        )

    def ranking(self, model: str) -> Findings:
        """Of the summary states at the output."""
        own = [
            row
            for row in self._ranked(model)
            if (row["site"], row["measure"], row["group"]) == (FINAL, "uniformity", "sentences")
        ]
        if not own:
            raise Skip("It ranks the output, which was not measured. Add final to --layers.")
        chart = Chart(
            name="ranking",
            kind="models",
            title="The most uniform summary states",
            panels=(Panel("uniformity", "Summary states at the output", "Uniformity", "sentences"),),
            caption=f"Lower is more uniform. Chance is Gaussian noise, which reaches the bound for its width. {BANDS}",
            reading="A difference is clear if its own paired interval excludes 0, which it may where the two bands "
            "overlap. The intervals are not corrected for the number of pairs.",
        )
        bounds = {row["bound"] for rows in self.rows.values() for row in rows if "bound" in row}
        warning = f"its bound is {own[0]['bound']:.3f}, and the models differ in width, so narrower ones start behind."
        return Findings(own, [chart], [warning] * (max(bounds) - min(bounds) > 0.05 and own[0]["bound"] == max(bounds)))

    def layer_ranking(self, model: str) -> Findings:
        rows = list(self._ranked(model))
        chart = Chart(
            name="layer_ranking",
            kind="models",
            title="Summary and token states at the output",
            panels=tuple(_output_panels(rows, "Uniformity")),
            caption="The table ranks every layer, against the layers at the same relative depth in the other models. "
            f"Chance is Gaussian noise. {BANDS}",
            reading="If the order changes or the gaps close after centring, a common offset explains them.",
        )
        return Findings(rows, [chart] * bool(chart.panels))

    def contrasts(self, model: str) -> Findings:
        """Each of the model's rows less the same row of each other model."""
        rows = [_difference(row, other) for row in self.rows[model] for other in self._peers(row)]
        baseline = next(iter(self.rows))
        shown = [row for row in rows if row["other_model"] == baseline]
        chart = Chart(
            name="contrasts",
            kind="models",
            title=f"Differences from {baseline} at the output",
            panels=tuple(_output_panels(shown, f"Uniformity less that of {baseline}", "other_model", baseline)),
            caption=f"The table has every pair of models, in every layer. The differences are paired. {BANDS}",
            reading="A band that excludes 0 is a clear difference. Left of 0 is more uniform than the baseline.",
        )
        return Findings(rows, [chart] * bool(chart.panels))

    def _ranked(self, model: str) -> Iterator[Row]:
        place = list(self.rows).index
        for row in (row for row in self.rows[model] if row["measure"] in _RANKED):
            order = sorted([row, *self._peers(row)], key=lambda one: (one["value"], place(one["model"])))
            rank = [one["model"] for one in order].index(model) + 1
            clear = [_difference(row, other)["clear"] for other in order[rank:]]
            own = {key: value for key, value in row.items() if key != "replicates"}
            yield own | {"rank": rank, "clearly_ahead_of": sum(clear), "ties_next": bool(clear) and not clear[0]}

    def _peers(self, row: Row) -> Iterator[Row]:
        """The same measure in each other model, at the output or at the nearest relative depth."""
        depth = row["layer"] / self.blocks[row["model"]]
        for model, rows in self.rows.items():
            alike = [one for one in rows if all(one[key] == row[key] for key in ("site", "measure", "group"))]
            nearest = min(alike, key=lambda one: abs(one["layer"] - depth * self.blocks[model]), default=None)
            if model != row["model"] and nearest and abs(nearest["layer"] - depth * self.blocks[model]) < 0.501:
                yield nearest


def _difference(row: Row, other: Row) -> Row:
    value = row["value"] - other["value"]
    low, high = row["low"] - other["high"], row["high"] - other["low"]  # where the two cannot be paired
    if len(row["replicates"]) == len(other["replicates"]) > 0:
        low, high = jackknife.interval(np.subtract(row["replicates"], other["replicates"]))
    about = {"other_model": other["model"], "other_layer": other["layer"], "clear": low > 1e-6 or high < -1e-6}
    return {key: row[key] for key in COLUMNS} | {"value": value, "low": low, "high": high, "chance": 0.0} | about


def _output_panels(rows: Sequence[Row], axis: str, *where: str) -> Iterator[Panel]:
    measured = {(row["group"], row["measure"]) for row in rows if row["site"] == FINAL}
    for group, measure in ((group, measure) for group in GROUP_TITLES for measure in _RANKED):
        if (group, measure) in measured:
            title = GROUP_TITLES[group] + MEASURE_TITLES[measure]
            yield Panel(measure, title, axis, group, where=("group", group, "site", FINAL, *where))
