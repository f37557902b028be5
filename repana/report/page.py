"""A run's figure files and its HTML report, from its tables alone."""

from base64 import b64encode
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from repana.files import reading, write_text
from repana.report import drawing
from repana.report.charts import Chart, Plot
from repana.report.run import FIGURE_FORMATS, RUN, Run


@dataclass(frozen=True)
class Shown:
    chart: Chart
    caption: str
    finding: str
    png: str
    inches: float


def write_report(run: Run) -> dict[str, list[Shown]]:
    """Draws every figure, writes the page, and returns what it shows for each study."""
    shown = {}
    for study in run.studies:
        with reading(run.path / "results" / f"{study}.csv"):
            drawn = [(plot, drawing.draw(plot), drawing.describe(plot)) for plot in run.plots(study)]
        for plot, figure, _ in drawn:
            for suffix in FIGURE_FORMATS:
                drawing.save(figure, run.figure_file(plot.chart.name, suffix))
        shown[study] = [_show(run, plot, finding, figure.get_figwidth()) for plot, figure, finding in drawn]
    templates = Environment(loader=PackageLoader("repana.report", "."), autoescape=True, undefined=StrictUndefined)
    with reading(run.path / RUN.record):
        page = templates.get_template("report.html").render(run=run, shown=shown, names=run.series_names())
    write_text(run.report, page)
    return shown


def _show(run: Run, plot: Plot, finding: str, inches: float) -> Shown:
    samples = " ".join(f"{plot.names[series]}: {sample}" for series, sample in plot.samples.items())
    caption = f"{plot.chart.caption} Corpus: {run.record['corpus']['name']}. {samples}"
    png = b64encode(run.figure_file(plot.chart.name, "png").read_bytes()).decode()
    return Shown(plot.chart, caption, finding, png, inches)
