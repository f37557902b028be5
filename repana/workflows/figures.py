"""Redrawing a run, without its model and without torch."""

import os

from repana.errors import RepanaError
from repana.files import locked
from repana.report.page import write_report
from repana.report.run import Run, open_run


def redraw(folder: str | os.PathLike[str]) -> Run:
    run = open_run(folder)
    if not run.record.get("models"):
        raise RepanaError(f"{run.path}: has no tables yet. Repeat the command that started it.")
    with locked(run.path):
        write_report(run)
    return run
