"""Keep a run's `figures/` folder up to date.

`run.json` lists the figures that repana drew under `figures`, each with a hash of what it was drawn from. The list
tells which figures can be kept, and which files are repana's own to replace.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import delete_files, reading, refuse_foreign_files
from repana._utils.progress import track
from repana.report.figures import drawing
from repana.results.charts import Plot
from repana.results.run import FIGURE_FORMATS, RUN, Run
from repana.results.study_files import StudyFiles, digest, safe_name
from repana.version import __version__


def write_figures(run: Run, changed_only: bool = False) -> dict[str, list[Plot]]:
    """Draw the run's figures, delete those that it no longer has, and return each study's plots.

    With `changed_only`, a figure is kept if its files exist and were drawn from the same table.
    """
    plots = {study: run.plots(study) for study in run.studies}
    wanted = {plot.chart.name: _source_hash(run, study) for study in plots for plot in plots[study]}
    drawn = own_figures(run.path, run.record)
    refuse_foreign_files(figure_paths(run.path, wanted.keys() - drawn.keys()))
    delete_files(run.path, figure_paths(run.path, drawn.keys() - wanted.keys()))
    kept = {
        name: source
        for name, source in wanted.items()
        if changed_only and drawn.get(name) == source and all(path.exists() for path in _saved_files(run, name))
    }
    _record_figures(run, dict.fromkeys(wanted) | kept)  # Listed before they are drawn, in case of a kill.
    if missing := [(study, plot) for study in plots for plot in plots[study] if plot.chart.name not in kept]:
        for study, plot in track(missing, f"Drawing {len(missing)} of {len(wanted)} figures"):
            with reading(run.files(study).table_path):
                figure = drawing.draw(plot)
            drawing.save(figure, run.path / "figures", plot.chart.name)
    _record_figures(run, wanted)
    return plots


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
    return dict.fromkeys(names)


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
