"""An experiment's published folder: tables of numbers, and a record of how they came about."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from repana.files import FolderFormat
from repana.report.results import write_table

EXPERIMENT = FolderFormat("experiment", "experiment.json", version=1)


def publish(folder: Path, record: dict[str, Any], results: Mapping[str, pd.DataFrame]) -> None:
    EXPERIMENT.write(folder, record)
    for part in ("results", "figures"):
        shutil.rmtree(folder / part, ignore_errors=True)
    for name, table in results.items():
        write_table(folder / "results" / f"{name}.csv", table)
