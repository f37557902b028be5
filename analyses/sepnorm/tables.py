"""Read the published tables of the SepNorm experiment."""

from pathlib import Path

import pandas as pd

from analyses.experiment import EXPERIMENT
from repana.results.tables import read_table

NAMES = ("uniformity", "score", "speed", "spectrum", "dimensions", "classes", "seeds")
LN, BN, UNTRAINED = "LN", "BN", "untrained"
BN_ON_CLS = ("BN+LN", "BN+BN")
CALIBRATED = "BN+LN, calibrated"
SEPARATE = ("LN+LN", "LN+BN", *BN_ON_CLS)
NORMS = (LN, BN, *SEPARATE, "PN")
PICTURED = (LN, *BN_ON_CLS)


class Tables:
    """The experiment's record and tables. Each table holds all comparisons, identified by its `comparison` column."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in NAMES}

    def comparisons(self, domain: str | None = None) -> list[str]:
        """Return the names of all comparisons, or of those on one domain."""
        return [
            name for name, comparison in self.record["comparisons"].items() if domain in (None, comparison["domain"])
        ]

    def variants(self, comparison: str) -> dict[str, dict[str, str | float]]:
        """Return a comparison's recipe keys by variant label."""
        return dict(self.record["comparisons"][comparison]["variants"])

    def score(self, comparison: str) -> str:
        """Return the name of the measure that is a comparison's task score."""
        return next(name for name in self.of("score", comparison)["measure"] if name != "loss")

    def of(self, name: str, comparison: str) -> pd.DataFrame:
        """Return one comparison's rows of the table `name`."""
        return self.results[name][self.results[name]["comparison"] == comparison]
