"""The `retrieval` study: the layers in which a sentence's nearest neighbour is its translation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife
from repana.measures.displacement import cosine_distances, with_chance
from repana.measures.moments import Moments
from repana.measures.neighbours import nearest_cosine
from repana.measures.similarity import chance_cka, cka_of
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import sentences
from repana.studies.common.sentences import MIN_EXAMPLES, Pairs
from repana.studies.options import SEED_AND_SCALING
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import Cost, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject


def compute(subject: Subject) -> Findings:
    """Measure retrieval accuracy, cosine and CKA between sentences and their translations, in each layer."""
    pairs = Pairs.of(subject, "target")
    # A sentence that occurs twice would have two correct answers.
    distinct = pairs.texts.drop_duplicates("first").drop_duplicates("second").index.to_numpy()
    chosen = subject.draw(distinct, subject.budget.retrieval_pairs, "retrieval")
    if len(chosen) < MIN_EXAMPLES:
        raise Skip(f"It needs {MIN_EXAMPLES} different pairs, and there are {len(chosen)}. {more_data()}")
    groups = subject.sampler.example_groups[pairs.sentences[chosen]]
    pooling = sentences.choose_pooling(subject, subject.options.pool, "mean")

    def score_layer(layer: Layer) -> Iterator[Row]:
        source, target = (side[chosen] for side in pairs.read(layer, pooling))
        yield from _cosine_rows(subject, layer, "", source, target, groups)
        yield from _cosine_rows(subject, layer, "centred_", source - source.mean(0), target - target.mean(0), groups)
        yield from _cka_rows(subject, layer, source, target, groups)

    rows = [row | {"pooling": pooling} for row in subject.work.collect_rows(subject.sites, "retrieval", score_layer)]
    for measure in ("retrieval_accuracy", "centred_retrieval_accuracy"):
        overall = [row for row in rows if (row["measure"], row["group"]) == (measure, "all")]
        for row, marked in zip(overall, sentences.mark_ties(overall), strict=True):
            row.update(marked)
    sample = f"{len(chosen):,} pairs; {sentences.POOLING_NAMES[pooling].lower()}.{subject.states.scaling_note}"
    return Findings(rows, list(_charts(subject, sample)))


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, poolings=[sentences.choose_pooling(subject, subject.options.pool, "mean")])


def _cosine_rows(
    subject: Subject, layer: Layer, prefix: str, source: Tensor, target: Tensor, groups: np.ndarray
) -> Iterator[Row]:
    """Yield the retrieval accuracy in each direction, and the mean cosine of a sentence with its translation."""
    n = len(source)
    forward, backward = (nearest_cosine(a, b) == torch.arange(n) for a, b in ((source, target), (target, source)))
    hits = {"all": (forward.double() + backward) / 2, "source to target": forward, "target to source": backward}
    for group, is_hit in hits.items():
        replicates = jackknife.over_rows(np.mean, groups, is_hit.numpy())
        yield subject.row(layer, f"{prefix}retrieval_accuracy", replicates, 1 / n, n, group, (0, 1))
    cosines, shuffled = 1 - with_chance(cosine_distances, source, target).double().numpy()
    replicates = jackknife.over_rows(np.mean, groups, cosines)
    yield subject.row(layer, f"{prefix}translation_cosine", replicates, shuffled.mean(), n, bounds=(-1, 1))


def _cka_rows(subject: Subject, layer: Layer, x: Tensor, y: Tensor, groups: np.ndarray) -> Iterator[Row]:
    """Yield the linear CKA of the two languages' states, unless one side is constant."""
    if (x == x[0]).all() or (y == y[0]).all():
        return
    masks = [groups == group for group in np.unique(groups)]
    sums = (jackknife.over_sums([Moments.of(a[mask], b[mask]) for mask in masks]) for a, b in ((x, x), (y, y), (x, y)))
    replicates = [cka_of(*(part.covariance for part in parts)) for parts in zip(*sums, strict=True)]
    xx, yy = Moments.of(x).covariance, Moments.of(y).covariance
    chance = chance_cka(xx, yy, len(x))
    yield subject.row(layer, "translation_cka", replicates, chance, len(x), bounds=(0, 1))


def _charts(subject: Subject, sample: str) -> Iterator[Chart]:
    """Yield the charts of retrieval accuracy and of similarity."""
    yield Chart(
        name="retrieval",
        kind="best_layer",
        title="Whether a sentence finds its translation",
        panels=(
            Panel("centred_retrieval_accuracy", "Centred for each language", "Retrieval accuracy"),
            Panel("retrieval_accuracy", "Raw states", "Retrieval accuracy"),
        ),
        caption="How often the nearest sentence of the other language, by cosine, is the translation, averaged over "
        "both directions. Centring subtracts each language's mean state. Chance is a random guess. "
        f"{bands(subject.modality)}",
        reading="A gain from centring shows that part of the states only identifies the language. Accuracy falls as "
        "the number of pairs grows. Names and numbers that both sides share raise it even in layer 0.",
        sample=sample,
    )
    yield Chart(
        name="retrieval_similarity",
        kind="curves",
        title="How similar the two languages' states are",
        panels=(
            Panel("translation_cosine", "Cosine, raw", "Similarity"),
            Panel("centred_translation_cosine", "Cosine, centred", "Similarity"),
            Panel("translation_cka", "Linear CKA", "Similarity"),
        ),
        caption="The mean cosine of a sentence with its translation, and the linear CKA of the two languages' sentence "
        f"states. Chance pairs each sentence with the translation of another. {bands(subject.modality)}",
        reading="Compare each value with its chance level: raw states often lie in a narrow cone, where any two are "
        "close. CKA is also high if the languages have the same structure in different directions.",
        sample=sample,
    )


ABOUT = About(
    Question.TASKS,
    {
        ".*retrieval_accuracy": "We tested whether a sentence's nearest neighbour is its translation, with and "
        "without centring each language.",
        "translation_cka": "We compared the two languages' states by linear CKA [@kornblith2019].",
    },
    (Headline(".*retrieval_accuracy", "best", "finding translations", "retrieval of translations", 12),),
)
STUDY = Study(
    name="retrieval",
    compute=compute,
    reads=reads,
    version=3,
    order=180,
    every_site=True,
    needs={Need.TRANSLATIONS, Need.LANGUAGE, Need.LIVE_MODEL},
    options=(*SEED_AND_SCALING, "pool"),
    cost=Cost.LOW,
    about=ABOUT,
)
