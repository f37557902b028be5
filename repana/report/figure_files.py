"""Keep a run's `figures/` folder up to date.

`run.json` lists the figures that repana drew under `figures`, each with a hash of what it was drawn from. The list
tells which figures can be kept, and which files are repana's own to replace.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from repana._utils.errors import RepanaError
from repana._utils.files import delete_files, reading, refuse_foreign_files
from repana._utils.progress import track
from repana.report.figures import drawing
from repana.report.findings.overview import OVERVIEW, overview_scene, overview_table
from repana.results.charts import Plot
from repana.results.run import FIGURE_FORMATS, RUN, Run
from repana.results.study_files import StudyFiles, digest, safe_name
from repana.version import __version__


def write_figures(run: Run, changed_only: bool = False) -> tuple[dict[str, list[Plot]], pd.DataFrame]:
    """Draw the run's figures, and delete those that it no longer has.

    With `changed_only`, a figure is kept if its files exist and were drawn from the same table.

    Returns:
        Each study's plots, and the table of the overview.
    """
    plots, wanted = run.all_plots(), {}
    hashes = {study: _source_hash(run, study) for study in plots if plots[study]}
    painters: dict[str, Callable[[], Figure]] = {}
    if len(overview := overview_table(run, plots)):
        wanted[OVERVIEW], painters[OVERVIEW] = (
            digest([hashes, run.record.get("about")]),
            partial(draw_overview, run, overview),
        )
    for study, plot in [(name, plot) for name, own in plots.items() for plot in own]:
        wanted[plot.chart.name], painters[plot.chart.name] = hashes[study], partial(_draw_plot, run, study, plot)
    drawn = own_figures(run.path, run.record)
    refuse_foreign_files(figure_paths(run.path, wanted.keys() - drawn.keys()))
    delete_files(run.path, figure_paths(run.path, drawn.keys() - wanted.keys()))
    kept = {
        name: source
        for name, source in wanted.items()
        if changed_only and drawn.get(name) == source and all(path.exists() for path in _saved_files(run, name))
    }
    _record_figures(run, dict.fromkeys(wanted) | kept)  # Listed before they are drawn, in case of a kill.
    if missing := [name for name in wanted if name not in kept]:
        for name in track(missing, f"Drawing {len(missing)} of {len(wanted)} figures"):
            drawing.save(painters[name](), run.path / "figures", name)
    _record_figures(run, wanted)
    return plots, overview


def draw_overview(run: Run, table: pd.DataFrame, width: float | None = None) -> Figure:
    """Draw the overview from its table."""
    scene = overview_scene(table, list(run.series_names().values()))
    return drawing.draw_scene(scene, run.record.get("stamp", ""), width)


def _draw_plot(run: Run, study: str, plot: Plot) -> Figure:
    """Draw a plot. An error names the table that it comes from."""
    with reading(run.files(study).table_path):
        return drawing.draw(plot)


def own_figures(folder: Path, record: Mapping[str, Any]) -> dict[str, str | None]:
    """Return the figures that repana drew, each with the hash of its source if that is known."""
    if "figures" in record:
        with reading(folder / RUN.record):
            return {safe_name(name): source for name, source in record["figures"].items()}
    names = []  # A run without the list owns the figures that its studies describe.
    for study in record["studies"]:
        with suppress(RepanaError):
            entries = StudyFiles(folder, study).entries().values()
            names += [chart.name for entry in entries for chart in entry.outcome.charts]
    return dict.fromkeys([*names, OVERVIEW])


def figure_paths(folder: Path, names: Iterable[str]) -> list[Path]:
    """Return the existing files of the named figures."""
    paths = (folder / "figures" / f"{name}.{suffix}" for name in sorted(names) for suffix in FIGURE_FORMATS)
    return [path for path in paths if path.exists()]


def _saved_files(run: Run, name: str) -> Sequence[Path]:
    """Return the paths at which a figure is saved, one for each format."""
    return [run.figure_file(name, suffix) for suffix in drawing.FIGURE_FORMATS]


def _source_hash(run: Run, study: str) -> str:
    """Hash everything that a study's figures are drawn from."""
    files = run.files(study)
    contents = [path.read_text("utf-8", "replace") for path in (files.table_path, files.entries_path)]
    models = [(model["label"], model["stacks"]) for model in run.record["models"]]
    return digest([__version__, contents, models, run.steps, run.record.get("stamp")])


def _record_figures(run: Run, figures: Mapping[str, str | None]) -> None:
    """Update the list in `run.json`. The record of a run that has no list is left as it is."""
    if "figures" in run.record and run.record["figures"] != figures:
        run.record["figures"] = dict(figures)
        RUN.write(run.path, run.record)
