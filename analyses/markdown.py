"""Print rows as a Markdown table."""

from collections.abc import Iterable


def show_table(title: str, rows: Iterable[dict[str, str]]) -> None:
    """Print a titled table, flushing each row as soon as it is produced."""
    for number, row in enumerate(rows):
        if not number:
            print(f"\n{title}\n\n| {' | '.join(row)} |\n|{' --- |' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)
