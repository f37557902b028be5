"""The experiment's published folder: tables of numbers, and a record of how they came about."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from repana.files import FolderFormat, reading
from repana.report.results import read_table, write_csv, write_table

EXPERIMENT = FolderFormat("experiment", "experiment.json", version=1)
MT, LM, MLM = TASKS = ("MT", "LM", "MLM")
AGAIN = {task: f"{task}, second seed" for task in TASKS}
PAIRS = ((MT, MLM), (MT, LM), (LM, MLM))


class Tables:
    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in self.record["samples"]}
        with reading(folder / "losses.csv"):
            self.losses = pd.read_csv(folder / "losses.csv")


def publish(
    folder: Path, record: dict[str, Any], results: Mapping[str, pd.DataFrame], training: Mapping[str, pd.DataFrame]
) -> None:
    """`training` holds the tables that have no layers."""
    EXPERIMENT.write(folder, record)
    for part in ("results", "figures"):
        shutil.rmtree(folder / part, ignore_errors=True)
    for name, table in results.items():
        write_table(folder / "results" / f"{name}.csv", table)
    for name, table in training.items():
        write_csv(folder / f"{name}.csv", table)
