"""Put each published value beside repana's, and judge whether they agree."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from analyses.claims import FAILS, HOLDS, Claim, Verdict
from analyses.validation.published import (
    CURVES,
    DEFAULT,
    OUTLIER_DIMENSIONS,
    OUTLIER_MEASURES,
    OUTLIER_TABLE,
    SCORES,
    Published,
)
from repana._utils.errors import RepanaError
from repana.results.tables import read_table

SCORE_TOLERANCE = 0.005
MIN_CORRELATION = 0.95


class Comparison:
    """The published values and the tables of a validation folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each published number and setting, with repana's `value` and the `difference`."""
        parts = [self._rows(one, setting) for one in (*CURVES, *SCORES) for setting in one.tables]
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """The top dimensions of each block's output, by each measure."""
        rows = self._read(OUTLIER_TABLE).query("site == 'block' and layer > 0").dropna(subset="dimension")
        return rows.astype({"dimension": int})

    def of(self, published: Published, setting: str = DEFAULT) -> pd.DataFrame:
        """Return the rows of `table` for one score or curve."""
        return self.table[(self.table["name"] == published.name) & (self.table["setting"] == setting)]

    def layer_counts(self, measure: str) -> pd.Series:
        """Count the layers in which each dimension is among the top ones, most first."""
        counts = self.outliers[self.outliers["measure"] == measure].groupby("dimension")["layer"].nunique()
        return counts.sort_values(ascending=False, kind="stable")

    def claims(self) -> Iterator[Claim]:
        """Yield a claim of agreement for each published value."""
        for curve in CURVES:
            text = f"{curve.name}: correlates with the published curve by {MIN_CORRELATION} or more"
            yield Claim(text, "curves", partial(self._judge_curve, curve))
        for score in SCORES:
            text = f"{score.name}: is within {100 * SCORE_TOLERANCE:g} points of the published score"
            yield Claim(text, "scores", partial(self._judge_score, score))
        dimensions = " and ".join(map(str, OUTLIER_DIMENSIONS))
        for measure, title in OUTLIER_MEASURES.items():
            text = f"BERT: dimensions {dimensions} hold the {title} in more layers than any other"
            yield Claim(text, "outliers", partial(self._judge_outliers, measure))

    def _judge_curve(self, curve: Published) -> Verdict:
        """Judge a curve by its Pearson correlation over layers."""
        rows = self.of(curve)
        correlation, largest = rows["value"].corr(rows["published"]), max(rows["difference"], key=abs)
        evidence = f"correlation {correlation:.4f}; largest difference {largest:+.3f}"
        return Verdict(HOLDS if correlation >= MIN_CORRELATION else FAILS, evidence)

    def _judge_score(self, score: Published) -> Verdict:
        """Judge a score by its difference. Both sides have the same pairs, so the interval plays no part."""
        row = self.of(score).iloc[0]
        evidence = f"{100 * row['value']:.2f} against {100 * row['published']:.2f}"
        return Verdict(HOLDS if abs(row["difference"]) <= SCORE_TOLERANCE else FAILS, evidence)

    def _judge_outliers(self, measure: str) -> Verdict:
        """Judge whether the published dimensions are the two that one measure lists most often."""
        counts = self.layer_counts(measure)
        published = counts.reindex(OUTLIER_DIMENSIONS, fill_value=0)
        others = counts.drop(published.index, errors="ignore").head(2)
        evidence = "; ".join(f"{name} in {count} layers" for name, count in pd.concat([published, others]).items())
        return Verdict(HOLDS if published.min() > max(others, default=0) else FAILS, evidence)

    def _rows(self, published: Published, setting: str) -> pd.DataFrame:
        """Return one setting's rows beside the published values."""
        name = published.tables[setting]
        rows = self._read(name).query(published.rows).sort_values(["site", "layer"])
        if len(rows) != len(published.values):
            raise RepanaError(
                f"{self._folder}: results/{name}.csv has {len(rows)} rows for {published.name}, and "
                f"{len(published.values)} are published.",
                hint="Pass --recompute.",
            )
        rows = rows.assign(name=published.name, source=published.source, setting=setting, published=published.values)
        columns = ["name", "source", "setting", "site", "layer", "published", "value", "low", "high", "n"]
        return rows[columns].assign(difference=rows["value"] - rows["published"])

    def _read(self, name: str) -> pd.DataFrame:
        """Read one run's table."""
        return read_table(self._folder / "results" / f"{name}.csv")
