"""What do the summary states look like, coloured by class?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import MORE_TEXT, Findings, Skip
from repana.studies.common import state_samples as clouds
from repana.studies.common.groups import group_names
from repana.studies.common.scatter import FEWEST_POINTS, MOST_POINTS, picture_rows
from repana.studies.common.words import subwords_note, word_states, word_table
from repana.studies.subject import Subject

_COLOUR = "by_class"


def run(subject: Subject) -> Findings:
    """At the output. Where the sentences have no class and the words have, the words are drawn too."""
    found = summaries(subject, subject.sites[-1:], "classes")
    if subject.class_column is None and subject.has_tags("upos") and not subject.stack.poolings:
        _words(subject, subject.sites[-1], found)
    return found


def summaries(subject: Subject, layers: Sequence[Layer], name: str) -> Findings:
    column = subject.class_column
    values = subject.texts.str.len() if column is None else subject.sentence_column(column)
    chosen, how = (
        clouds.distinct_sentences(subject)[:MOST_POINTS],
        clouds.summary_pooling(subject, subject.settings.pool),
    )
    if len(chosen) < FEWEST_POINTS:
        raise Skip(f"A picture needs {FEWEST_POINTS} sentences, and there are {len(chosen)}. {MORE_TEXT}")
    title = column or "length in characters"
    if column is None and subject.domain == "images":
        values, title = pd.Series("unlabelled", values.index), "class"
    points = pd.DataFrame({_COLOUR: group_names(values, title).iloc[chosen].to_numpy(), "masked": False})
    found = Findings(
        charts=[_chart(name, "summary states", title, f"{len(chosen):,} sentences.{subject.scaling_note}")]
    )
    found.rows = subject.rows_of_each(
        layers, name, lambda layer: picture_rows(subject, layer, "tsne", subject.pooled(layer, how)[chosen], points)
    )
    return found


def _words(subject: Subject, layer: Layer, found: Findings) -> None:
    words = word_table(subject).dropna(subset="upos")
    words = words.iloc[subject.draw(np.arange(len(words)), MOST_POINTS, "classes")]
    if len(words) >= FEWEST_POINTS:
        points = pd.DataFrame({_COLOUR: words["upos"].to_numpy(), "masked": False})
        rows = picture_rows(subject, layer, "tsne", word_states(subject, layer, words), points)
        found.rows += [row | {"group": "words"} for row in rows]
        sample = f"{len(words):,} words, {subwords_note(subject)}{subject.origin_note('upos')}.{subject.scaling_note}"
        found.charts.append(_chart("classes_words", "words", "part of speech", sample))


def _chart(name: str, what: str, title: str, sample: str) -> Chart:
    return Chart(
        name=name,
        kind="points",
        title=f"t-SNE of {what}, coloured by {title}",
        panels=(Panel("tsne", "t-SNE", title, "words" if what == "words" else "all", colour=_COLOUR),),
        caption="t-SNE of the same inputs, fitted for each panel apart. The axes have no unit. The table's value is "
        "each panel's trustworthiness, 1 if near points are near states.",
        reading="Look at which points lie together, and at nothing else. t-SNE ignores a common offset, so a gain in "
        "uniformity need not show here.",
        sample=sample,
    )
