"""Read the published table of the pretraining experiments."""

from pathlib import Path

import pandas as pd

from analyses.claims import NotMeasured, Point
from analyses.experiment import EXPERIMENT, over_seeds
from repana.results.tables import read_table


class Tables:
    """The experiments' record, and `measures`: one row per experiment, arm, seed, layer, measure and group."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.measures = read_table(folder / "results" / "measures.csv")

    def of(self, experiment: str) -> pd.DataFrame:
        """Return one experiment's rows, averaged over seeds."""
        table = self.measures[self.measures["experiment"] == experiment]
        return over_seeds(table, ["model", "site", "layer", "measure", "group"])

    def difference(self, experiment: str, a: str, b: str, measure: str, group: str) -> Point:
        """Return arm `a` minus arm `b` at the last layer, paired by seed. Raise `NotMeasured` without two seeds."""
        table = self.measures.query("experiment == @experiment and measure == @measure and group == @group")
        if measure == "same_supersense":  # its chance level rises if words merely cluster by part of speech
            table = table.assign(value=table["value"] - table["chance"])
        # `final` sorts after the blocks.
        last = table.sort_values(["site", "layer"]).groupby(["model", "seed"])["value"].last()
        if absent := {a, b} - set(table["model"]):
            raise NotMeasured(f"{measure} of {min(absent)}")
        if len(gaps := last[a] - last[b]) < 2:
            raise NotMeasured(f"a second seed of {a}")
        return Point.over_seeds(f"{measure} ({group}) of {a} minus that of {b}:", gaps)
