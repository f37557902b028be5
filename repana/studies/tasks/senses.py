"""Does a layer tell the senses of one word apart? A probe for supersenses (Levine et al. 2020)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.wordnet import SUPERSENSE
from repana.measures import jackknife
from repana.measures.probing import Probe
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import MORE_TEXT, Findings, Skip
from repana.studies.common.sentences import mark_ties
from repana.studies.common.words import subwords_note, word_states, word_table
from repana.studies.subject import Subject
from repana.studies.tasks.probes import FEWEST_WORDS, MOST_WORDS

_FEWEST_IN_A_GROUP = 50


def run(subject: Subject) -> Findings:
    words, found = _labelled(subject), Findings()
    column = subject.settings.split_by or ("document" if "document" in subject.store.sentences else None)
    folds = subject.folds_by(column)[words["sentence"].to_numpy()]
    if len(words) < FEWEST_WORDS or len(np.unique(folds)) < 3:
        raise Skip(
            f"It needs {FEWEST_WORDS} words with a supersense in three folds, and has {len(words):,}. {MORE_TEXT}"
        )
    other = _test_subject(subject, found)
    tests = words[:0] if other is None else _labelled(other)
    both, size = pd.concat([words, tests], ignore_index=True), len(words)
    truth, lemmas = pd.factorize(both[SUPERSENSE])[0], _lemmas(both)
    ambiguous = pd.Series(truth).groupby(lemmas).transform("nunique").to_numpy() > 1
    # The other corpus is a second fold to all of this one, so nothing is fitted on it but what is thrown away.
    is_test = np.arange(len(both)) >= size
    usual = np.concatenate([_commonest(truth[:size], lemmas[:size], folds), _commonest(truth, lemmas, is_test)[size:]])
    groups = np.concatenate([folds, other.sentence_groups[tests["sentence"]] if other else folds[:0]])
    parts = {
        "all": ~is_test,
        "ambiguous": ~is_test & ambiguous,
        "test": is_test,
        "test, ambiguous": is_test & ambiguous,
    }
    parts = {name: own for name, own in parts.items() if own.sum() >= _FEWEST_IN_A_GROUP and len(set(groups[own])) > 2}

    def of_layer(layer: Layer) -> Iterator[dict[str, Any]]:
        states = word_states(subject, layer, words)
        guesses = Probe(states, folds).predict(truth[:size])
        if other is not None:
            states = torch.cat([states, subject.scaled(layer, word_states(other, layer, tests))])  # in one space
            guesses = np.concatenate([guesses, Probe(states, is_test).predict(truth)[size:]])
        return _rows(subject, layer, parts, groups, guesses == truth, usual == truth)

    rows = subject.rows_of_each(subject.sites, "senses", of_layer)
    found.rows += [row for part in parts for row in mark_ties([row for row in rows if row["group"] == part])]
    tested = f", and {len(tests):,} of {subject.settings.test_on} to test on" if other else ""
    apart = f"; no {column} is in two folds" if column else ""
    found.charts.append(_chart(list(parts), f"{size:,} words, {subwords_note(subject)}{tested}{apart}."))
    return found


def _labelled(subject: Subject) -> pd.DataFrame:
    if not subject.has_tags(SUPERSENSE):
        raise Skip("These words have no supersenses. Use a corpus that has, such as semcor, with a new --out.")
    words = word_table(subject)
    return words.iloc[subject.draw(np.flatnonzero(words[SUPERSENSE].notna()), MOST_WORDS, "senses")]


def _test_subject(subject: Subject, found: Findings) -> Subject | None:
    if (name := subject.settings.test_on) is None:
        return None
    if subject.replay is None:
        found.omissions.append(f"The test on {name}, which needs the checkpoint and not only its states.")
        return None
    if SUPERSENSE not in (corpus := load_corpus(name)).tags:
        raise RepanaError(f"--test-on {name}: its words have no supersenses. Use a corpus that has, such as streusle.")
    store = subject.replay.capture_corpus(corpus)
    return Subject(subject.label, store, store.stack(), subject.sites, replace(subject.settings, standardize=False))


def _lemmas(words: pd.DataFrame) -> np.ndarray:
    """With the part of speech, as the usual baseline has it."""
    lemmas = words["lemma"].fillna(words["word"]) if "lemma" in words else words["word"]
    return pd.factorize(lemmas.str.lower() + " " + words[SUPERSENSE].str.partition(".")[0])[0]


def _commonest(truth: np.ndarray, lemmas: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each lemma's commonest supersense in the other folds, or the commonest of all for a lemma that they lack."""
    guesses = np.empty_like(truth)
    for own in (folds == fold for fold in np.unique(folds) if (folds != fold).any()):
        counts = np.zeros((lemmas.max() + 1, truth.max() + 1))
        np.add.at(counts, (lemmas[~own], truth[~own]), 1)
        guesses[own] = (counts + counts.sum(0) / (counts.sum() + 1)).argmax(1)[lemmas[own]]
    return guesses


def _rows(
    subject: Subject, layer: Any, parts: dict[str, np.ndarray], groups: np.ndarray, right: np.ndarray, usual: np.ndarray
) -> Iterator[dict[str, Any]]:
    for name, own in parts.items():
        replicates = jackknife.over_folds(np.mean, groups[own], right[own])
        yield subject.row(layer, "sense_accuracy", replicates, usual[own].mean(), own.sum(), name, (0, 1))


def _chart(groups: list[str], sample: str) -> Chart:
    titles = {
        "all": "All words",
        "ambiguous": "Ambiguous words",
        "test": "Other corpus",
        "test, ambiguous": "Other corpus, ambiguous",
    }
    return Chart(
        name="senses",
        kind="best_layer",
        title="Which layer tells a word's supersense",
        panels=tuple(Panel("sense_accuracy", titles[group], "Accuracy", group) for group in groups),
        caption="Accuracy of a linear discriminant on held-out text. A word is ambiguous if its lemma occurs with "
        "several supersenses of one part of speech. Chance is each lemma's commonest supersense, given its part of "
        "speech. Bands are 95% jackknife intervals over the folds.",
        reading="That baseline needs no context, but knows only this sample, and a layer can beat it by knowing the "
        "word alone. So a layer tells senses apart only if it also beats layer 0 on ambiguous words.",
        sample=sample,
    )
