"""Read the published tables of the experiment on objectives."""

from pathlib import Path

import pandas as pd

from analyses.experiment import EXPERIMENT
from repana._utils.files import reading
from repana.results.tables import read_table

MT, LM, MLM = TASKS = ("MT", "LM", "MLM")
SEEDS = (0, 1)
DROPOUT = {task: f"{task} with token dropout" for task in (MT, LM)}
AGAIN = {task: f"{task}, second seed" for task in TASKS}
PAIRS = ((MT, MLM), (MT, LM), (LM, MLM))


class Tables:
    """The experiment's record, result tables and training losses."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in self.record["samples"]}
        with reading(folder / "losses.csv"):
            self.losses = pd.read_csv(folder / "losses.csv")
