"""Read the published tables of the quantization experiment."""

from pathlib import Path

import pandas as pd

from analyses.bmt.presets import FLOAT, WEIGHTS
from analyses.claims import NotMeasured, Point
from analyses.experiment import EXPERIMENT, over_seeds
from repana.results.estimates import Estimate
from repana.results.tables import read_table

STUDIES = ("neighbours", "geometry", "distance", "variance")
IN_DOMAIN = "in domain"
DOMAINS = (IN_DOMAIN, "out of domain")
SIDES = ("encoder_weights", "decoder_weights")
DIRECTIONS = ("encoder depth", "decoder depth", "width")
"""The ways in which a model grows."""
FIXED_SIDE = {"encoder depth": "decoder_weights", "decoder depth": "encoder_weights"}
_DEPTHS, _WIDTH = r"\d+\+\d+", r"width \d+"
ENOUGH_SEEDS, _SEED_NOISE = 3, 0.1
"""With fewer seeds, a difference in loss of under 0.1 nats decides nothing."""


def depth_rows(quality: pd.DataFrame, model: str, domain: str) -> pd.DataFrame:
    """Select from a quality table the first seed's loss for each depth of a model. The base size is first."""
    losses = quality.query("measure == 'loss' and group == @domain and seed == 0")
    return losses[losses["model"].str.fullmatch(rf"{model}(, {_DEPTHS})?")]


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

    def losses_by_size(self, model: str, domain: str, direction: str) -> pd.DataFrame:
        """Return a model's loss as it grows in one of the `DIRECTIONS`.

        Returns:
            A row for each seed that all sizes have, and a column for each size, in millions of block weights.
        """
        rows = self.results["quality"].query("measure == 'loss' and group == @domain")
        base, fixed = self.base_size(), FIXED_SIDE.get(direction)
        rows = rows[rows["model"].str.fullmatch(rf"{model}(, {_DEPTHS if fixed else _WIDTH})?")]
        if fixed:
            rows = rows[rows[fixed] == base[fixed]]
        rows = rows.assign(millions=rows[list(SIDES)].sum(axis=1) / 1e6)
        return rows.pivot(index="seed", columns="millions", values="value").dropna()

    def base_size(self) -> pd.Series:
        """Return the number of block weights in each stack of the base model."""
        return self.rows(FLOAT, "loss", IN_DOMAIN).iloc[0][list(SIDES)]

    def gaps(self, domain: str, direction: str) -> pd.DataFrame:
        """Return the loss of the one-bit model minus that of the float model, laid out as by `losses_by_size`."""
        return self.losses_by_size(WEIGHTS, domain, direction) - self.losses_by_size(FLOAT, domain, direction)

    def directions(self) -> list[str]:
        """Return the `DIRECTIONS` in which more than one size was trained."""
        return [one for one in DIRECTIONS if self.losses_by_size(FLOAT, IN_DOMAIN, one).shape[1] > 1]

    def difference(self, a: str, b: str, measure: str = "loss", group: str = IN_DOMAIN) -> Point:
        """Return model `a` minus model `b`: paired by seed if both have enough, and otherwise by sentence."""
        first, second = (self.rows(model, measure, group) for model in (a, b))
        name = f"{measure} of {a} minus that of {b}"
        if min(len(first), len(second)) >= ENOUGH_SEEDS:
            return Point.over_seeds(f"{name}:", first["value"] - second["value"])
        estimate = Estimate.from_row(first.iloc[0]) - Estimate.from_row(second.iloc[0])
        return Point(f"{name}, one seed:", estimate, tolerance=_SEED_NOISE if measure == "loss" else 0)
