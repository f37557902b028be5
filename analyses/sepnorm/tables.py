"""The published tables. Each holds all comparisons, which its column `comparison` tells apart."""

from pathlib import Path

import pandas as pd

from analyses.experiment import EXPERIMENT
from repana.results.tables import read_table

NAMES = ("uniformity", "score", "speed", "spectrum", "dimensions", "classes", "seeds")
LN, BN, UNTRAINED = "LN", "BN", "untrained"
BN_ON_CLS = ("BN+LN", "BN+BN")
SEPARATE = ("LN+LN", "LN+BN", *BN_ON_CLS)
NORMS = (LN, BN, *SEPARATE, "PN")
PICTURED = (LN, *BN_ON_CLS)


class Tables:
    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in NAMES}

    def comparisons(self, domain: str | None = None) -> list[str]:
        return [name for name, one in self.record["comparisons"].items() if domain in (None, one["domain"])]

    def variants(self, comparison: str) -> dict[str, dict[str, str | float]]:
        return dict(self.record["comparisons"][comparison]["variants"])

    def score(self, comparison: str) -> str:
        """The name of its measure."""
        return next(name for name in self.of("score", comparison)["measure"] if name != "loss")

    def of(self, name: str, comparison: str) -> pd.DataFrame:
        return self.results[name][self.results[name]["comparison"] == comparison]
