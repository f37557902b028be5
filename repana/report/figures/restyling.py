"""Draw one of a run's figures with the user's choice of models, panels, colours, width and chance line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from repana._utils.errors import RepanaError, option
from repana.options import split_list
from repana.report import kinds
from repana.report.figure_files import draw_overview
from repana.report.figures.drawing import draw_scene
from repana.report.findings.overview import OVERVIEW, overview_table
from repana.report.scenes.marks import COLUMN_WIDTH, PAGE_WIDTH
from repana.results.charts import ModelStack, Panel, Plot
from repana.results.run import Run

Names = str | Iterable[str]
_WIDTHS = {"column": COLUMN_WIDTH, "page": PAGE_WIDTH}
_MIN_WIDTH, _MAX_WIDTH, _MIN_OVERVIEW_WIDTH = 2, 40, 5


def figure_names(run: Run) -> list[str]:
    """Return the names of a run's figures."""
    plots = run.all_plots()
    names = [plot.chart.name for own in plots.values() for plot in own]
    return list(dict.fromkeys([*names, OVERVIEW] if len(overview_table(run, plots)) else names))


def restyled(
    run: Run,
    name: str,
    models: Names | None = None,
    panels: str | int | Iterable[str | int] | None = None,
    colors: Names | Mapping[str, str] | None = None,
    width: str | float | None = None,
    chance: bool | None = None,
) -> Figure:
    """Draw a figure. `OpenedRun.figure` describes the arguments."""
    inches = _inches(width)
    for study in run.studies:
        if any(chart.name == name for outcome in run.outcomes(study) for chart in outcome.charts):
            plot = next(plot for plot in run.plots(study) if plot.chart.name == name)
            plot = _with_panels(_with_models(plot, models), panels)
            plot = replace(plot, colours=_colours(plot, colors))
            return draw_scene(kinds.scene(plot, chance), plot.stamp, inches)
    if name != OVERVIEW or not len(table := overview_table(run, run.all_plots())):
        raise RepanaError(f"{run.path}: has no figure {name!r}.", hint=f"Choose from: {', '.join(figure_names(run))}.")
    if panels is not None or colors is not None:
        raise RepanaError(
            "The overview is one heatmap.", hint=f"Leave out {option('panels')} and {option('colors')} for it."
        )
    if inches is not None and inches < _MIN_OVERVIEW_WIDTH:
        raise RepanaError(
            f"The overview needs {_MIN_OVERVIEW_WIDTH} inches for its labels.", hint=f"Use {option('width', 'page')}."
        )
    names = {series: text for series, text in run.series_names().items() if text in set(table["name"])}
    if models is not None:
        table = table[table["name"].isin([names[series] for series in _select(names, models)])]
    return draw_overview(run, table, inches)


def _with_models(plot: Plot, models: Names | None) -> Plot:
    """Keep the chosen models, in the order given. Each keeps its colour."""
    if models is None:
        return plot
    others = {panel.where[1] for panel in plot.chart.panels if panel.where[:1] == ("other_model",)}
    partners = [series for series in plot.names if series[0] in others and plot.chart.kind == "matrix"]
    chosen = _select({series: plot.names[series] for series in (*plot.samples, *partners)}, models)
    chosen = list(plot.samples) if partners else chosen  # a matrix of two models has no part to leave out
    plot = replace(plot, samples={series: plot.samples[series] for series in chosen})
    return replace(plot, chart=replace(plot.chart, panels=tuple(filter(plot.curves, plot.chart.panels))))


def _select(names: Mapping[ModelStack, str], models: Names) -> list[ModelStack]:
    """Return the series that have one of some labels or display names."""
    known = list(dict.fromkeys([*(model for model, _ in names), *names.values()]))
    wanted = [models] if isinstance(models, str) and models in known else split_list(models)
    for model in wanted or [""]:
        if model not in known:
            raise RepanaError(f"The figure has no model {model!r}.", hint=f"Choose from: {', '.join(known)}.")
    return list(dict.fromkeys(series for model in wanted for series in names if model in (series[0], names[series])))


def _with_panels(plot: Plot, panels: str | int | Iterable[str | int] | None) -> Plot:
    """Keep the panels with the chosen measures, titles or positions, in the order given."""
    if panels is None:
        return plot
    own = plot.chart.panels
    wanted = [panels] if isinstance(panels, str) and _panels_named(own, panels) else split_list(panels)
    for name in wanted or [""]:
        if not _panels_named(own, name):
            choices = ", ".join(f"{index} ({panel.measure}: {panel.title})" for index, panel in enumerate(own))
            raise RepanaError(f"The figure has no panel {name!r}.", hint=f"Choose from: {choices}.")
    chosen = dict.fromkeys(panel for name in wanted for panel in _panels_named(own, name))
    return replace(plot, chart=replace(plot.chart, panels=tuple(chosen)))


def _panels_named(panels: Sequence[Panel], name: str) -> list[Panel]:
    """Return the panels that have this measure, title or position."""
    return [
        panel
        for index, panel in enumerate(panels)
        if name.casefold() in (panel.measure.casefold(), panel.title.casefold(), str(index))
    ]


def _colours(plot: Plot, colors: Names | Mapping[str, str] | None) -> dict[ModelStack, str]:
    """Return the colour of each series, from a mapping, from `LABEL=COLOUR` items, or from a list in their order."""
    if colors is None:
        return {}
    if not isinstance(colors, Mapping):
        items = [item.strip() for item in colors.split(",")] if isinstance(colors, str) else list(colors)
        if all(isinstance(item, str) and "=" in item for item in items):
            colors = {label: colour for label, _, colour in (item.rpartition("=") for item in items)}
        elif len(items) < len(plot.samples):
            raise RepanaError(
                f"The figure has {len(plot.samples)} lines, and {option('colors')} has {len(items)}.",
                hint="Give one colour for each, or name the models, as in LABEL=COLOUR.",
            )
        else:
            return {series: _hex(colour) for series, colour in zip(plot.samples, items, strict=False)}
    return {series: _hex(colour) for model, colour in colors.items() for series in _select(plot.names, [model])}


def _hex(colour: str) -> str:
    """Return a matplotlib colour as #rrggbb."""
    try:
        return to_hex(colour)
    except ValueError:
        raise RepanaError(f"{colour!r} is not a colour.", hint="Use a name such as black, or #rrggbb.") from None


def _inches(width: str | float | None) -> float | None:
    """Return a width in inches."""
    if width is None or width in _WIDTHS:
        return _WIDTHS.get(str(width))
    if not str(width).replace(".", "", 1).isdecimal() or not _MIN_WIDTH <= float(width) <= _MAX_WIDTH:
        raise RepanaError(
            f"{option('width', width)} is not a width.",
            hint=f"Use column, page, or from {_MIN_WIDTH} to {_MAX_WIDTH} inches.",
        )
    return float(width)
