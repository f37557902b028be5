"""Numbers and clauses in computed sentences."""

from collections.abc import Iterable


def number(value: float) -> str:
    """Three digits, or as many as stand before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else "0" if abs(value) < 1e-6 else f"{value:#.3g}"


def sentence(clauses: Iterable[str]) -> str:
    return "; ".join(clauses) + "."
