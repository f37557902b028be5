"""Format numbers and layers for sentences, labels and the report's tables."""

from collections.abc import Iterable, Mapping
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


def number_range(values: pd.Series) -> str:
    """Format the lowest and the highest of some values, or one number if the two look the same."""
    return " to ".join(dict.fromkeys(number(value) for value in (values.min(), values.max())))


def place(row: Mapping[str, Any]) -> str:
    """Name a result row's layer for use in a sentence."""
    if isinstance(row.get("layers"), str) and row["layers"]:
        return f"the average of layers {row['layers']}"
    return "the output" if row["site"] == "final" else f"layer {row['layer']}"


def listed(items: Iterable[str]) -> str:
    """Join items as a sentence does.

    >>> listed(["a", "b", "c"]), listed(["a"])
    ('a, b and c', 'a')
    """
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def ranges(numbers: Iterable[int]) -> list[str]:
    """Return integers in order, with each run of three or more as a range.

    >>> ranges([7, 1, 2, 3, 5, 8])
    ['1–3', '5', '7', '8']
    """
    runs: list[list[int]] = []
    for value in sorted(set(numbers)):
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return [text for run in runs for text in ([f"{run[0]}–{run[-1]}"] if len(run) > 2 else map(str, run))]
