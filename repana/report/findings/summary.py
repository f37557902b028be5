"""Choose a run's main findings from the headlines that its studies offer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from repana._utils.files import reading
from repana.report.findings.rules import Statement, state
from repana.results.about import Headline
from repana.results.charts import Panel, Plot
from repana.results.run import Run

MIN_FINDINGS, MAX_FINDINGS = 5, 8
_OWN_STUDY, _FILLER = 15, 1000  # the priorities of findings in general words
_REPEAT_PENALTY = 30  # added for each further chart of one headline, except that every label counts
_CURVE_KINDS = ("curves", "removals", "outliers")


@dataclass(frozen=True)
class Topic:
    """A headline with the panel that it is tested on. The plot has only the blocks' outputs."""

    study: str
    headline: Headline
    plot: Plot
    panel: Panel


@dataclass(frozen=True)
class Finding:
    """One line of the summary."""

    statement: Statement
    topic: Topic
    figure: str


def topics(run: Run, plots: Mapping[str, Sequence[Plot]]) -> list[Topic]:
    """Return everything that the summary could report, most important first."""
    found = []
    for study, own in plots.items():
        own = [part for plot in own if (part := _at_blocks(plot, run)).samples]
        headlines = run.about(study).headlines
        declared = [topic for headline in headlines or () for topic in _topics_of(study, headline, own)]
        general = [topic for plot in own for topic in _general_topics(study, plot)]
        if headlines is None:
            leads = [topic for index, topic in enumerate(general) if not index or topic.headline.rule == "best"]
            declared = [replace(topic, headline=replace(topic.headline, priority=_OWN_STUDY)) for topic in leads]
        covered = {(topic.panel.measure, topic.panel.group) for topic in declared}
        found += declared + [topic for topic in general if (topic.panel.measure, topic.panel.group) not in covered]
    return sorted(found, key=lambda topic: topic.headline.priority)


def is_main(topic: Topic) -> bool:
    """Return whether a topic is one of its study's own choice, and not there to fill a short summary."""
    return topic.headline.priority < _FILLER


def summarise(run: Run, plots: Mapping[str, Sequence[Plot]]) -> list[Finding]:
    """Return up to eight findings. Those without a clear effect are used only to reach five.

    The exception is a label or a ranking, where no effect is news too.
    """
    names = {plot.chart.name for own in plots.values() for plot in own}
    chosen: list[Finding] = []
    spare: list[Finding] = []
    for topic in topics(run, plots):
        if len(chosen) >= (MAX_FINDINGS if is_main(topic) else MIN_FINDINGS):
            break
        with reading(run.files(topic.study).table_path):
            statement = state(topic.headline, topic.plot, topic.panel)
        if statement and all(statement != other.statement for other in (*chosen, *spare)):
            figure = topic.headline.figure if topic.headline.figure in names else topic.plot.chart.name
            is_news = statement.is_clear or (
                topic.headline.rule in ("best", "models") and topic.headline.priority <= _OWN_STUDY
            )
            (chosen if is_news else spare).append(Finding(statement, topic, figure))
    return chosen + spare[: max(0, MIN_FINDINGS - len(chosen))]


def as_table(findings: Sequence[Finding]) -> pd.DataFrame:
    """Return findings as the table of `run.summary`."""
    rows = [
        (*vars(found.statement).values(), found.topic.study, found.topic.panel.measure, found.figure)
        for found in findings
    ]
    return pd.DataFrame(rows, columns=["finding", "evidence", "clear", "study", "measure", "figure"])


def _at_blocks(plot: Plot, run: Run) -> Plot:
    """Return a plot without the sites inside the blocks, and with the stacks' own names."""
    names = run.series_names()
    return replace(
        plot, names=names, samples={series: text for series, text in plot.samples.items() if series in names}
    )


def _topics_of(study: str, headline: Headline, plots: Sequence[Plot]) -> Iterator[Topic]:
    """Yield a topic for each plot that has a panel for the headline."""
    count = 0
    for plot in plots:
        if plot.chart.kind == "groups" or (headline.rule == "best") != (plot.chart.kind == "best_layer"):
            continue
        for panel in plot.chart.panels:
            is_wanted = re.fullmatch(headline.measure, panel.measure) and headline.group in ("", panel.group)
            if is_wanted and plot.curves(panel):
                penalty = 0 if headline.rule == "best" else _REPEAT_PENALTY * count
                yield Topic(study, replace(headline, priority=headline.priority + penalty), plot, panel)
                count += 1
                break


def _general_topics(study: str, plot: Plot) -> Iterator[Topic]:
    """Yield topics that are worded from a plot's own titles."""
    first = plot.chart.panels[0]
    if plot.chart.kind == "best_layer":
        task = "{label}" if first.group != "all" else _without_fields(first.title.lower())
        yield Topic(study, Headline("", "best", task, f"{_without_fields(first.axis)}, {task}", _FILLER), plot, first)
    for panel in plot.chart.panels if plot.chart.kind in _CURVE_KINDS else ():
        name = panel.title if panel.axis in panel.title else f"{panel.title} ({panel.axis})"
        yield Topic(study, Headline("", "trend", f"{_without_fields(name)} {{trend}}", name, _FILLER), plot, panel)


def _without_fields(text: str) -> str:
    """Escape braces, so that a title can be part of a format string."""
    return text.replace("{", "{{").replace("}", "}}")
