"""Read the published table of the pretraining experiments."""

from pathlib import Path

import pandas as pd

from analyses.claims import NotMeasured
from analyses.experiment import EXPERIMENT, over_seeds
from repana.results.tables import read_table


class Tables:
    """The experiments' record and tables.

    `measures` has one row per experiment, arm, seed, layer, measure and group. `rates` has the held-out loss of each
    depth arm at each learning rate, which is in the column `index`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.measures, self.rates = (read_table(folder / "results" / f"{name}.csv") for name in ("measures", "rates"))

    def of(self, experiment: str) -> pd.DataFrame:
        """Return one experiment's rows, averaged over seeds."""
        table = self.measures[self.measures["experiment"] == experiment]
        return over_seeds(table, ["model", "site", "layer", "measure", "group"])

    def difference(self, experiment: str, a: str, b: str, measure: str, group: str) -> pd.Series:
        """Return arm `a` minus arm `b` at the last layer, for each seed."""
        first, second = (self._last_layer(experiment, arm, measure, group) for arm in (a, b))
        gaps = first["value"] - second["value"]
        if measure == "same_supersense":  # its chance level rises if words merely cluster by part of speech
            gaps -= first["chance"] - second["chance"]
        return gaps

    def lead_over_chance(self, experiment: str, arm: str, measure: str, group: str) -> pd.Series:
        """Return an arm's value at the last layer minus its chance level, for each seed."""
        rows = self._last_layer(experiment, arm, measure, group)
        return rows["value"] - rows["chance"]

    def _last_layer(self, experiment: str, arm: str, measure: str, group: str) -> pd.DataFrame:
        """Return an arm's row at the last layer, for each seed. Raise `NotMeasured` without two seeds."""
        table = self.measures.query("experiment == @experiment and measure == @measure and group == @group")
        rows = table[table["model"] == arm].sort_values(["site", "layer"]).groupby("seed").last()  # `final` sorts last
        if len(rows) < 2:
            raise NotMeasured(f"a second seed of {arm}" if len(rows) else f"{measure} of {arm}")
        return rows
