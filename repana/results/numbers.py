"""Format numbers for sentences, labels and the report's tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def number(value: float) -> str:
    """Format a number with three significant digits, or as an integer from 100 up."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return "0" if abs(value) < 1e-6 else f"{value:#.3g}"


def estimate(row: Mapping[str, Any]) -> str:
    """Format a result row's value, followed by its interval if it has one."""
    return number(row["value"]) + (f" ({number(row['low'])} to {number(row['high'])})" if pd.notna(row["low"]) else "")
