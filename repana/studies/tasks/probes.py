"""Which layer should I use? A linear probe for a word label, with a control task (Hewitt and Liang 2019)."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from repana.corpus.wordnet import SUPERSENSE
from repana.extraction.batching import spanned
from repana.extraction.token_tables import TOKEN_COLUMNS
from repana.measures import jackknife
from repana.measures.probing import Probe, majority
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import Reading
from repana.studies.base import MORE_TEXT, Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.words import subwords_note, word_states, word_table
from repana.studies.subject import Subject
from repana.studies.tasks import sentence_probes

MOST_WORDS = 30_000
FEWEST_WORDS = 500
_USUAL_LABELS = ("upos", "ccg", SUPERSENSE)


def run(subject: Subject) -> Findings:
    labels = _labels(subject)
    if not labels and subject.domain != "text":
        if subject.class_column is None:
            fix = "Put each class in a folder" if subject.domain == "images" else "Name a column with --label"
            raise Skip(f"The corpus has no labels. {fix}.")
        labels = [subject.class_column]
    if not labels:
        raise Skip(f"The words have no upos or ccg tags, and no --label was given. {subject.how_to_tag('ud-ewt')}")
    found = Findings()
    columns = sentences.columns_of(subject.store.sentences)
    # The scores of pairs are the relatedness study's, unless they are classes too.
    scores = [name for name in sentences.score_columns(columns, subject.settings) if _is_graded(subject, name)]
    for number, label in enumerate(labels, start=1):
        try:
            if label in scores:
                raise Skip("It scores pairs: see the relatedness study.")
            if label in columns and not subject.is_word_label(label):
                sentence_probes.probe(subject, label, found)
            else:
                _probe(subject, label, label if label.isascii() and label.isidentifier() else str(number), found)
        except Skip as reason:
            found.omissions.append(f"{label}. {reason}")
    if not found.rows:
        raise Skip(" ".join(found.omissions))
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    for label in _labels(subject):
        if subject.has_tags(_column(label)):
            words = _sample(subject, _column(label))
            yield Reading(subject.sites, spanned(words["row"].to_numpy(), words["subwords"].to_numpy()))
        else:
            yield Reading(subject.sites, poolings=sentences.poolings(subject))


def _labels(subject: Subject) -> Sequence[str]:
    return subject.settings.label or [name for name in _USUAL_LABELS if subject.has_tags(name)]


def _column(label: str) -> str:
    return f"{label}_" if label in TOKEN_COLUMNS else label


def _sample(subject: Subject, column: str) -> pd.DataFrame:
    words = word_table(subject)
    return words.iloc[subject.draw(np.flatnonzero(words[column].notna()), MOST_WORDS, "probes")]


def _is_graded(subject: Subject, column: str) -> bool:
    return bool((subject.sentence_column(column).dropna() % 1).any())


def _probe(subject: Subject, label: str, name: str, found: Findings) -> None:
    if subject.stack.poolings:
        raise Skip("The store holds pooled states only. Capture without --pool.")
    if not subject.has_tags(column := _column(label)):
        raise Skip("These words have no such label. Check --label.")
    words = _sample(subject, column)
    truth, classes = pd.factorize(words[column])
    folds = subject.folds[words["sentence"].to_numpy()]
    if len(words) < FEWEST_WORDS or len(classes) < 2 or len(np.unique(folds)) < 3:
        raise Skip(
            f"A probe needs {FEWEST_WORDS} words of two classes or more in three folds, "
            f"and there are {len(words):,} of {len(classes)} in {len(np.unique(folds))}. {MORE_TEXT}"
        )
    # A control gives each word type one label, drawn as often as the real ones occur. A few common types decide how
    # hard it is, so each fold is scored on a control of its own, and the interval covers that luck.
    types, distinct = pd.factorize(words["word"])
    turns = np.unique(folds, return_inverse=True)[1]
    controls = subject.rng("control task").choice(truth, (turns.max() + 1, len(distinct)))[:, types]

    def accuracy(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return jackknife.over_folds(np.mean, folds, predicted == labels)

    def on_controls(predict: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
        predicted, own = np.stack(list(map(predict, controls, count()))), (turns, np.arange(len(turns)))
        return accuracy(predicted[own], controls[own])

    def of_layer(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        probe = Probe(word_states(subject, layer, words), folds)
        return accuracy(probe.predict(truth), truth), on_controls(probe.predict)

    scores = dict(zip(subject.sites, subject.each(subject.sites, f"probes for {label}", of_layer), strict=True))
    baselines = [accuracy(majority(truth, folds), truth)[0], on_controls(lambda labels, _: majority(labels, folds))[0]]
    found.rows += _rows(subject, scores, baselines, len(words), label)
    sample = f"{len(words):,} words, {subwords_note(subject)}, in {len(classes):,} classes{subject.origin_note(label)}"
    found.charts.append(_chart(name, label, len(np.unique(folds)), f"{sample}{subject.folds_note}."))


def _rows(
    subject: Subject, scores: dict[Layer, tuple[np.ndarray, np.ndarray]], baselines: list[float], n: int, label: str
) -> Iterator[dict[str, Any]]:
    about: dict[str, Any] = {"n": n, "group": label, "labels": subject.origin(label)}
    rows = [subject.row(layer, "accuracy", scores[layer][0], baselines[0], bounds=(0, 1), **about) for layer in scores]
    for row, (layer, (real, control)) in zip(sentences.mark_ties(rows), scores.items(), strict=True):
        yield row
        yield subject.row(layer, "control_accuracy", control, baselines[1], bounds=(0, 1), **about)
        yield subject.row(layer, "selectivity", real - control, baselines[0] - baselines[1], bounds=(-1, 1), **about)


def _chart(name: str, label: str, folds: int, sample: str) -> Chart:
    return Chart(
        name=f"probes_{name}",
        kind="best_layer",
        title=f"Which layer is best for {label}",
        panels=(
            Panel("accuracy", f"Probe for {label}", "Accuracy", label),
            Panel("control_accuracy", "Control task", "Accuracy", label),
            Panel("selectivity", "Probe less control", "Selectivity", label),
        ),
        caption=f"Accuracy of a linear discriminant on held-out sentences, in {folds} folds. The control gives each "
        "word type a random label, anew for each fold. Chance is the majority class. Bands are 95% jackknife "
        "intervals over the folds.",
        reading="Use the most accurate layer, or any that ties with it. The control can be solved only by recognising "
        "the word, so where it is high, so may the probe be for that reason alone; the difference is what remains.",
        sample=sample,
    )
