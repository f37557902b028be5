"""Write a run's HTML report from its saved tables."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from repana._utils.files import reading, write_text
from repana.report.figure_files import write_figures
from repana.report.figures import drawing
from repana.results.charts import Chart, Plot
from repana.results.run import RUN, Run, describe_settings

_EXAMPLE_TEMPLATES = {"neighbours": "examples.html", "sentences": "moved.html", "listings": "listings.html"}
"""The template for a study's examples, by a field that they have."""
_MAX_REPEATED_SAMPLES = 3


@dataclass(frozen=True)
class ReportFigure:
    """A figure as the report shows it. `png` is base64 text, and `inches` is the printed width."""

    chart: Chart
    caption: str
    finding: str
    png: str
    inches: float


def write_report(run: Run, changed_only: bool = True, pending: Sequence[str] = ()) -> None:
    """Write the figure files and `report.html`. With `changed_only`, up-to-date figures are kept.

    `pending` names the studies that are still being computed.
    """
    figures = {
        study: [_report_figure(run, study, plot) for plot in plots]
        for study, plots in write_figures(run, changed_only).items()
    }
    templates = Environment(loader=PackageLoader("repana.report.html", "."), autoescape=True, undefined=StrictUndefined)
    with reading(run.path / RUN.record):
        page = templates.get_template("report.html").render(
            run=run,
            pending=pending,
            figures=figures,
            names=run.series_names(),
            example_templates=_EXAMPLE_TEMPLATES,
            examples_noun=_examples_noun(run),
            describe_settings=describe_settings,
        )
    write_text(run.report, page)


def _report_figure(run: Run, study: str, plot: Plot) -> ReportFigure:
    """Describe a plot, and load its saved PNG."""
    with reading(run.files(study).table_path):
        finding = drawing.describe(plot)
    with reading(path := run.figure_file(plot.chart.name, "png")):
        png = path.read_bytes()
        image = Image.open(BytesIO(png))
        inches = image.width / round(image.info["dpi"][0])
    caption = f"{plot.chart.caption} Corpus: {run.record['corpus']['name']}. {_sample_sizes(plot)}"
    return ReportFigure(plot.chart, caption, finding, b64encode(png).decode(), inches)


def _sample_sizes(plot: Plot) -> str:
    """Return the part of a caption that gives each model's sample. A sample that many models share is given once."""
    distinct = list(dict.fromkeys(plot.samples.values()))
    if plot.steps:
        return " ".join([*distinct, "The table has every checkpoint, and the intervals."])
    if len(plot.samples) > _MAX_REPEATED_SAMPLES and len(distinct) == 1:
        return distinct[0]
    return " ".join(f"{plot.names[series]}: {sample}" for series, sample in plot.samples.items() if sample)


def _examples_noun(run: Run) -> str:
    """Return the plural noun for the corpus's examples, such as "sentences". Older runs record only a domain."""
    model = run.record["models"][0]
    domain = model.get("domain", "text")
    return model.get("examples") or ("sentences" if domain == "text" else domain)
