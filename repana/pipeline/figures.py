"""Redrawing a run, without its model and without torch."""

import os

from repana._utils.errors import RepanaError
from repana._utils.files import locked
from repana.report.html.page import write_report
from repana.results.run import Run, open_run


def redraw(folder: str | os.PathLike[str]) -> Run:
    run = open_run(folder)
    if not run.record.get("models"):
        raise RepanaError(f"{run.path}: has no tables yet. Repeat the command that started it.")
    with locked(run.path):
        write_report(run)
    return run
