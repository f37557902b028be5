"""The `probes` study: the best layer for a label, by a linear probe with a control task (Hewitt and Liang 2019)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.corpus.profiles import likely_label
from repana.corpus.wordnet import SUPERSENSE
from repana.measures import jackknife
from repana.measures.probing import Probe, accuracy, balanced_accuracy, is_dominated, is_unbalanced, largest_share
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.layout import SOURCE_ROW
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import sentences
from repana.studies.common.candidates import CANDIDATE_OPTIONS
from repana.studies.common.models import sinks_column
from repana.studies.common.words import MIN_PROBE_WORDS, describe_words, labelled_words, subword_rows, word_states
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import more_data, pooled_only
from repana.studies.requirements import Cost, Pooling, Preview
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.subject.columns import stored_label, tagging_hint
from repana.studies.tasks.description_length import code_word_labels
from repana.studies.tasks.sentence_probes import BALANCED_NOTE, probe_examples

_DEFAULT_LABELS = ("upos", "ccg", SUPERSENSE)


def check(preview: Preview) -> None:
    """Skip the study if a text corpus is known to have nothing to probe for."""
    has_no_tags = preview.word_columns is not None and not set(preview.word_columns) - {"role"}
    if preview.modality.has_words and has_no_tags and not preview.options.label:
        raise _no_word_labels(tagging_hint("ud-ewt"), preview.example_columns or ())


def compute(subject: Subject) -> Findings:
    """Probe every layer for each label, at the level of words or of whole examples."""
    labels, findings, reasons = _labels(subject), Findings(), dict[str, Skip]()
    columns = sentences.columns_of(subject.store.sentences)
    # Graded scores of pairs belong to the relatedness study. Integer scores are probed as classes too.
    scores = [name for name in sentences.score_columns(columns, subject.options) if _has_fractions(subject, name)]
    for number, label in enumerate(labels, start=1):
        try:
            if label in scores:
                raise Skip("This column scores pairs of sentences, so the relatedness study measures it.")
            if label in columns and not subject.columns.is_word_label(label):
                probe_examples(subject, label, findings)
            else:
                chart_name = label if label.isascii() and label.isidentifier() else str(number)
                _probe_words(subject, label, f"probes_{chart_name}", findings)
        except Skip as reason:
            reasons[label] = reason
    if not findings.rows:
        raise Skip(" ".join(f"No probe for {label}. {reason}" for label, reason in reasons.items()))
    findings.omissions += [f"the probe for {label}. {reason}" for label, reason in reasons.items()]
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    for label in _labels(subject):
        if subject.columns.has_tags(column := stored_label(label)):
            yield StateRequest(subject.sites, subword_rows(labelled_words(subject, column, "probes")))
        else:
            yield StateRequest(subject.sites, poolings=sentences.poolings(subject))


def _labels(subject: Subject) -> Sequence[str]:
    """Return the labels to probe for: the user's, or the corpus's word tags, or the class of each non-text example."""
    defaults = dict.fromkeys(filter(None, [*_DEFAULT_LABELS, subject.columns.default_label]))
    if labels := subject.options.label or [name for name in defaults if subject.columns.has_tags(stored_label(name))]:
        return labels
    if subject.modality.has_words:
        raise _no_word_labels(subject.columns.tagging_hint("ud-ewt"), subject.store.sentences.columns)
    if (column := subject.columns.class_column(())) is None:
        raise Skip(f"The corpus has no labels. {subject.modality.missing_label_hint()}")
    return [column]


def _no_word_labels(hint: str, columns: Iterable[str]) -> Skip:
    """Return the reason for skipping a corpus without tags, given the columns of its sentences."""
    names = [name for name in columns if name not in ("text", "target", "document", SOURCE_ROW)]
    if example := likely_label(names):
        hint = f"Name one of the corpus's columns ({', '.join(names[:8])}), as in {option('label', example)}."
    return Skip(f"The words have no upos or ccg tags, and no {option('label')} was given. {hint}")


def _has_fractions(subject: Subject, column: str) -> bool:
    """Return whether a numeric column of the sentence table has values that are not integers."""
    return bool((subject.columns.of_examples(column).dropna() % 1).any())


def _probe_words(subject: Subject, label: str, chart_name: str, findings: Findings) -> None:
    """Add the rows and the chart for a word-level label and its control task."""
    if subject.stack.poolings:
        raise Skip(pooled_only())
    if not subject.columns.has_tags(column := stored_label(label)):
        raise Skip(f"These words have no such label. Check {option('label')}.")
    words = labelled_words(subject, column, "probes")
    truth, classes = pd.factorize(words[column])
    folds = subject.sampler.folds(subject.options.split_by)[words["sentence"].to_numpy()]
    distinct_folds, fold_index = np.unique(folds, return_inverse=True)
    if len(words) < MIN_PROBE_WORDS or len(classes) < 2 or len(distinct_folds) < 3:
        raise Skip(
            f"A probe needs {subject.modality.unit.count(MIN_PROBE_WORDS)}, two classes and three folds, and there are "
            f"{len(words):,}, {len(classes)} and {len(distinct_folds)}. {more_data()}"
        )
    # A control task gives each word type one random label, drawn with the frequencies of the real labels. A few
    # frequent types decide how hard it is, so each fold gets its own control and the interval covers that variation.
    types, distinct_types = pd.factorize(words["word"])
    controls = subject.rng("control task").choice(truth, (len(distinct_folds), len(distinct_types)))[:, types]

    held_out = fold_index, np.arange(len(words))
    unbalanced = is_unbalanced(truth)
    chances = {"accuracy": largest_share(truth)} | ({"balanced_accuracy": 1 / len(classes)} if unbalanced else {})
    chances["control_accuracy"] = float(np.mean([largest_share(control) for control in controls]))
    chances["selectivity"] = chances["accuracy"] - chances["control_accuracy"]
    shared: dict[str, Any] = {"n": len(words), "group": label, "labels": subject.columns.label_source(label)}
    shared |= sinks_column(subject)

    def score_layer(layer: Layer) -> Iterator[Row]:
        probe = Probe(word_states(subject, layer, words), folds)
        predicted = probe.predict(truth)
        predicted_controls = np.stack([probe.predict(control, fold) for fold, control in enumerate(controls)])
        scores = {
            "accuracy": jackknife.over_test_folds(accuracy, folds, predicted, truth),
            "balanced_accuracy": jackknife.over_test_folds(balanced_accuracy, folds, predicted, truth),
            "control_accuracy": jackknife.over_test_folds(
                accuracy, folds, predicted_controls[held_out], controls[held_out]
            ),
        }
        scores["selectivity"] = scores["accuracy"] - scores["control_accuracy"]
        for measure, chance in chances.items():
            bounds = (-1, 1) if measure == "selectivity" else (0, 1)
            yield subject.row(layer, measure, scores[measure], chance, bounds=bounds, **shared)

    rows = subject.work.collect_rows(subject.sites, f"probes for {label}", score_layer)
    findings.rows += sentences.mark_ties(rows, "accuracy", "balanced_accuracy")
    sample = (
        f"{describe_words(subject, len(words))}, in {len(classes):,} classes{subject.columns.label_source_note(label)}"
        f"{sentences.folds_note(subject.options.split_by)}."
    )
    findings.charts.append(_chart(subject, chart_name, label, len(distinct_folds), sample, truth))
    if subject.options.description_length:
        code_word_labels(subject, label, words, truth, findings)


def _chart(subject: Subject, name: str, label: str, num_folds: int, sample: str, truth: np.ndarray) -> Chart:
    """Return the chart of a word-level probe. `truth` has each word's class. The first panel gives the sentence."""
    unit, unbalanced = subject.modality.unit, is_unbalanced(truth)
    plain = [
        Panel("accuracy", f"Probe for {label}", "Accuracy", label),
        Panel("control_accuracy", "Control task", "Accuracy", label),
        Panel("selectivity", "Probe minus control", "Selectivity", label),
    ]
    balanced = [Panel("balanced_accuracy", f"Balanced probe for {label}", "Balanced accuracy", label)]
    panels = balanced + plain if is_dominated(truth) else plain + balanced if unbalanced else plain
    return Chart(
        name=name,
        kind="best_layer",
        title=f"Which layer is best for {label}",
        panels=tuple(panels),
        caption=f"Accuracy of a linear discriminant on held-out {subject.modality.example.plural}, in {num_folds} "
        f"folds. The control task gives each {unit} type a random label, drawn again for each fold. Chance is the "
        f"share of the largest class.{BALANCED_NOTE if unbalanced else ''} "
        "Bands are corrected 95% intervals over the folds.",
        reading="Use the most accurate layer, or any that ties with it. The control task can be solved only by "
        f"recognising the {unit}. Where control accuracy is high, the probe may be accurate for that reason alone; "
        "selectivity is the accuracy that remains.",
        sample=sample,
    )


ABOUT = About(
    Question.TASKS,
    {
        "(balanced_)?accuracy": "We probed each layer with a cross-validated linear discriminant, and corrected "
        "the intervals for overlapping training sets [@nadeau2003].",
        "spearman": "We predicted quantities from each layer with a cross-validated ridge regression, and "
        "corrected the intervals for overlapping training sets [@nadeau2003].",
        "(?!.*(accuracy|spearman|selectivity|compression|description_length)).*": "For lists of labels, we fitted "
        "a cross-validated linear probe for each label [@nadeau2003].",
        "selectivity": "Selectivity is the accuracy minus that on a control task [@hewitt2019control].",
        ".*whitened_.*": "Whitened embeddings [@su2021] were among the candidates.",
        "compression": "Description length is by the online code [@voita2020].",
    },
    (Headline("(?!compression).*", "best", "{label}", "probe for {label}", 10),),
)
STUDY = Study(
    name="probes",
    compute=compute,
    version=4,
    order=140,
    every_site=True,
    needs=(),
    uses_model=True,
    pooling=Pooling.FOR_EXAMPLE_LABELS,
    options=(*TOKEN_OPTIONS, "label", "subwords", "split_by", "pair", "description_length", *CANDIDATE_OPTIONS),
    reads=reads,
    check=check,
    cost=Cost.LOW,
    about=ABOUT,
)
