"""Progress bars and status messages, written to standard error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from repana._utils.errors import printable

T = TypeVar("T")


@contextmanager
def progress(description: str, total: int, done: int = 0, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Show a progress bar for the duration of a `with` block.

    Args:
        description: The text to the left of the bar.
        total: The amount of work in all.
        done: The amount of work that is already finished.
        shown: Whether to display the bar.

    Yields:
        A function `advance(amount, remark="")` that moves the bar and sets the text to its right.
    """
    columns = (
        TextColumn("{task.description:<40}", markup=False),
        BarColumn(bar_width=30),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, disable=not shown) as bar:
        task = bar.add_task(printable(description), total=total, completed=done, remark="")
        yield lambda amount, remark="": bar.update(task, advance=amount, remark=remark)


def say(text: str) -> None:
    """Print one line to standard error, with control characters escaped and markup ignored."""
    Console(stderr=True).print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield each item while showing a progress bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
