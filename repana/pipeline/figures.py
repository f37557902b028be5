"""Redraw a run from its saved tables, without its models and without torch."""

import os
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import locked, replacing
from repana.options import split_list
from repana.pipeline.opened_run import OpenedRun, open_run
from repana.report.figures import drawing
from repana.report.html.page import write_report

_FILE_TYPES = (".pdf", ".png", ".svg")


def redraw(folder: str | os.PathLike[str]) -> OpenedRun:
    """Write all figures and the report of the run in `folder` again, and return the run."""
    run = open_run(folder)
    if not run.record.get("models"):
        raise RepanaError(f"{run.path}: has no tables yet.", hint="Repeat the command that started it.")
    with locked(run.path):
        run = open_run(folder)  # Another process may have written to it before the lock was taken.
        write_report(run, changed_only=False)
    return run


def restyle(folder: str | os.PathLike[str], figure: Any = None, out: str | None = None, **style: Any) -> list[Path]:
    """Save restyled copies of the named figures, or of all that the style applies to, and return their paths."""
    run = open_run(folder)
    target = Path(out).expanduser() if out else run.path / "figures" / "restyled"
    names, is_file = split_list(figure or ()), target.suffix.lower() in _FILE_TYPES
    if target.suffix[1:].isalpha() and not is_file and not target.is_dir():
        raise RepanaError(f"{target}: is not a type of figure.", hint=f"Use a folder, or {', '.join(_FILE_TYPES)}.")
    if is_file and len(names) != 1:
        raise RepanaError(f"{target}: holds one figure.", hint=f"Name one with {option('figure')}, or give a folder.")
    if (target.parent if is_file else target).resolve() == (run.path / "figures").resolve():
        raise RepanaError(f"{target}: the run's own figures are there.", hint=f"Choose another {option('out')}.")
    figures, errors = {}, []
    for name in names or run.figures:
        try:
            figures[name] = run.figure(name, **style)
        except RepanaError as error:  # a figure that was not named may lack the chosen models or panels
            errors.append(error)
    if errors and (names or not figures):
        raise errors[0]
    if is_file:
        with drawing.paper_style(), replacing(target) as temporary:
            figures[names[0]].savefig(temporary, format=target.suffix[1:].lower())
        return [target]
    paths = [target / f"{name}.{suffix}" for name in figures for suffix in drawing.FIGURE_FORMATS]
    if out and (taken := [path for path in paths if path.exists()]):
        raise RepanaError(f"{taken[0]}: exists already.", hint=f"Name that file in {option('out')} to replace it.")
    for name, drawn in figures.items():
        drawing.save(drawn, target, name)
    return paths
