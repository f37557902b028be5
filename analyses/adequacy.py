"""Checks that models are good enough to test claims on. An experiment fixes them before it trains the models."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from repana.results.tables import write_csv


class Check(NamedTuple):
    """One row of `adequacy.csv`. A value that is not a number fails."""

    check: str
    value: float
    threshold: float
    passed: bool


def at_least(name: str, value: float, threshold: float) -> Check:
    """Check that a value reaches a threshold."""
    return Check(name, value, threshold, bool(value >= threshold))


def below(name: str, value: float, threshold: float) -> Check:
    """Check that a value stays below a threshold."""
    return Check(name, value, threshold, bool(value < threshold))


def write_checks(path: Path, checks: Iterable[Check]) -> None:
    """Write the outcomes of the checks to a CSV file."""
    write_csv(path, pd.DataFrame(checks, columns=list(Check._fields)))
