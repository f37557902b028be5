"""Keep the report up to date while a run is still computing."""

import time
from collections.abc import Sequence

from repana._utils.progress import say
from repana.pipeline.record import Record
from repana.report.html.page import write_report
from repana.results.run import Run

MIN_PAUSE = 10.0
"""The seconds between two reports, so that a short run writes only its final one."""
_PAUSE_PER_SECOND_OF_DRAWING = 2  # with many models, each report draws the same figures again


class PartialReport:
    """Writes the report of the studies that have finished, unless the last one is recent."""

    def __init__(self, record: Record) -> None:
        self._record, self._due, self._is_announced = record, time.monotonic() + MIN_PAUSE, False

    def update(self, pending: Sequence[str]) -> None:
        """Write the report if it is due. It names the `pending` studies, whose results are missing or outdated."""
        if not pending or (start := time.monotonic()) < self._due:
            return
        run = Run(self._record.folder)
        write_report(run, pending=pending)
        self._record.content["figures"] = run.record["figures"]
        now = time.monotonic()
        self._due = now + max(MIN_PAUSE, _PAUSE_PER_SECOND_OF_DRAWING * (now - start))
        if not self._is_announced:
            say(f"The first results are in {run.report}, which is rewritten as more studies finish.")
        self._is_announced = True
