"""In which layers does a sentence lie next to its translation?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife
from repana.measures.displacement import cosine_distances
from repana.measures.moments import Moments
from repana.measures.neighbours import nearest_cosine
from repana.measures.similarity import cka_of
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.sentences import FEWEST_SENTENCES, Pairs
from repana.studies.subject import Subject

MOST_PAIRS = 5000


def run(subject: Subject) -> Findings:
    pairs, found = Pairs.of(subject, "target"), Findings()
    # A sentence that occurs twice has two right answers.
    distinct = pairs.texts.drop_duplicates("first").drop_duplicates("second").index.to_numpy()
    places = subject.draw(distinct, MOST_PAIRS, "retrieval")
    if len(places) < FEWEST_SENTENCES:
        raise Skip(f"It needs {FEWEST_SENTENCES} different pairs, and there are {len(places)}. {MORE_TEXT}")
    groups, how = subject.sentence_groups[pairs.sentences[places]], sentences.poolings(subject)[0]

    def of_layer(layer: Layer) -> Iterator[dict[str, Any]]:
        source, target = (side[places] for side in pairs.read(layer, how))
        yield from _rows(subject, layer, "", source, target, groups)
        yield from _rows(subject, layer, "centred_", source - source.mean(0), target - target.mean(0), groups)
        yield from _cka(subject, layer, source, target, groups)

    found.rows = subject.rows_of_each(subject.sites, "retrieval", of_layer)
    for measure in ("retrieval_accuracy", "centred_retrieval_accuracy"):
        own = [row for row in found.rows if (row["measure"], row["group"]) == (measure, "all")]
        for row, marked in zip(own, sentences.mark_ties(own), strict=True):
            row.update(marked)
    sample = f"{len(places):,} pairs; {sentences.POOLING_NAMES[how].lower()}.{subject.scaling_note}"
    found.charts += _charts(sample)
    return found


def _rows(
    subject: Subject, layer: Layer, prefix: str, source: Tensor, target: Tensor, groups: np.ndarray
) -> Iterator[dict[str, Any]]:
    n = len(source)
    forth, back = (nearest_cosine(a, b) == torch.arange(n) for a, b in ((source, target), (target, source)))
    hits = {"all": (forth.double() + back) / 2, "source to target": forth, "target to source": back}
    for group, found in hits.items():
        replicates = jackknife.over_rows(np.mean, groups, found.numpy())
        yield subject.row(layer, f"{prefix}retrieval_accuracy", replicates, 1 / n, n, group, (0, 1))
    cosines, shuffled = (1 - cosine_distances(source, target.roll(shift, 0)).double().numpy() for shift in (0, 1))
    replicates = jackknife.over_rows(np.mean, groups, cosines)
    yield subject.row(layer, f"{prefix}translation_cosine", replicates, shuffled.mean(), n, bounds=(-1, 1))


def _cka(subject: Subject, layer: Layer, x: Tensor, y: Tensor, groups: np.ndarray) -> Iterator[dict[str, Any]]:
    if (x == x[0]).all() or (y == y[0]).all():
        return
    masks = [groups == group for group in np.unique(groups)]
    sums = (jackknife.over_sums([Moments.of(a[mask], b[mask]) for mask in masks]) for a, b in ((x, x), (y, y), (x, y)))
    replicates = [cka_of(*(part.covariance for part in parts)) for parts in zip(*sums, strict=True)]
    chance = cka_of(*(Moments.of(a, b).covariance for a, b in ((x, x), (y, y), (x, y.roll(1, 0)))))
    yield subject.row(layer, "translation_cka", replicates, chance, len(x), bounds=(0, 1))


def _charts(sample: str) -> Iterator[Chart]:
    yield Chart(
        name="retrieval",
        kind="best_layer",
        title="Whether a sentence finds its translation",
        panels=(
            Panel("centred_retrieval_accuracy", "Centred for each language", "Retrieval accuracy"),
            Panel("retrieval_accuracy", "Raw states", "Retrieval accuracy"),
        ),
        caption="How often the nearest sentence of the other language, by cosine, is the translation: the mean of both "
        f"directions. Centring takes each language's mean state off. Chance is a guess. {BANDS}",
        reading="What centring gains is a part of the states that only tells the language. Accuracy falls as the "
        "number of pairs grows, and names and numbers that both sides share raise it from layer 0 on.",
        sample=sample,
    )
    yield Chart(
        name="retrieval_similarity",
        kind="curves",
        title="How alike the two languages' states are",
        panels=(
            Panel("translation_cosine", "Cosine, raw", "Similarity"),
            Panel("centred_translation_cosine", "Cosine, centred", "Similarity"),
            Panel("translation_cka", "Linear CKA", "Similarity"),
        ),
        caption="The mean cosine of a sentence with its translation, and the linear CKA of the two languages' sentence "
        f"states. Chance pairs each sentence with another's translation. {BANDS}",
        reading="Read each against its chance level: raw states often lie in a narrow cone, where any two are close. "
        "CKA is also high if the languages have the same layout in different directions.",
        sample=sample,
    )
