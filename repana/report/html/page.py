"""Write a run's HTML report from its saved tables."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from repana._utils.files import reading, write_text
from repana.report import kinds
from repana.report.figure_files import write_figures
from repana.report.findings import overview
from repana.report.findings.summary import summarise
from repana.report.html.scene_data import packed
from repana.report.paper.methods import write_documents
from repana.results.about import Question
from repana.results.charts import Chart, Plot
from repana.results.run import RUN, Run, describe_settings
from repana.results.tables import listing_text

_EXAMPLE_TEMPLATES = {
    "neighbours": "examples.html",
    "sentences": "moved.html",
    "lens_grids": "lens.html",
    "listings": "listings.html",
}
"""The template for a study's examples, by a field that they have."""
_MAX_REPEATED_SAMPLES = 3


@dataclass(frozen=True)
class ReportFigure:
    """A figure as the report shows it."""

    chart: Chart
    caption: str
    clauses: list[str]
    table: pd.DataFrame | None
    """Ties or ranks, which are shown in place of the clauses."""
    scene: str
    is_open: bool


def write_report(run: Run, changed_only: bool = True, pending: Sequence[str] = ()) -> None:
    """Write the figure files, the methods and `report.html`. With `changed_only`, up-to-date figures are kept.

    `pending` names the studies that are still being computed.
    """
    plots, overview_rows = write_figures(run, changed_only)
    findings = summarise(run, plots)
    linked = {finding.figure for finding in findings}
    figures = {
        study: [_report_figure(run, study, plot, plot is own[0] or plot.chart.name in linked) for plot in own]
        for study, own in plots.items()
    }
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    with reading(run.path / RUN.record):
        if not pending:
            write_documents(run)
        page = templates.get_template("report.html").render(
            run=run,
            pending=pending,
            findings=findings,
            overview=_overview(run, overview_rows) if len(overview_rows) else None,
            sections=_sections(run),
            figures=figures,
            names=run.series_names(),
            example_templates=_EXAMPLE_TEMPLATES,
            describe_settings=describe_settings,
            style=_asset("report.css"),
            scripts=[Markup(get_plotlyjs()), _asset("scenes.js"), _asset("page.js")],
        )
    write_text(run.report, page)


def _sections(run: Run) -> dict[str, list[str]]:
    """Return the studies under each question, in the questions' fixed order, without those that were skipped."""
    skipped = run.skipped
    asked = {study: run.about(study).question for study in run.studies if study not in skipped}
    sections = {
        question: [study for study in asked if asked[study] == question] for question in (*Question, *asked.values())
    }
    sections = {question: studies for question, studies in sections.items() if studies}
    return {"What was measured?": list(asked)} if list(sections) == [Question.OTHER] else sections


def _overview(run: Run, table: pd.DataFrame) -> dict[str, str]:
    """Return the overview's scene, caption and CSV. The CSV joins several studies, so it is part of the page."""
    scene = overview.overview_scene(table, list(run.series_names().values()))
    csv = listing_text(table.drop(columns=["name", "shade"]))
    return {"scene": packed(scene), "caption": overview.CAPTION, "csv": b64encode(csv.encode()).decode()}


def _report_figure(run: Run, study: str, plot: Plot, is_lead: bool) -> ReportFigure:
    """Describe a plot for the page. It starts folded unless it leads its study, backs a finding or scores a label."""
    caption = f"{plot.chart.caption} Corpus: {run.record['corpus']['name']}. {_sample_sizes(plot)}"
    with reading(run.files(study).table_path):
        clauses = [f"{clause}." for clause in kinds.clauses(plot)]
        is_open = is_lead or plot.chart.kind in ("best_layer", "pruning")
        return ReportFigure(plot.chart, caption, clauses, kinds.tabulate(plot), packed(kinds.scene(plot)), is_open)


def _sample_sizes(plot: Plot) -> str:
    """Return the part of a caption that gives each model's sample. A sample that many models share is given once."""
    distinct = list(dict.fromkeys(plot.samples.values()))
    if plot.steps:
        return " ".join([*distinct, "The table has every checkpoint, and the intervals."])
    if len(plot.samples) > _MAX_REPEATED_SAMPLES and len(distinct) == 1:
        return distinct[0]
    return " ".join(f"{plot.names[series]}: {sample}" for series, sample in plot.samples.items() if sample)


def _asset(name: str) -> Markup:
    """Return one of the page's own scripts or styles."""
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))
