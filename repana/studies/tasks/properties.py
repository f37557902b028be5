"""The `property` study: how well a model's own head predicts the property that it was trained on."""

import math
from typing import Any

import numpy as np
import torch

from repana._utils.errors import not_finite, option
from repana.measures import jackknife
from repana.measures.probing import auc
from repana.models.molecules import class_name
from repana.results.about import About, Question
from repana.results.charts import SCORE_AXES, Chart, Panel
from repana.store.sites import FINAL
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Findings, Skip, Study
from repana.studies.options import SEED
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Need, Preview
from repana.studies.subject import Subject


def check(preview: Preview) -> None:
    """Skip the study unless the output is among the chosen layers."""
    if preview.layers is not None and FINAL not in preview.layers:
        raise Skip(f"It reads the output. Add final to {option('layers')}.")


def compute(subject: Subject) -> Findings:
    """Score the head: by mean absolute error for a quantity, and by the area under the ROC curve for classes."""
    assert subject.replay is not None
    model: Any = subject.replay.network.model
    target, classes, noun = model.config.target, model.config.classes, subject.modality.example
    if target not in subject.store.sentences or subject.columns.of_examples(target).count() < MIN_DISTINCT_EXAMPLES:
        raise Skip(
            f"The model predicts {target}, and the corpus has too few values of it. Use a table with that column."
        )
    values = subject.columns.of_examples(target).replace([math.inf, -math.inf], math.nan).dropna()
    summaries = subject.stack.layer(FINAL, pool="cls")[torch.tensor(values.index)]
    predicted = model.predict(summaries.to(model.head.weight)).cpu().double()
    if not predicted.isfinite().all():
        raise not_finite(subject.label, "its head")
    groups = subject.sampler.example_groups[values.index]
    if classes is None:
        truth = values.to_numpy(float)
        replicates = jackknife.over_rows(np.mean, groups, np.abs(predicted[:, 0].numpy() - truth))
        chance = np.abs(truth - model.config.target_mean).mean()
        row = subject.row(FINAL, "absolute_error", replicates, chance, len(truth))
        baseline = "always predicts the training mean"
    else:
        is_member = values.map(class_name).to_numpy()[:, None] == np.array(classes, dtype=object)
        replicates = jackknife.over_rows(auc, groups, predicted.log_softmax(1).numpy(), is_member)
        if not np.isfinite(replicates).all():
            raise Skip(f"Too few {noun.plural} differ in {target}. Use more of them.")
        row = subject.row(FINAL, "auc", replicates, 0.5, len(is_member), bounds=(0, 1))
        baseline = "ranks at random"
    chart = Chart(
        name="property",
        kind="models",
        title=f"How well the model predicts {target}",
        panels=(Panel(row["measure"], target, SCORE_AXES[row["measure"]]),),
        caption=f"The model's own head, applied to its summary token. Chance {baseline}. {bands(subject.modality)}",
        reading=f"Scores on {noun.plural} from the training set are too optimistic. Compare models on held-out ones.",
        sample=f"{noun.count(len(values))}.",
    )
    return Findings([row], [chart])


ABOUT = About(
    Question.PREDICTIONS,
    {
        ".*": "We scored the model's own predictions of the molecules' property.",
    },
    (),
)
STUDY = Study(
    name="property",
    compute=compute,
    version=1,
    order=200,
    needs={Need.PROPERTY_HEAD, Need.LIVE_MODEL},
    options=SEED,
    check=check,
    cost=Cost.LOW,
    about=ABOUT,
)
