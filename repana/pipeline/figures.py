"""Redraw a run from its saved tables, without its models and without torch."""

import os

from repana._utils.errors import RepanaError
from repana._utils.files import locked
from repana.report.html.page import write_report
from repana.report.run import DrawableRun, open_run


def redraw(folder: str | os.PathLike[str]) -> DrawableRun:
    """Write all figures and the report of the run in `folder` again, and return the run."""
    run = open_run(folder)
    if not run.record.get("models"):
        raise RepanaError(f"{run.path}: has no tables yet.", hint="Repeat the command that started it.")
    with locked(run.path):
        run = open_run(folder)  # Another process may have written to it before the lock was taken.
        write_report(run, changed_only=False)
    return run
