"""The part of the `probes` study that finds the best embedding for a label of whole examples."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import option
from repana.corpus.labels import label_indicators
from repana.measures import jackknife
from repana.measures.probing import (
    SHRINKAGE,
    Probe,
    accuracy,
    balanced_accuracy,
    is_dominated,
    is_unbalanced,
    largest_share,
    spearman,
)
from repana.results.charts import Chart, file_name
from repana.store.sites import Layer
from repana.studies.base import Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.candidates import Candidate, Candidates, mark_ties
from repana.studies.common.sentences import MIN_EXAMPLES, Pairs
from repana.studies.phrases import more_data
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tasks.description_length import code_example_labels
from repana.studies.tasks.label_lists import probe_label_lists

MAX_NUMERIC_CLASSES = 20
"""A numeric column with more distinct values than this may be a quantity."""
BALANCED_NOTE = " Balanced accuracy is the mean recall of the classes, and its chance is 1 over their number."
_STATISTICS = {"spearman": spearman, "accuracy": accuracy, "balanced_accuracy": balanced_accuracy}
_CLASS_COLUMN_NAME = re.compile(r"label|class|categor|intent|topic|target|(^|_)id$", re.IGNORECASE)


def probe_examples(subject: Subject, label: str, findings: Findings) -> None:
    """Add the rows and the chart for an example-level label: a classifier for classes, a regression for a quantity."""
    if not subject.columns.is_first_stack:
        raise Skip("Labels of whole examples are probed in the encoder.")
    column = sentences.pair_column(sentences.columns_of(subject.store.sentences), subject.options)
    pairs, split_by = Pairs.of(subject, column) if column else None, sentences.split_column(subject)
    examples = pairs.sentences if pairs else np.arange(len(subject.columns.texts))
    values = subject.columns.of_examples(label)[examples].replace([np.inf, -np.inf], np.nan)
    usable = values.notna().to_numpy(copy=True)
    texts = pairs.texts if pairs else pd.DataFrame({"original": subject.columns.original_of_example})
    is_repeat = texts[usable].duplicated().to_numpy()  # a repeat adds no evidence
    if conflicts := (is_repeat & ~texts.assign(label=values.to_numpy())[usable].duplicated()).sum():
        repeats = subject.modality.example.count(conflicts)
        findings.warnings.append(f"{repeats} repeat an earlier one with another {label}. The probe uses the first.")
    usable[usable] = ~is_repeat
    chosen = subject.draw(np.flatnonzero(usable), subject.budget.probe_examples, "probes")
    values, folds = values.iloc[chosen], subject.sampler.folds(split_by)[examples[chosen]]

    candidates = Candidates.of(subject, findings)

    def read(layer: Layer, pooling: str) -> Sequence[Tensor]:
        sides = pairs.read(layer, pooling) if pairs else (subject.states.pooled(layer, pooling),)
        return [side[chosen] for side in sides]

    def make_probe(candidate: Candidate) -> tuple[Probe, Callable[[Row], Row]]:
        sides, labelled = candidate.embed(subject, read)
        features = _features(sides)
        # With few examples per dimension, the covariance needs more shrinkage.
        return Probe(features, folds, max(SHRINKAGE, features.shape[1] / len(features))), labelled

    members = label_indicators(values)
    is_quantity = members is None and _is_quantity(label, values, findings)
    if subject.options.description_length and (is_quantity or members is not None):
        findings.omissions.append(
            f"the description length of {label}. It is for classes, not quantities or lists. Use a column of classes."
        )
    if members is not None:
        probe_label_lists(subject, label, members, folds, candidates, make_probe, findings)
        return
    _check_sample(subject, values, folds, is_quantity)
    if is_quantity:
        truth, chances, bounds = values.to_numpy(float, copy=True), {"spearman": 0.0}, (-1, 1)
    else:
        truth, bounds = pd.factorize(values, sort=True)[0], (0, 1)
        chances = {"accuracy": largest_share(truth)}
        if is_unbalanced(truth):
            chances["balanced_accuracy"] = 1 / values.nunique()

    def score(candidate: Candidate) -> Iterator[Row]:
        probe, labelled = make_probe(candidate)
        predicted = probe.regress(truth, intercept=False) if is_quantity else probe.predict(truth)
        for measure, chance in chances.items():
            replicates = jackknife.over_test_folds(_STATISTICS[measure], folds, predicted, truth)
            yield labelled(subject.row(candidate.top_layer, measure, replicates, chance, len(truth), label, bounds))

    findings.rows += mark_ties(subject.work.collect_rows(candidates.all, f"probes for {label}", score))
    sample = f"{len(truth):,} pairs (as |u − v| and u × v)" if pairs else subject.modality.example.count(len(truth))
    if not is_quantity:
        sample += f" in {values.nunique():,} classes"
    described = f"{sample}{sentences.folds_note(split_by)}."
    # The first measure gives the chart's sentence.
    measures = list(reversed(chances) if not is_quantity and is_dominated(truth) else chances)
    findings.charts.append(_chart(subject, label, measures, len(np.unique(folds)), described, candidates))
    if subject.options.description_length and not is_quantity:
        code_example_labels(
            subject, label, examples[chosen], truth, lambda layer, how: _features(read(layer, how)), sample, findings
        )


def _features(sides: Sequence[Tensor]) -> Tensor:
    """Return the embeddings of single examples as they are, and those of pairs as |u - v| and u * v."""
    return torch.cat([(sides[0] - sides[1]).abs(), sides[0] * sides[1]], dim=1) if len(sides) > 1 else sides[0]


def _is_quantity(label: str, values: pd.Series, findings: Findings) -> bool:
    """Decide whether a column is a quantity or holds classes. For many integers the name decides, with a warning."""
    if not pd.api.types.is_any_real_numeric_dtype(values) or values.nunique() <= MAX_NUMERIC_CLASSES:
        return False
    if (values % 1).any():
        return True
    if _CLASS_COLUMN_NAME.search(label):
        return False
    findings.warnings.append(
        f"{label} is read as a quantity. If its numbers are classes, rename the column to {label}_class."
    )
    return True


def _check_sample(subject: Subject, values: pd.Series, folds: np.ndarray, is_quantity: bool) -> None:
    """Raise `Skip` unless there are enough examples, labels and folds to fit and test a probe."""
    noun = subject.modality.example
    if len(values) < MIN_EXAMPLES or values.nunique() < 2:
        raise Skip(
            f"A probe needs {noun.count(MIN_EXAMPLES)} with at least two different labels, "
            f"and there are {len(values):,} with {values.nunique()}. {more_data()}"
        )
    if not is_quantity and values.nunique() > len(values) / 2:
        raise Skip(
            f"{values.nunique():,} labels for {noun.count(len(values))} are too many to learn. Check {option('label')}."
        )
    if len(np.unique(folds)) < 3:
        raise Skip(f"Cross-validation needs three groups or more. Choose another {option('split_by')}.")


def _chart(
    subject: Subject, label: str, measures: list[str], num_folds: int, sample: str, candidates: Candidates
) -> Chart:
    """Return the chart of an example-level probe, with a panel for each measure and pooling."""
    method, chance = {
        "accuracy": ("Accuracy of a linear discriminant", "the share of the largest class"),
        "spearman": ("Spearman correlation of a ridge regression", "no correlation"),
    }["accuracy" if "accuracy" in measures else "spearman"]
    axes = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "spearman": "Spearman correlation"}
    return Chart(
        name=f"probes_{file_name(label)}",
        kind="best_layer",
        title=f"Which layer makes the best embedding for {label}",
        panels=tuple(panel for name in measures for panel in candidates.panels(name, axes[name], label)),
        caption=f"{method} on held-out {subject.modality.example.plural}, in {num_folds} folds. Chance is {chance}."
        f"{BALANCED_NOTE if 'balanced_accuracy' in measures else ''}{candidates.note} "
        "Bands are corrected 95% intervals over the folds.",
        reading="Use the best embedding, or any that ties with it. The best of many scores is slightly "
        "optimistic, so expect a little less on new data.",
        sample=sample,
    )
