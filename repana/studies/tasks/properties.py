"""How well does a molecule model predict what it was trained to predict?"""

import math
from typing import Any

import numpy as np
import torch

from repana._utils.errors import not_finite
from repana.measures import jackknife
from repana.measures.probing import auc
from repana.models.molecules import class_name
from repana.results.charts import SCORE_AXES, Chart, Panel
from repana.store.sites import FINAL
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.subject import Subject


def run(subject: Subject) -> Findings:
    assert subject.replay is not None
    model: Any = subject.replay.network.model
    target, classes = model.config.target, model.config.classes
    if target not in subject.store.sentences or subject.sentence_column(target).count() < 2 * jackknife.GROUPS:
        raise Skip(
            f"The model predicts {target}, and the corpus has too few values of it. Use a table with that column."
        )
    if FINAL not in subject.sites:
        raise Skip("It reads the output. Add final to --layers.")
    values = subject.sentence_column(target).replace([math.inf, -math.inf], math.nan).dropna()
    summaries = subject.stack.layer(FINAL, pool="cls")[torch.tensor(values.index)]
    predicted = model.predict(summaries.to(model.head.weight)).cpu().double()
    if not predicted.isfinite().all():
        raise not_finite(subject.label, "its head")
    groups = subject.sentence_groups[values.index]
    if classes is None:
        truth = values.to_numpy(float)
        replicates = jackknife.over_rows(np.mean, groups, np.abs(predicted[:, 0].numpy() - truth))
        row = subject.row(
            FINAL, "absolute_error", replicates, np.abs(truth - model.config.target_mean).mean(), len(truth)
        )
        panel, chance = (
            Panel("absolute_error", target, SCORE_AXES["absolute_error"]),
            "always guesses the training mean",
        )
    else:
        members = values.map(class_name).to_numpy()[:, None] == np.array(classes, dtype=object)
        replicates = jackknife.over_rows(auc, groups, predicted.log_softmax(1).numpy(), members)
        if not np.isfinite(replicates).all():
            raise Skip(f"Too few molecules differ in {target}. Use more of them.")
        row = subject.row(FINAL, "auc", replicates, 0.5, len(members), bounds=(0, 1))
        panel, chance = Panel("auc", target, SCORE_AXES["auc"]), "ranks at random"
    chart = Chart(
        name="property",
        kind="models",
        title=f"How well the model predicts {target}",
        panels=(panel,),
        caption=f"The model's own head, on its virtual node. Chance {chance}. {BANDS}",
        reading="Molecules that the model was trained on flatter it. Analyse held-out ones to compare models.",
        sample=f"{len(values):,} molecules.",
    )
    return Findings([row], [chart])
