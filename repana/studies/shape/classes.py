"""The `classes` study: scatter plots of the output states, coloured by class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from repana.results.about import About, Question
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
from repana.studies.common.scatter import CLASS_COLUMN, MIN_POINTS, class_chart, plot_examples, scatter_rows, word_texts
from repana.studies.common.state_samples import summary_pooling
from repana.studies.common.words import describe_words, subword_rows, word_states, word_table
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.subject import Subject


def compute(subject: Subject) -> Findings:
    """Plot the examples' summary states. If only the words have classes, plot the words too."""
    findings = plot_examples(subject, subject.sites[-1:], "classes")
    has_class = subject.columns.class_column(subject.options.label) is not None
    if not has_class and subject.columns.has_tags("upos") and not subject.stack.poolings:
        _add_word_plot(subject, subject.sites[-1], findings)
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites[-1:], poolings=[summary_pooling(subject, subject.options.pool)])
    if subject.columns.has_tags("upos"):
        yield StateRequest(subject.sites[-1:], subword_rows(_tagged_words(subject)))


def _tagged_words(subject: Subject) -> pd.DataFrame:
    """Draw the words to plot."""
    words = word_table(subject).dropna(subset="upos")
    return words.iloc[subject.draw(np.arange(len(words)), subject.budget.class_points, "classes")]


def _add_word_plot(subject: Subject, layer: Layer, findings: Findings) -> None:
    """Add a plot of word states, coloured by part of speech, if there are enough tagged words."""
    words = _tagged_words(subject)
    if len(words) < MIN_POINTS:
        return
    points = pd.DataFrame({CLASS_COLUMN: words["upos"].to_numpy(), "masked": False})
    rows = scatter_rows(subject, layer, "tsne", word_states(subject, layer, words), points)
    findings.rows += [row | {"group": "words"} for row in rows]
    assert findings.examples is not None
    findings.examples["point_texts"]["words"] = word_texts(subject, words)
    sample = describe_words(subject, len(words)) + subject.columns.label_source_note("upos")
    chart = class_chart("classes_words", "words", "part of speech", "words", f"{sample}.{subject.states.scaling_note}")
    findings.charts.append(chart)


ABOUT = About(
    Question.SHAPE,
    {
        ".*": "We projected the output states to two dimensions with t-SNE [@vandermaaten2008].",
    },
    (),
)
STUDY = Study(
    name="classes",
    compute=compute,
    reads=reads,
    version=4,
    order=70,
    every_site=True,
    needs=(),
    options=(*TOKEN_OPTIONS, "pool", "label", "subwords"),
    default=False,
    suites=("norms_pictures",),
    about=ABOUT,
)
