"""Printing rows as the manual shows them."""

from collections.abc import Iterable


def show_table(title: str, rows: Iterable[dict[str, str]]) -> None:
    """Each row as soon as it comes."""
    for number, row in enumerate(rows):
        if not number:
            print(f"\n{title}\n\n| {' | '.join(row)} |\n|{' --- |' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)
