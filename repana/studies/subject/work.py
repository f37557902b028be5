"""Runs a study's loops under a progress bar, on workers if there are any."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from repana._utils.progress import track
from repana._utils.workers import Workers
from repana.studies.rows import Row

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Work:
    """Loops for one subject, whose name appears in the progress bars."""

    workers: Workers
    subject_name: str

    def track(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """Iterate over the items in this process, under a progress bar."""
        return track(items, f"{title}: {self.subject_name}")

    def map(self, items: Sequence[Item], title: str, function: Callable[[Item], Result]) -> list[Result]:
        """Apply a function to each item. It may run on a worker, so it must return its results and change nothing."""
        with closing(self.workers.map(function, items)) as results:
            return [next(results) for _ in self.track(items, title)]

    def collect_rows(self, items: Sequence[Item], title: str, function: Callable[[Item], Iterable[Row]]) -> list[Row]:
        """Like `map`, for a function that yields result rows. Return all the rows in one list."""
        return [row for rows in self.map(items, title, lambda item: list(function(item))) for row in rows]
