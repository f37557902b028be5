"""A run's figure files and its HTML report, from its tables alone."""

from base64 import b64encode
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from repana._utils.files import reading, write_text
from repana._utils.progress import track
from repana.report.figures import drawing
from repana.results.charts import Chart, Plot
from repana.results.run import RUN, Run


@dataclass(frozen=True)
class Shown:
    study: str
    chart: Chart
    caption: str
    finding: str
    png: str
    inches: float


def write_report(run: Run) -> None:
    shown = write_figures(run)
    templates = Environment(loader=PackageLoader("repana.report.html", "."), autoescape=True, undefined=StrictUndefined)
    with reading(run.path / RUN.record):
        page = templates.get_template("report.html").render(
            run=run, shown=shown, names=run.series_names(), examples=run.examples()
        )
    write_text(run.report, page)


def write_figures(run: Run) -> list[Shown]:
    plots = [(study, plot) for study in run.studies for plot in run.plots(study)]
    return [_write_figure(run, study, plot) for study, plot in track(plots, "Drawing")] if plots else []


def _write_figure(run: Run, study: str, plot: Plot) -> Shown:
    with reading(run.path / "results" / f"{study}.csv"):
        figure, finding = drawing.draw(plot), drawing.describe(plot)
    drawing.save(figure, run.path / "figures", plot.chart.name)
    samples = " ".join(f"{plot.names[series]}: {sample}" for series, sample in plot.samples.items() if sample)
    if len(plot.samples) > 3 and len(set(plot.samples.values())) == 1:
        samples = next(iter(plot.samples.values()))
    if plot.steps:
        samples = " ".join(dict.fromkeys(plot.samples.values())) + " The table has every checkpoint, and the intervals."
    caption = f"{plot.chart.caption} Corpus: {run.record['corpus']['name']}. {samples}"
    png = b64encode(run.figure_file(plot.chart.name, "png").read_bytes()).decode()
    return Shown(study, plot.chart, caption, finding, png, figure.get_figwidth())
