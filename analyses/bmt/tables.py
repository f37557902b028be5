"""Read the published tables of the quantization experiment."""

from pathlib import Path

import pandas as pd

from analyses.claims import NotMeasured, Point
from analyses.experiment import EXPERIMENT, over_seeds
from repana.results.estimates import Estimate
from repana.results.tables import read_table

STUDIES = ("information", "neighbours", "geometry", "distance", "variance")
IN_DOMAIN = "in domain"
DOMAINS = (IN_DOMAIN, "out of domain")


class Tables:
    """The experiment's tables. `quality` has one row per model, seed, measure and group, with jackknife replicates."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in self.record["tables"]}

    def rows(self, model: str, measure: str, group: str) -> pd.DataFrame:
        """Return a model's quality rows, indexed by seed. Raise `NotMeasured` if it was not measured."""
        table = self.results["quality"]
        rows = table[(table["model"] == model) & (table["measure"] == measure) & (table["group"] == group)]
        if rows.empty:
            raise NotMeasured(f"{measure} of {model}, {group}")
        return rows.set_index("seed")

    def over_seeds(self) -> pd.DataFrame:
        """Return the quality table averaged over seeds."""
        return over_seeds(self.results["quality"], ["model", "measure", "group"])

    def difference(self, a: str, b: str, measure: str = "loss", group: str = IN_DOMAIN) -> Point:
        """Return model `a` minus model `b`: paired by seed if both have several, and otherwise by sentence."""
        first, second = (self.rows(model, measure, group) for model in (a, b))
        name = f"{measure} of {a} minus that of {b}"
        if min(len(first), len(second)) > 1:
            return Point.over_seeds(f"{name}:", first["value"] - second["value"])
        return Point(f"{name}, one seed:", Estimate.from_row(first.iloc[0]) - Estimate.from_row(second.iloc[0]))
