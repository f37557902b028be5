"""The part of the `probes` study for a column that gives each example a list of labels."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from repana.measures import jackknife
from repana.measures.probing import Probe, auc
from repana.results.charts import SCORE_AXES, Chart, file_name
from repana.studies.base import Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.candidates import Candidate, Candidates, mark_ties
from repana.studies.phrases import more_data
from repana.studies.rows import Row
from repana.studies.subject import Subject

_MIN_MEMBERS = 10
_MIN_FOLDS = 3
_MAX_LABELS = 100
_CHANCE = 0.5


def probe_label_lists(
    subject: Subject,
    column: str,
    members: pd.DataFrame,
    folds: np.ndarray,
    candidates: Candidates,
    make_probe: Callable[[Candidate], tuple[Probe, Callable[[Row], Row]]],
    findings: Findings,
) -> None:
    """Add one probe for each label, as the group `column=label`, and their mean, as the group `column`.

    Most labels are rare, so accuracy would hardly differ from chance. The score is the area under the ROC curve.

    Args:
        subject: The model and its store.
        column: The name of the column.
        members: Whether each example has each label, with the most frequent label first.
        folds: The fold of each example.
        candidates: The embeddings to probe.
        make_probe: Returns a candidate's probe, and the function that labels its result rows.
        findings: Receives the rows and the chart.
    """
    noun = subject.modality.example
    labels = [label for label in members if _can_be_probed(members[label].to_numpy(), folds)][:_MAX_LABELS]
    need = f"{noun.count(_MIN_MEMBERS)} with it and {_MIN_MEMBERS} without, in {_MIN_FOLDS} folds"
    if not labels:
        raise Skip(f"The probe for a label needs {need}, and no label has that. {more_data()}")
    if left_out := members.shape[1] - len(labels):
        findings.omissions.append(
            f"{column}. {left_out:,} of its {members.shape[1]:,} labels. A probe needs {need}, and at most the "
            f"{_MAX_LABELS} most frequent labels get one."
        )
    truth = members[labels].to_numpy()

    def score(candidate: Candidate) -> Iterator[Row]:
        probe, labelled = make_probe(candidate)
        scores = probe.regress(truth.astype(float), intercept=False)
        replicates = {
            f"{column}={label}": jackknife.over_test_folds(auc, folds, scores[:, [index]], truth[:, [index]])
            for index, label in enumerate(labels)
        }
        for group, values in {column: np.mean(list(replicates.values()), axis=0), **replicates}.items():
            yield labelled(subject.row(candidate.top_layer, "auc", values, _CHANCE, len(truth), group, (0, 1)))

    rows = subject.work.collect_rows(candidates.all, f"probes for {column}", score)
    for group in dict.fromkeys(row["group"] for row in rows):
        findings.rows += mark_ties([row for row in rows if row["group"] == group])
    chart = Chart(
        name=f"probes_{file_name(column)}",
        kind="best_layer",
        title=f"Which layer makes the best embedding for {column}",
        panels=candidates.panels("auc", SCORE_AXES["auc"], column),
        caption=f"Each label has its own ridge regression, scored on held-out {noun.plural} in {len(np.unique(folds))} "
        "folds. The curves are the mean over labels of the area under the ROC curve, and chance is 0.5. Bands are "
        f"corrected 95% intervals over the folds.{candidates.note}",
        reading="Use the best embedding, or any that ties with it. The table has each label's own scores.",
        sample=f"{noun.count(len(truth))}, with a probe for each of {len(labels):,} labels"
        f"{sentences.folds_note(sentences.split_column(subject))}.",
    )
    findings.charts.append(chart)


def _can_be_probed(has_label: np.ndarray, folds: np.ndarray) -> bool:
    """Return whether enough examples, in enough folds, have a label and lack it."""
    sides = (folds[has_label], folds[~has_label])
    return all(len(side) >= _MIN_MEMBERS and len(np.unique(side)) >= _MIN_FOLDS for side in sides)
