"""Two-dimensional scatter plots of states, as rows of a result table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from repana.measures.arrays import safe_scale
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import Findings, Skip
from repana.studies.common.groups import group_names
from repana.studies.common.listings import token_passage
from repana.studies.common.state_samples import distinct_examples, summary_pooling
from repana.studies.phrases import more_data
from repana.studies.rows import Row
from repana.studies.subject import Subject

MIN_POINTS = 30
_MAX_TEXT = 200
CLASS_COLUMN = "by_class"
TRUSTWORTHINESS = (
    "The axes have no unit. The table's value is each panel's trustworthiness, which is 1 if points that are close in "
    "the plot also have close states."
)


def scatter_rows(subject: Subject, layer: Layer, method: str, states: Tensor, points: pd.DataFrame) -> list[Row]:
    """Embed states in two dimensions, and return one row per point with its coordinates and the columns of `points`.

    The `value` of every row is the trustworthiness of the whole embedding.
    """
    from sklearn.manifold import trustworthiness

    from repana.measures.embedding import embed

    states = states * safe_scale(states)
    embedded = embed(states.numpy(), method, subject.options.seed)
    shuffled = subject.rng("pairing").permutation(embedded)
    score, chance = (round(trustworthiness(states.numpy(), xy, n_neighbors=10), 3) for xy in (embedded, shuffled))
    row = subject.row(layer, method, [score], chance, len(embedded))
    centred = embedded - embedded.mean(0)
    x, y = (centred / max(np.abs(centred).max(), 1e-30)).astype(float).round(3).T
    return [row | point for point in points.assign(x=x, y=y).to_dict("records")]


def plot_examples(subject: Subject, layers: Sequence[Layer], name: str) -> Findings:
    """Plot each example's summary state with t-SNE, coloured by its class, in a chart with the given name."""
    examples = distinct_examples(subject)[: subject.budget.class_points]
    noun = subject.modality.example
    if len(examples) < MIN_POINTS:
        raise Skip(f"A scatter plot needs {noun.count(MIN_POINTS)}, and there are {len(examples)}. {more_data()}")
    if column := subject.columns.class_column(subject.options.label):
        title, values = column, subject.columns.of_examples(column)
    else:
        title, values = subject.modality.fallback_label(subject.columns.texts)
    pooling = summary_pooling(subject, subject.options.pool)
    points = pd.DataFrame({CLASS_COLUMN: group_names(values, title).iloc[examples].to_numpy(), "masked": False})

    def plot_layer(layer: Layer) -> list[Row]:
        rows = scatter_rows(subject, layer, "tsne", subject.states.pooled(layer, pooling)[examples], points)
        return [row | {"pooling": pooling} for row in rows]

    sample = f"{noun.count(len(examples))}.{subject.states.scaling_note}"
    chart = class_chart(name, "summary states", title, "all", sample)
    texts = [
        text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…" for text in subject.columns.texts.iloc[examples]
    ]
    rows = subject.work.collect_rows(layers, name, plot_layer)
    return Findings(rows, [chart], examples={"point_texts": {"all": texts}})


def word_texts(subject: Subject, words: pd.DataFrame) -> list[str]:
    """Return each word's passage, in which its first token is in brackets. The report shows it on hovering."""
    return ["{}[{}]{}".format(*token_passage(subject, row)) for row in words["row"]]


def class_chart(name: str, plotted: str, colour_title: str, group: str, sample: str) -> Chart:
    """Return the chart for a t-SNE plot that is coloured by class."""
    return Chart(
        name=name,
        kind="points",
        title=f"t-SNE of {plotted}, coloured by {colour_title}",
        panels=(Panel("tsne", "t-SNE", colour_title, group, colour=CLASS_COLUMN),),
        caption=f"t-SNE of the same inputs, fitted separately for each panel. {TRUSTWORTHINESS}",
        reading="Only the closeness of points is meaningful. t-SNE ignores an offset that all states share, so a gain "
        "in uniformity may not show here.",
        sample=sample,
    )
