"""The `senses` study: whether a layer separates the senses of a word, by a supersense probe (Levine et al. 2020)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError, option
from repana.corpus.load import load_corpus
from repana.corpus.wordnet import SUPERSENSE
from repana.measures import jackknife
from repana.measures.probing import Probe
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.models import sinks_column
from repana.studies.common.sentences import folds_note, mark_ties
from repana.studies.common.words import MIN_PROBE_WORDS, describe_words, labelled_words, subword_rows, word_states
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import more_data
from repana.studies.requirements import TOKEN_LAYERS, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject

_MIN_SUBSET_WORDS = 50
_SUBSET_TITLES = {
    "all": "All words",
    "ambiguous": "Ambiguous words",
    "test": "Other corpus",
    "test, ambiguous": "Other corpus, ambiguous",
}


def compute(subject: Subject) -> Findings:
    """Cross-validate a supersense probe in each layer, and test it on a second corpus if `test_on` names one."""
    words, findings = _words_with_senses(subject), Findings()
    split_by = subject.options.split_by or ("document" if "document" in subject.store.sentences else None)
    folds = subject.sampler.folds(split_by)[words["sentence"].to_numpy()]
    if len(words) < MIN_PROBE_WORDS or len(np.unique(folds)) < 3:
        raise Skip(
            f"It needs {MIN_PROBE_WORDS} words with a supersense in three folds, and has {len(words):,}. {more_data()}"
        )
    test = _test_subject(subject, findings)
    test_words = words[:0] if test is None else _words_with_senses(test)
    all_words, size = pd.concat([words, test_words], ignore_index=True), len(words)
    truth, lemmas = pd.factorize(all_words[SUPERSENSE])[0], _lemma_codes(all_words)
    # The test corpus acts as a second fold beside the whole main corpus. Only the predictions for it are used.
    is_test = np.arange(len(all_words)) >= size
    baseline = np.concatenate(
        [_most_frequent_sense(truth[:size], lemmas[:size], folds), _most_frequent_sense(truth, lemmas, is_test)[size:]]
    )
    groups = np.concatenate([folds, test.sampler.example_groups[test_words["sentence"]] if test else folds[:0]])
    subsets = _subsets(truth, lemmas, is_test, groups)

    def score_layer(layer: Layer) -> Iterator[Row]:
        states = word_states(subject, layer, words)
        predicted = Probe(states, folds).predict(truth[:size])
        if test is not None:  # both corpora get the main corpus's scaling
            states = torch.cat([states, subject.states.scale(layer, word_states(test, layer, test_words))])
            predicted = np.concatenate([predicted, Probe(states, is_test).predict(truth)[size:]])
        for name, mask in subsets.items():
            replicates = jackknife.over_test_folds(np.mean, groups[mask], (predicted == truth)[mask])
            chance = (baseline == truth)[mask].mean()
            yield subject.row(
                layer, "sense_accuracy", replicates, chance, mask.sum(), name, (0, 1), **sinks_column(subject)
            )

    rows = subject.work.collect_rows(subject.sites, "senses", score_layer)
    findings.rows += [row for name in subsets for row in mark_ties([row for row in rows if row["group"] == name])]
    tested = f", and {len(test_words):,} of {subject.options.test_on} to test on" if test else ""
    findings.charts.append(_chart(list(subsets), f"{describe_words(subject, size)}{tested}{folds_note(split_by)}."))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, subword_rows(_words_with_senses(subject)))


def _words_with_senses(subject: Subject) -> pd.DataFrame:
    """Draw words that have a supersense."""
    if not subject.columns.has_tags(SUPERSENSE):
        raise Skip("These words have no supersenses. Use a corpus that has them, such as semcor.")
    return labelled_words(subject, SUPERSENSE, "senses")


def _test_subject(subject: Subject, findings: Findings) -> Subject | None:
    """Run the model on the `test_on` corpus, and return its unscaled states as a subject.

    Return None if `test_on` is not set, or if there is no model to run, which is added to `findings.omissions`.
    """
    if (name := subject.options.test_on) is None:
        return None
    if subject.replay is None:
        findings.omissions.append(f"the test on {name}, which needs the checkpoint and not only its states.")
        return None
    if SUPERSENSE not in (corpus := load_corpus(name)).tags:
        raise RepanaError(
            f"{option('test_on', name)}: its words have no supersenses.",
            hint="Use a corpus that has them, such as streusle.",
        )
    store, options = subject.replay.capture_corpus(corpus), subject.options.updated(standardize=False)
    test = Subject(subject.label, store, store.stack(), list(subject.sinks.layers), options, budget=subject.budget)
    return test.for_site(subject.stack.site)


def _subsets(truth: np.ndarray, lemmas: np.ndarray, is_test: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """Return a mask for each subset of the words that is large enough to be scored."""
    is_ambiguous = pd.Series(truth).groupby(lemmas).transform("nunique").to_numpy() > 1
    masks = {
        "all": ~is_test,
        "ambiguous": ~is_test & is_ambiguous,
        "test": is_test,
        "test, ambiguous": is_test & is_ambiguous,
    }
    return {
        name: mask for name, mask in masks.items() if mask.sum() >= _MIN_SUBSET_WORDS and len(set(groups[mask])) > 2
    }


def _lemma_codes(words: pd.DataFrame) -> np.ndarray:
    """Return an integer for each word's lemma and part of speech."""
    lemmas = words["lemma"].fillna(words["word"]) if "lemma" in words else words["word"]
    return pd.factorize(lemmas.str.lower() + " " + words[SUPERSENSE].str.partition(".")[0])[0]


def _most_frequent_sense(truth: np.ndarray, lemmas: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Predict each lemma's most frequent sense in the other folds. An unseen lemma gets the overall most frequent."""
    predicted = np.empty_like(truth)
    for held_out in (folds == fold for fold in np.unique(folds) if (folds != fold).any()):
        counts = np.zeros((lemmas.max() + 1, truth.max() + 1))
        np.add.at(counts, (lemmas[~held_out], truth[~held_out]), 1)
        predicted[held_out] = (counts + counts.sum(0) / (counts.sum() + 1)).argmax(1)[lemmas[held_out]]
    return predicted


def _chart(subsets: list[str], sample: str) -> Chart:
    """Return the chart with a panel for each subset of the words."""
    return Chart(
        name="senses",
        kind="best_layer",
        title="Which layer predicts a word's supersense",
        panels=tuple(Panel("sense_accuracy", _SUBSET_TITLES[name], "Accuracy", name) for name in subsets),
        caption="Accuracy of a linear discriminant on held-out text. A word is ambiguous if its lemma occurs with "
        "several supersenses of one part of speech. Chance is each lemma's most frequent supersense, given its part of "
        "speech. Bands are corrected 95% intervals over the folds.",
        reading="The baseline uses no context, but it knows only this sample, so a layer can beat it from the word "
        "alone. A layer separates senses only if it also beats layer 0 on ambiguous words.",
        sample=sample,
    )


ABOUT = About(
    Question.TASKS,
    {
        ".*": "We predicted each word's WordNet supersense [@miller1995; @levine2020sensebert] from its state.",
    },
    (Headline("sense_accuracy", "best", "word senses", "accuracy for supersenses", 14),),
)
STUDY = Study(
    name="senses",
    compute=compute,
    reads=reads,
    version=2,
    order=150,
    every_site=True,
    needs={*TOKEN_LAYERS, Need.SUPERSENSES, Need.LANGUAGE},
    uses_model=True,
    options=(*TOKEN_OPTIONS, "subwords", "split_by", "test_on"),
    about=ABOUT,
)
