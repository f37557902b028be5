"""Which layer and pooling make the best embedding for a sentence's label?"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from repana.measures import jackknife
from repana.measures.probing import SHRINKAGE, Probe, majority, spearman
from repana.results.charts import Chart, file_name
from repana.store.sites import Layer
from repana.studies.base import MORE_TEXT, Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.sentences import FEWEST_SENTENCES, Pairs
from repana.studies.subject import Row, Subject

MOST_SENTENCES = 30_000
MOST_CLASSES = 20  # a column of more numbers than these is a quantity
_NAMES_CLASSES = re.compile(r"label|class|categor|intent|topic|target|(^|_)id$", re.IGNORECASE)


def probe(subject: Subject, label: str, found: Findings) -> None:
    if subject.stack.name != subject.store.stacks[0]:
        raise Skip("Sentences are probed in the encoder.")
    column = sentences.pair_column(sentences.columns_of(subject.store.sentences), subject.settings)
    pairs = Pairs.of(subject, column) if column else None
    numbers = pairs.sentences if pairs else np.arange(len(subject.texts))
    values = subject.sentence_column(label)[numbers].replace([np.inf, -np.inf], np.nan)
    usable = values.notna().to_numpy()
    if subject.settings.split_by:  # a repeat in another group would be both trained and tested on
        usable = usable & ~(pairs.texts if pairs else subject.texts).duplicated().to_numpy()
    places = subject.draw(np.flatnonzero(usable), MOST_SENTENCES, "probes")
    values, folds = values.iloc[places], subject.folds[numbers[places]]
    quantity = _is_quantity(label, values, found)
    _check(values, folds, quantity)
    truth = values.to_numpy(float, copy=True) if quantity else pd.factorize(values, sort=True)[0]
    measure, statistic = ("spearman", spearman) if quantity else ("accuracy", lambda a, b: float(np.mean(a == b)))
    chance = 0.0 if quantity else statistic(majority(truth, folds), truth)

    def of_layer(layer: Layer) -> Iterator[Row]:
        for how in sentences.poolings(subject):
            if pairs:
                first, second = (side[places] for side in pairs.read(layer, how))
                states = torch.cat([(first - second).abs(), first * second], dim=1)
            else:
                states = subject.pooled(layer, how)[places]
            # Sentences are few beside the dimensions, so the fewer there are, the more is shrunk.
            fitted = Probe(states, folds, max(SHRINKAGE, states.shape[1] / len(states)))
            predicted = fitted.regress(truth) if quantity else fitted.predict(truth)
            replicates = jackknife.over_folds(statistic, folds, predicted, truth)
            yield subject.row(layer, measure, replicates, chance, len(truth), label, (-quantity, 1), pooling=how)

    found.rows += sentences.mark_ties(subject.rows_of_each(subject.sites, f"probes for {label}", of_layer))
    kinds = "" if quantity else f" in {values.nunique():,} classes"
    sample = f"{len(truth):,} {'pairs, as |u − v| and u × v,' if pairs else 'sentences'}{kinds}{subject.folds_note}."
    found.charts.append(_chart(subject, label, measure, len(np.unique(folds)), sample))


def _is_quantity(label: str, values: pd.Series, found: Findings) -> bool:
    """Many whole numbers may be a count or the ids of classes, and only the column's name tells."""
    if not pd.api.types.is_any_real_numeric_dtype(values) or values.nunique() <= MOST_CLASSES:
        return False
    if (values % 1).any():
        return True
    if _NAMES_CLASSES.search(label):
        return False
    found.warnings.append(f"{label} is read as a quantity. If its numbers are classes, call the column {label}_class.")
    return True


def _check(values: pd.Series, folds: np.ndarray, quantity: bool) -> None:
    if len(values) < FEWEST_SENTENCES or values.nunique() < 2:
        raise Skip(
            f"A probe needs {FEWEST_SENTENCES} sentences with two labels or more, "
            f"and there are {len(values):,} with {values.nunique()}. {MORE_TEXT}"
        )
    if not quantity and values.nunique() > len(values) / 2:
        raise Skip(f"{values.nunique():,} labels for {len(values):,} sentences are too many to learn. Check --label.")
    if len(np.unique(folds)) < 3:
        raise Skip("Held-out folds and their interval need three groups or more. Choose another --split-by.")


def _chart(subject: Subject, label: str, measure: str, folds: int, sample: str) -> Chart:
    method, axis = {
        "accuracy": ("Accuracy of a linear discriminant", "Accuracy"),
        "spearman": ("Spearman correlation of a ridge regression", "Spearman correlation"),
    }[measure]
    return Chart(
        name=f"probes_{file_name(label)}",
        kind="best_layer",
        title=f"Which layer makes the best embedding for {label}",
        panels=sentences.pooling_panels(measure, axis, label, sentences.poolings(subject)),
        caption=f"{method} on held-out sentences, in {folds} folds. Chance is "
        f"{'the majority class' if measure == 'accuracy' else 'no correlation'}. Bands are 95% jackknife intervals "
        "over the folds.",
        reading="Use the best layer and pooling, or any that ties with it. The best of many scores is a little "
        "lucky, so expect slightly less on new data.",
        sample=sample,
    )
