"""Read the published tables of the quantization experiment."""

from pathlib import Path

import pandas as pd

from analyses.bmt.presets import FLOAT, WEIGHTS
from analyses.claims import NotMeasured, Point
from analyses.experiment import EXPERIMENT, over_seeds
from repana.results.estimates import Estimate
from repana.results.tables import read_table

STUDIES = ("information", "neighbours", "geometry", "distance", "variance")
IN_DOMAIN = "in domain"
DOMAINS = (IN_DOMAIN, "out of domain")
SIDES = ("encoder_weights", "decoder_weights")
_ENOUGH_SEEDS, _SEED_NOISE = 3, 0.1
"""With fewer seeds, a difference in loss of under 0.1 nats decides nothing."""


def size_rows(quality: pd.DataFrame, model: str, domain: str) -> pd.DataFrame:
    """Select from a quality table the first seed's loss for each size of a model."""
    losses = quality.query("measure == 'loss' and group == @domain and seed == 0")
    return losses[losses["model"].str.fullmatch(rf"{model}(, \d+\+\d+)?")]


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

    def sizes(self, model: str, domain: str) -> pd.DataFrame:
        """Return the first seed's loss rows for each size of a model. The base size comes first."""
        return size_rows(self.results["quality"], model, domain)

    def growing(self, model: str, domain: str, side: str) -> pd.DataFrame:
        """Return those sizes that differ from the base size only in `side`, one of `SIDES`, from small to large."""
        rows, (fixed,) = self.sizes(model, domain), set(SIDES) - {side}
        return rows[rows[fixed] == rows[fixed].iloc[0]].sort_values(side)

    def gaps(self, domain: str) -> list[Point]:
        """Return the loss of the one-bit model minus that of the float model, for each of `sizes`."""
        labels = self.sizes(FLOAT, domain)["model"]
        return [self.difference(label.replace(FLOAT, WEIGHTS), label, group=domain, seeds=1) for label in labels]

    def difference(
        self, a: str, b: str, measure: str = "loss", group: str = IN_DOMAIN, seeds: int | None = None
    ) -> Point:
        """Return model `a` minus model `b`: paired by seed if both have enough, and otherwise by sentence.

        `seeds` limits the number of seeds that are used.
        """
        first, second = (self.rows(model, measure, group)[:seeds] for model in (a, b))
        name = f"{measure} of {a} minus that of {b}"
        if min(len(first), len(second)) >= _ENOUGH_SEEDS:
            return Point.over_seeds(f"{name}:", first["value"] - second["value"])
        estimate = Estimate.from_row(first.iloc[0]) - Estimate.from_row(second.iloc[0])
        return Point(f"{name}, one seed:", estimate, tolerance=_SEED_NOISE if measure == "loss" else 0)
