"""In which layer does the cosine of two sentences follow their score best?"""

from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.measures.displacement import cosine_distances
from repana.measures.probing import spearman
from repana.results.charts import Chart, file_name
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common import sentences
from repana.studies.common.sentences import FEWEST_SENTENCES, Pairs
from repana.studies.subject import Subject

_ROUNDING = 1e-9  # cosine distances below this are those of one state with itself


def run(subject: Subject) -> Findings:
    columns = sentences.columns_of(subject.store.sentences)
    pairs, found = Pairs.of(subject, sentences.pair_column(columns, subject.settings) or ""), Findings()
    for label in sentences.score_columns(columns, subject.settings):
        scores = subject.sentence_column(label)[pairs.sentences].to_numpy(float, na_value=np.nan)
        known = np.isfinite(scores)
        if known.sum() < FEWEST_SENTENCES:
            raise Skip(f"It needs {FEWEST_SENTENCES} pairs with a {label}, and there are {known.sum()}. {MORE_TEXT}")
        scores, groups = scores[known], subject.sentence_groups[pairs.sentences[known]]
        rows: list[dict[str, Any]] = []
        for layer in subject.track(subject.sites, f"relatedness to {label}"):
            for how in sentences.poolings(subject):
                distances = cosine_distances(*pairs.read(layer, how)).numpy()[known]
                replicates = jackknife.over_rows(spearman, groups, -distances.clip(min=_ROUNDING), scores)
                rows.append(subject.row(layer, "spearman", replicates, 0, len(scores), label, (-1, 1), pooling=how))
        found.rows += sentences.mark_ties(rows)
        chart = Chart(
            name=f"relatedness_{file_name(label)}",
            kind="best_layer",
            title=f"Which layer's cosine follows {label} best",
            panels=sentences.pooling_panels("spearman", "Spearman correlation", label, sentences.poolings(subject)),
            caption=f"Spearman correlation of the cosine of each pair's states with its {label}. Nothing is fitted. "
            f"Chance is no correlation. {BANDS}",
            reading="Use the best layer and pooling, or any that ties with it. A state that is the same for all "
            "sentences, as [CLS] is in layer 0, scores 0.",
            sample=f"{len(scores):,} pairs.{subject.scaling_note}",
        )
        found.charts.append(chart)
    return found
