"""The `relatedness` study: the layer in which the cosine of two sentences best follows their relatedness score."""

from collections.abc import Iterator

import numpy as np

from repana.measures import jackknife
from repana.measures.displacement import cosine_distances
from repana.measures.probing import spearman
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, file_name
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import sentences
from repana.studies.common.candidates import CANDIDATE_OPTIONS, Candidates, mark_ties
from repana.studies.common.sentences import MIN_EXAMPLES, Pairs
from repana.studies.options import SEED_AND_SCALING
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import Cost, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject

_ROUNDING = 1e-9  # smaller cosine distances are rounding errors between equal states


def compute(subject: Subject) -> Findings:
    """Correlate each score column with the cosine of each pair, for every candidate embedding."""
    columns = sentences.columns_of(subject.store.sentences)
    pairs, findings = Pairs.of(subject, sentences.pair_column(columns, subject.options) or ""), Findings()
    candidates = Candidates.of(subject, findings)
    for label in sentences.score_columns(columns, subject.options):
        rows = _correlation_rows(subject, pairs, label, candidates)
        findings.rows += mark_ties(rows)
        findings.charts.append(_chart(subject, label, rows[0]["n"], candidates))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, poolings=sentences.poolings(subject))


def _correlation_rows(subject: Subject, pairs: Pairs, label: str, candidates: Candidates) -> list[Row]:
    """Return the Spearman correlation with one score column, for each candidate."""
    scores = subject.columns.of_examples(label)[pairs.sentences].to_numpy(float, na_value=np.nan)
    scored = np.isfinite(scores)
    if scored.sum() < MIN_EXAMPLES:
        raise Skip(f"It needs {MIN_EXAMPLES} pairs with a {label}, and there are {scored.sum()}. {more_data()}")
    scores, groups = scores[scored], subject.sampler.example_groups[pairs.sentences[scored]]
    rows = []
    for candidate in subject.work.track(candidates.all, f"relatedness to {label}"):
        sides, labelled = candidate.embed(subject, pairs.read)  # pairs without a score also help to fit a whitening
        distances = cosine_distances(*sides).numpy()[scored]
        replicates = jackknife.over_rows(spearman, groups, -distances.clip(min=_ROUNDING), scores)
        rows.append(labelled(subject.row(candidate.top_layer, "spearman", replicates, 0, len(scores), label, (-1, 1))))
    return rows


def _chart(subject: Subject, label: str, num_pairs: int, candidates: Candidates) -> Chart:
    """Return the chart for one score column, with a panel for each pooling."""
    return Chart(
        name=f"relatedness_{file_name(label)}",
        kind="best_layer",
        title=f"Which layer's cosine follows {label} best",
        panels=candidates.panels("spearman", "Spearman correlation", label),
        caption=f"Spearman correlation between the cosine of each pair's states and its {label}.{candidates.note} "
        f"Chance is no correlation. {bands(subject.modality)}",
        reading="Use the best embedding, or any that ties with it. A state that is the same for all "
        "sentences, such as [CLS] in layer 0, scores 0.",
        sample=f"{num_pairs:,} pairs.{subject.states.scaling_note}",
    )


ABOUT = About(
    Question.TASKS,
    {
        "spearman": "We correlated the cosine of each pair's embeddings with its score (Spearman).",
        ".*whitened_.*": "Whitened embeddings [@su2021] were among the candidates.",
    },
    (Headline("spearman", "best", "matching {label} by cosine", "correlation with {label}", 9),),
)
STUDY = Study(
    name="relatedness",
    compute=compute,
    reads=reads,
    version=3,
    order=170,
    every_site=True,
    needs={Need.SCORED_PAIRS, Need.LANGUAGE, Need.LIVE_MODEL},
    options=(*SEED_AND_SCALING, "label", "pair", *CANDIDATE_OPTIONS),
    cost=Cost.LOW,
    about=ABOUT,
)
