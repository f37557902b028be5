"""Groups tokens by frequency, part of speech or a user's column, in groups that a small corpus can fill."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from repana.results.charts import Chart, Panel, file_name
from repana.studies.base import Findings
from repana.studies.phrases import bands, more_data, swapped_chance
from repana.studies.subject import Subject
from repana.studies.subject.columns import sorted_counts

VOITA_BANDS = (0, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)
"""The edges of the frequency bands of Voita et al. (2019), as ranks."""
POSITION = "position"
"""What `group_by` calls a token's position in its example, unless the corpus has a column of that name."""
MAX_BANDS = 5
MAX_TAGS = 8
MAX_COLUMN_GROUPS = 12
MIN_ROWS_FOR_MEAN = 100
_RESERVED_GROUPS = ("all", "tokens", "sentences", "special tokens")
_CONTENT_TAGS = r"NOUN|PROPN|VERB|ADJ|ADV|NN|VB|JJ|RB"


@dataclass(frozen=True)
class Grouping:
    """A division of token rows into named groups, which a study measures separately."""

    name: str
    """Its name in file names."""
    title: str
    rows: dict[str, np.ndarray]
    """The rows of each group."""
    note: str
    """How the groups were chosen, for captions."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The columns that mark its rows in a result table."""

    @property
    def where(self) -> tuple[str, str]:
        """The filter by which a panel selects this grouping's result rows."""
        return "grouping", self.columns["grouping"]

    def common_size(self, most: int) -> int:
        """Return the largest sample size, up to `most`, that every group can fill."""
        return min(most, *map(len, self.rows.values()))

    def equal_samples(self, subject: Subject, most: int, purpose: str) -> dict[str, np.ndarray]:
        """Draw equally many rows from each group, for measures that depend on the sample size."""
        return {group: subject.draw(rows, self.common_size(most), purpose) for group, rows in self.rows.items()}

    def chart(
        self,
        subject: Subject,
        study: str,
        panels: Sequence[Panel],
        caption: str,
        reading: str,
        sample: str,
        chance: str | None = None,
    ) -> Chart:
        """Return a chart with one line for each group. Its summary sentence is about the last panel."""
        return Chart(
            name=f"{study}_by_{self.name}",
            kind="groups",
            title=f"{panels[0].title}, by {self.title}",
            panels=tuple(replace(panel, where=self.where) for panel in panels),
            caption=f"{caption} {chance or swapped_chance(subject.modality)} {bands(subject.modality)}",
            reading=reading,
            sample=f"{self.note}; {sample}",
        )


def groupings(
    subject: Subject, min_rows: int, findings: Findings, rows: np.ndarray | None = None
) -> Iterator[Grouping]:
    """Yield the modality's usual groupings of the rows, and then those by the user's columns.

    A grouping needs two groups of at least `min_rows` rows. The others are recorded in `findings.omissions`.
    """
    rows = subject.ordinary if rows is None else rows
    if subject.modality.has_words:
        yield from _usable(subject, [by_frequency(subject, min_rows, rows)], min_rows, findings)
        if by_tag := _by_part_of_speech(subject, min_rows, rows):
            yield from _usable(subject, [by_tag], min_rows, findings)
        else:
            hint = subject.columns.tagging_hint("ud-ewt")
            findings.omissions.append(f"groups by part of speech, because the words have no tags. {hint}")
    elif usual := subject.modality.token_grouping(subject.tokens):
        groups = _largest_groups(usual.groups.iloc[rows], min_rows, MAX_TAGS)
        grouping = Grouping(usual.name, usual.name, groups, "the largest groups", {"grouping": usual.name})
        yield from _usable(subject, [grouping], min_rows, findings)
    yield from column_groupings(subject, min_rows, findings, rows)


def column_groupings(subject: Subject, min_rows: int, findings: Findings, rows: np.ndarray) -> Iterator[Grouping]:
    """Yield a grouping of the token row numbers `rows` for each of the user's columns.

    A column with fewer than two groups of `min_rows` tokens is added to `findings.omissions` instead.
    """
    candidates = [_by_column(subject, name, min_rows, rows) for name in group_columns(subject)]
    return _usable(subject, candidates, min_rows, findings)


def group_columns(subject: Subject) -> list[str]:
    """Return the `group_by` columns that this stack has. Conversations are grouped by role by default."""
    names = subject.options.group_by or (["role"] if subject.columns.is_chat else [])
    return [name for name in names if subject.columns.of_tokens(name) is not None]


def type_counts(subject: Subject) -> pd.Series:
    """Return the count of each token type among the ordinary rows, most frequent first."""
    return sorted_counts(pd.Series(subject.columns.token_ids[subject.ordinary]))


def token_classes(subject: Subject) -> np.ndarray | None:
    """Return a class number for each row from its example's label (-1 if missing), or None without two classes."""
    if (column := subject.columns.class_column(subject.options.label)) is None:
        return None
    codes, names = pd.factorize(group_names(subject.columns.of_examples(column, as_groups=True), column))
    return codes[subject.columns.example_of_row] if len(names) > 1 else None


def group_names(values: pd.Series, column: str) -> pd.Series:
    """Convert a column's values to group names. A numeric column with many values is cut at its quartiles."""
    if pd.api.types.is_any_real_numeric_dtype(values):
        values = values.replace([np.inf, -np.inf], np.nan)
        if values.nunique() > MAX_COLUMN_GROUPS:
            quartiles = values.groupby(pd.qcut(values, 4, labels=False, duplicates="drop"))
            ranges = zip(quartiles.transform("min"), quartiles.transform("max"), strict=True)
            return pd.Series([f"{low:g} to {high:g}" for low, high in ranges], values.index).where(values.notna())
        values = values.map("{:.15g}".format, na_action="ignore")
    names = values.map(str, na_action="ignore").where(lambda names: names != "")
    return names.replace({name: f"{column} {name}" for name in _RESERVED_GROUPS})


def by_frequency(subject: Subject, min_rows: int, rows: np.ndarray) -> Grouping:
    """Group rows into the user's frequency bands, leaving out those with fewer than `min_rows` rows.

    By default, use the bands of Voita et al. (2019) if all can be filled, or else bands of similar size.
    """
    frequencies = subject.columns.frequencies
    ranks = frequencies.index.get_indexer(subject.columns.token_ids[rows])
    if ends := [int(rank) for rank in subject.options.frequency_bands]:
        chosen = {
            name: rows[np.searchsorted(ends, ranks, "right") == band] for band, name in enumerate(band_names(ends))
        }
        filled = {name: members for name, members in chosen.items() if len(members) >= min_rows}
        note = f"{len(filled)} of the {len(chosen)} chosen bands, by rank in this sample"
        return Grouping("frequency", "frequency", filled, note, {"grouping": "frequency"})
    cumulative = np.concatenate([[0], np.bincount(ranks, minlength=len(frequencies)).cumsum()])
    candidates = [np.minimum(VOITA_BANDS, len(cumulative) - 1)]
    for count in range(MAX_BANDS, 1, -1):
        candidates.append(np.searchsorted(cumulative, np.linspace(0, cumulative[-1], count + 1)))
    edges: Any = next((edges for edges in candidates if np.diff(cumulative[edges]).min() >= min_rows), [])
    groups = {f"ranks {low + 1}–{high}": rows[(low <= ranks) & (ranks < high)] for low, high in pairwise(edges)}
    note = "the bands of Voita et al. (2019)" if edges is candidates[0] else "bands with similar numbers of tokens"
    return Grouping("frequency", "frequency", groups, f"{note}, by rank in this sample", {"grouping": "frequency"})


def band_names(ends: Sequence[int]) -> list[str]:
    """Name the frequency bands that end at the given ranks, and the band of all rarer tokens.

    >>> band_names([10, 100])
    ['ranks 1–10', 'ranks 11–100', 'ranks 101+']
    """
    return [*(f"ranks {low + 1}–{high}" for low, high in pairwise([0, *ends])), f"ranks {ends[-1] + 1}+"]


def _usable(subject: Subject, candidates: Iterable[Grouping], min_rows: int, findings: Findings) -> Iterator[Grouping]:
    """Yield the groupings that have at least two groups, and record the others as omissions."""
    for grouping in candidates:
        if len(grouping.rows) < 2:
            needed = subject.modality.token.count(min_rows)
            findings.omissions.append(f"groups by {grouping.title}, which need {needed} each. {more_data()}")
        else:
            yield grouping


def _by_part_of_speech(subject: Subject, min_rows: int, rows: np.ndarray) -> Grouping | None:
    """Group rows by their most frequent tags, or into content and function words if those groups are too small."""
    column = next((name for name in ("upos", "xpos") if subject.columns.has_tags(name)), None)
    if column is None:
        return None
    tags = subject.tokens[column].iloc[rows].dropna()
    if column == "xpos":  # merge inflected Penn Treebank tags with their base tag
        tags = tags.str.replace(r"^(NNP|NN|VB|JJ|RB)[A-Z]$", r"\1", regex=True).mask(tags == "NNP", "NNP")
    note = "the largest classes"
    if (tags.value_counts() >= min_rows).sum() < 2:
        is_content = tags.str.match(_CONTENT_TAGS)
        tags, note = pd.Series(np.where(is_content, "content words", "function words"), tags.index), "merged classes"
    note += subject.columns.label_source_note(column)
    columns = {"grouping": "pos", "labels": subject.columns.label_source(column)}
    return Grouping("pos", "part of speech", _largest_groups(tags, min_rows, MAX_TAGS), note, columns)


def _by_column(subject: Subject, column: str, min_rows: int, rows: np.ndarray) -> Grouping:
    """Group rows by the values of a user's column."""
    if column == POSITION and not (subject.columns.is_word_label(column) or column in subject.columns.examples):
        return _by_position(subject, min_rows, rows)
    names = group_names(subject.columns.of_tokens(column), column).iloc[rows].dropna()
    groups = _largest_groups(names, min_rows, MAX_COLUMN_GROUPS)
    name = f"{column}_column" if column in ("frequency", "pos") else column
    note = f"{len(groups)} of {names.nunique():,} groups{subject.columns.label_source_note(column)}"
    return Grouping(file_name(name), column, groups, note, {"grouping": name})


def _by_position(subject: Subject, min_rows: int, rows: np.ndarray) -> Grouping:
    """Group rows into bands of positions that end at powers of 2 or 4. A band that is too small joins the next."""
    positions = subject.tokens[POSITION].to_numpy()[rows]
    end, edges = int(positions.max(initial=0)) + 1, [0]
    ratio = 2 if end <= 1 << MAX_TAGS else 4
    for edge in ratio ** np.arange(end.bit_length()):
        if min(((edges[-1] <= positions) & (positions < edge)).sum(), (edge <= positions).sum()) >= min_rows:
            edges.append(int(edge))
    groups = {
        f"positions {low}–{high - 1}" if high > low + 1 else f"position {low}": rows[
            (low <= positions) & (positions < high)
        ]
        for low, high in pairwise([*edges, end])
    }
    return Grouping(POSITION, POSITION, groups, "bands of positions, which count from 0", {"grouping": POSITION})


def _largest_groups(names: pd.Series, min_rows: int, most: int) -> dict[str, np.ndarray]:
    """Return the rows of up to `most` of the most frequent names that have at least `min_rows` rows."""
    counts = sorted_counts(names)
    return {name: names.index[names == name].to_numpy() for name in sorted(counts.index[counts >= min_rows][:most])}
