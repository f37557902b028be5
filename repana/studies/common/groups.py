"""Splitting tokens by frequency, part of speech and the user's columns, into groups that a small corpus can fill."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from repana.modalities.feeds import CENTRE, REGION
from repana.results.charts import Chart, Panel, file_name
from repana.studies.base import BANDS, MORE_TEXT, Findings
from repana.studies.subject import Subject

PAPERS_BANDS = (0, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)
MOST_BANDS = 5
MOST_TAGS = 8
MOST_OF_A_COLUMN = 12
FEWEST_FOR_A_MEAN = 100
_OUR_GROUPS = ("all", "tokens", "sentences", "special tokens")
_SHUFFLED = "Chance is the same with one side's tokens shuffled."
_OPEN_CLASSES = r"NOUN|PROPN|VERB|ADJ|ADV|NN|VB|JJ|RB"


@dataclass(frozen=True)
class Grouping:
    name: str
    title: str
    rows: dict[str, np.ndarray]
    note: str
    columns: dict[str, Any] = field(default_factory=dict)
    """For the result table."""

    @property
    def where(self) -> tuple[str, str]:
        return "grouping", self.columns["grouping"]

    def size(self, most: int) -> int:
        return min(most, *map(len, self.rows.values()))

    def even(self, subject: Subject, most: int, purpose: str) -> dict[str, np.ndarray]:
        """As many rows of each group, since these measures depend on the number."""
        return {group: subject.draw(rows, self.size(most), purpose) for group, rows in self.rows.items()}

    def chart(
        self, study: str, panel: Panel, caption: str, reading: str, sample: str, chance: str = _SHUFFLED
    ) -> Chart:
        return Chart(
            name=f"{study}_by_{self.name}",
            kind="groups",
            title=f"{panel.title}, by {self.title}",
            panels=(replace(panel, where=self.where),),
            caption=f"{caption} {chance} {BANDS}",
            reading=reading,
            sample=f"{self.note}; {sample}",
        )


def groupings(subject: Subject, needed: int, found: Findings, rows: np.ndarray | None = None) -> Iterator[Grouping]:
    """Those with two groups or more of `needed` of the rows each. The others are noted in `found`."""
    rows = subject.ordinary if rows is None else rows
    if subject.domain != "text":
        yield from _filled([_by_kind(subject, needed, rows)], needed, found)
        yield from column_groupings(subject, needed, found, rows)
        return
    by_tag = _by_tag(subject, needed, rows)
    yield from _filled([_by_frequency(subject, needed, rows), *[by_tag] * bool(by_tag)], needed, found)
    if by_tag is None:
        found.omissions.append(f"groups by part of speech, for want of tags. {subject.how_to_tag('ud-ewt')}")
    yield from column_groupings(subject, needed, found, rows)


def column_groupings(subject: Subject, needed: int, found: Findings, rows: np.ndarray) -> Iterator[Grouping]:
    return _filled([_by_column(subject, name, needed, rows) for name in group_columns(subject)], needed, found)


def group_columns(subject: Subject) -> list[str]:
    """Those of --group-by that this stack has, or else the roles of a conversation."""
    names = subject.settings.group_by or ["role"] * subject.is_chat
    return [name for name in names if subject.token_column(name) is not None]


def token_classes(subject: Subject) -> np.ndarray | None:
    """For each row a number for the class of its image or molecule, or -1. A quantity is cut at its quartiles."""
    if (column := subject.class_column) is None:
        return None
    codes, names = pd.factorize(group_names(subject.sentence_column(column), column))
    return codes[subject.tokens["sentence"]] if len(names) > 1 else None


def group_names(values: pd.Series, column: str) -> pd.Series:
    """Each value as the name of its group. A quantity is cut at its quartiles."""
    if pd.api.types.is_any_real_numeric_dtype(values):
        values = values.replace([np.inf, -np.inf], np.nan)
        if values.nunique() > MOST_OF_A_COLUMN:
            ends = values.groupby(pd.qcut(values, 4, labels=False, duplicates="drop"))
            return pd.Series(
                [
                    f"{low:g} to {high:g}"
                    for low, high in zip(ends.transform("min"), ends.transform("max"), strict=True)
                ],
                values.index,
            ).where(values.notna())
        values = values.map("{:.15g}".format, na_action="ignore")
    names = values.map(str, na_action="ignore").where(lambda names: names != "")
    return names.replace({name: f"{column} {name}" for name in _OUR_GROUPS})


def _filled(candidates: list[Any], needed: int, found: Findings) -> Iterator[Grouping]:
    for grouping in candidates:
        if len(grouping.rows) < 2:
            found.omissions.append(f"groups by {grouping.title}, which need {needed:,} tokens each. {MORE_TEXT}")
        else:
            yield grouping


def _by_frequency(subject: Subject, needed: int, rows: np.ndarray) -> Grouping:
    """The paper's bands if each can be filled, and otherwise as many bands of about equal mass as can."""
    ranks = subject.frequencies.index.get_indexer(subject.token_ids[rows])
    mass = np.concatenate([[0], np.bincount(ranks, minlength=len(subject.frequencies)).cumsum()])
    candidates = [np.minimum(PAPERS_BANDS, len(mass) - 1)]
    for count in range(MOST_BANDS, 1, -1):
        candidates.append(np.searchsorted(mass, np.linspace(0, mass[-1], count + 1)))
    bounds: Any = next((one for one in candidates if np.diff(mass[one]).min() >= needed), [])
    bands = {f"ranks {low + 1}–{high}": rows[(low <= ranks) & (ranks < high)] for low, high in pairwise(bounds)}
    note = "the paper's bands" if bounds is candidates[0] else "bands of about equal mass"
    return Grouping("frequency", "frequency", bands, f"{note}, by rank in this sample", {"grouping": "frequency"})


def _by_tag(subject: Subject, needed: int, rows: np.ndarray) -> Grouping | None:
    """The largest classes, or content against function words where fewer than two are large enough."""
    column = next((name for name in ("upos", "xpos") if subject.has_tags(name)), None)
    if column is None:
        return None
    tags = subject.tokens[column].iloc[rows].dropna()
    if column == "xpos":  # inflected Penn tags join their base
        tags = tags.str.replace(r"^(NNP|NN|VB|JJ|RB)[A-Z]$", r"\1", regex=True).mask(tags == "NNP", "NNP")
    note = "the largest classes"
    if (tags.value_counts() >= needed).sum() < 2:
        content = tags.str.match(_OPEN_CLASSES)
        tags, note = pd.Series(np.where(content, "content words", "function words"), tags.index), "merged classes"
    columns = {"grouping": "pos", "labels": subject.origin(column)}
    return Grouping(
        "pos", "part of speech", _largest(tags, needed, MOST_TAGS), note + subject.origin_note(column), columns
    )


def _by_kind(subject: Subject, needed: int, rows: np.ndarray) -> Grouping:
    """Atoms by their element, and patches by whether they lie in the central ninth."""
    name, kinds = "element", subject.tokens["token"].iloc[rows]
    if subject.domain == "images":
        name, kinds = "place", subject.tokens[REGION].iloc[rows].where(lambda own: own == CENTRE, "surround")
    return Grouping(name, name, _largest(kinds, needed, MOST_TAGS), "the largest groups", {"grouping": name})


def _by_column(subject: Subject, column: str, needed: int, rows: np.ndarray) -> Grouping:
    names = group_names(subject.token_column(column), column).iloc[rows].dropna()
    groups = _largest(names, needed, MOST_OF_A_COLUMN)
    name = f"{column}_column" if column in ("frequency", "pos") else column
    note = f"{len(groups)} of {names.nunique():,} groups{subject.origin_note(column)}"
    return Grouping(file_name(name), column, groups, note, {"grouping": name})


def _largest(names: pd.Series, needed: int, most: int) -> dict[str, np.ndarray]:
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return {name: names.index[names == name].to_numpy() for name in sorted(counts.index[counts >= needed][:most])}
