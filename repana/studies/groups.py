"""Splitting tokens by frequency and by part of speech, into groups that a small corpus can fill."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from repana.report.charts import Chart, Panel
from repana.studies.study import BANDS, MORE_TEXT, Findings
from repana.studies.subject import Subject

PAPERS_BANDS = (0, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)
MOST_BANDS = 5
MOST_TAGS = 8
_OPEN_CLASSES = r"NOUN|PROPN|VERB|ADJ|ADV|NN|VB|JJ|RB"


@dataclass(frozen=True)
class Grouping:
    name: str
    title: str
    rows: dict[str, np.ndarray]
    note: str
    columns: dict[str, Any] = field(default_factory=dict)
    """For the result table."""

    def chart(self, study: str, title: str, measure: str, caption: str, reading: str, sample: str) -> Chart:
        return Chart(
            name=f"{study}_by_{self.name}",
            kind="groups",
            title=f"{title}, by {self.title}",
            panels=(Panel(measure, title, "PWCCA distance", log=True, where=("grouping", self.name)),),
            caption=f"{caption} Chance is the same with one side's tokens shuffled. {BANDS}",
            reading=reading,
            sample=f"{self.note}; {sample}",
        )


def groupings(subject: Subject, needed: int, found: Findings) -> Iterator[Grouping]:
    """Those with two groups or more of `needed` rows each. The others are noted in `found`."""
    for title, grouping in (
        ("frequency", _by_frequency(subject, needed)),
        ("part of speech", _by_tag(subject, needed)),
    ):
        if grouping is None:
            found.omissions.append(f"groups by part of speech, for want of tags. {subject.how_to_tag('ud-ewt')}")
        elif len(grouping.rows) < 2:
            found.omissions.append(f"groups by {title}, which need {needed:,} tokens each. {MORE_TEXT}")
        else:
            yield grouping


def _by_frequency(subject: Subject, needed: int) -> Grouping:
    """The paper's bands if each can be filled, and otherwise as many bands of about equal mass as can."""
    mass = np.concatenate([[0], subject.frequencies.cumsum()])
    candidates = [np.minimum(PAPERS_BANDS, len(mass) - 1)]
    for count in range(MOST_BANDS, 1, -1):
        candidates.append(np.searchsorted(mass, np.linspace(0, mass[-1], count + 1)))
    bounds: Any = next((one for one in candidates if np.diff(mass[one]).min() >= needed), [])
    ranks = subject.frequencies.index.get_indexer(subject.token_ids[subject.ordinary])
    rows = {
        f"ranks {low + 1}–{high}": subject.ordinary[(low <= ranks) & (ranks < high)] for low, high in pairwise(bounds)
    }
    note = "the paper's bands" if bounds is candidates[0] else "bands of about equal mass"
    return Grouping("frequency", "frequency", rows, f"{note}, by rank in this sample", {"grouping": "frequency"})


def _by_tag(subject: Subject, needed: int) -> Grouping | None:
    """The largest classes, or content against function words where fewer than two are large enough."""
    column = next((name for name in ("upos", "xpos") if subject.has_tags(name)), None)
    if column is None:
        return None
    tags = subject.tokens[column].iloc[subject.ordinary].dropna()
    if column == "xpos":  # inflected Penn tags join their base
        tags = tags.str.replace(r"^(NNP|NN|VB|JJ|RB)[A-Z]$", r"\1", regex=True).mask(tags == "NNP", "NNP")
    note = "the largest classes"
    if (tags.value_counts() >= needed).sum() < 2:
        content = tags.str.match(_OPEN_CLASSES)
        tags, note = pd.Series(np.where(content, "content words", "function words"), tags.index), "merged classes"
    counts = tags.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    rows = {tag: tags.index[tags == tag].to_numpy() for tag in sorted(counts.index[counts >= needed][:MOST_TAGS])}
    columns = {"grouping": "pos", "labels": subject.origin(column)}
    return Grouping("pos", "part of speech", rows, note + subject.origin_note(column), columns)
