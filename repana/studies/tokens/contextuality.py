"""The `contextuality` study: how much a token's state depends on its sentence (Ethayarajh 2019)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import option
from repana.measures import contextuality, jackknife
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Findings, Skip, Study
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import Cost, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.subject.columns import sorted_counts

OCCURRENCES = 5
"""The explained variance depends on this number, so it is the same for every type, corpus and budget."""
MIN_TYPES = 10
_SHUFFLES = 5  # with one, the chance level would be as noisy as the value
_OF_TYPES = {
    "self_similarity": (contextuality.self_similarity, (-1, 1)),
    "max_explained_variance": (contextuality.max_explained_variance, (0, 1)),
}
_PANELS = tuple(
    Panel(measure, title, f"{quantity} minus chance", above_chance=True, remark="value minus chance")
    for measure, title, quantity in (
        ("self_similarity", "Self-similarity", "Cosine"),
        ("intra_sentence_similarity", "Intra-sentence similarity", "Mean cosine"),
        ("max_explained_variance", "Maximum explained variance", "Share"),
    )
)


def compute(subject: Subject) -> Findings:
    """Compare the states of one type in different sentences, and the states within one sentence, in each layer."""
    occurrences, tokens, findings = _occurrence_rows(subject), _sentence_rows(subject), Findings()
    noun, samples = subject.modality.example, []
    if len(occurrences):
        pairings = subject.sampler.pairings(occurrences.ravel(), "contextuality")
        samples.append(f"{OCCURRENCES} occurrences of each of {len(occurrences):,} token types")
    else:
        findings.omissions.append(
            f"the measures of token types. They need {MIN_TYPES} types that each occur in "
            f"{noun.count(OCCURRENCES)}. {more_data()}"
        )
    if len(tokens):
        labellings = _sentence_labellings(subject, tokens)
        samples.append(f"all tokens of {noun.count(int(labellings.max()) + 1)}")
    else:
        findings.omissions.append(
            f"the intra-sentence similarity. It needs {noun.count(MIN_DISTINCT_EXAMPLES)} of two tokens or more. "
            f"{more_data()}"
        )
    if not samples:
        raise Skip(f"Too few tokens are repeated, and too few {noun.plural} have several tokens. {more_data()}")

    def measure_layer(layer: Layer) -> tuple[list[Row], bool]:
        of_types, of_sentences = subject.states(layer, occurrences.ravel()), subject.states(layer, tokens)
        rows: list[Row] = []
        if of_types.any():
            rows += _type_rows(subject, layer, of_types, occurrences, pairings)
        if of_sentences.any():
            rows.append(_sentence_row(subject, layer, of_sentences, tokens, labellings))
        return rows, not (of_types.any(1).all() and of_sentences.any(1).all())

    measured = subject.work.map(subject.sites, "contextuality", measure_layer)
    for layer, (rows, has_zeros) in zip(subject.sites, measured, strict=True):
        findings.rows += rows
        if not rows:
            findings.omissions.append(f"layer {layer}, whose states are zero.")
        elif has_zeros:
            findings.warnings.append(f"some states of layer {layer} are zero. Contextuality counts their cosines as 0.")
    findings.charts.append(_chart(subject, {row["measure"] for row in findings.rows}, ", and ".join(samples)))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, np.union1d(_occurrence_rows(subject), _sentence_rows(subject)))


def _occurrence_rows(subject: Subject) -> np.ndarray:
    """Return (types, occurrences) row numbers for the most widespread types, each in different sentences."""
    rows = subject.rng("contextuality types").permutation(subject.ordinary)
    table = pd.DataFrame({"type": subject.columns.token_ids[rows], "example": subject.columns.example_of_row[rows]})
    # A sentence that repeats a type would come up first more often, so the sentences are shuffled again.
    table = table.drop_duplicates().sample(frac=1, random_state=subject.rng("contextuality occurrences"))
    counts = sorted_counts(table["type"])
    types = counts.index[counts >= OCCURRENCES][: max(MIN_TYPES, subject.budget.contextuality_tokens // OCCURRENCES)]
    chosen = table[table["type"].isin(types)].groupby("type").head(OCCURRENCES).sort_values("type", kind="stable")
    return rows[chosen.index].reshape(-1, OCCURRENCES)[: None if len(types) >= MIN_TYPES else 0]


def _sentence_rows(subject: Subject) -> np.ndarray:
    """Return the row numbers of whole sentences, in ascending order. A sentence needs two tokens."""
    examples = subject.columns.example_of_row[subject.ordinary]
    lengths = np.bincount(examples)
    order = subject.rng("contextuality sentences").permutation(np.flatnonzero(lengths > 1))
    if len(order) < MIN_DISTINCT_EXAMPLES:
        return subject.ordinary[:0]
    count = np.searchsorted(lengths[order].cumsum(), subject.budget.contextuality_tokens, side="right")
    return subject.ordinary[np.isin(examples, order[: max(int(count), MIN_DISTINCT_EXAMPLES)])]


def _sentence_labellings(subject: Subject, rows: np.ndarray) -> Tensor:
    """Return each row's sentence, numbered from 0, and below that several shuffles among the rows of each position.

    A shuffled sentence keeps its length and its positions, whose embeddings also make states similar.
    """
    sentences = np.unique(subject.columns.example_of_row[rows], return_inverse=True)[1]
    positions, rng = subject.tokens["position"].to_numpy()[rows], subject.rng("contextuality shuffles")
    labellings, in_order = np.tile(sentences, (1 + _SHUFFLES, 1)), np.argsort(positions, kind="stable")
    for shuffled in labellings[1:]:
        shuffled[in_order] = sentences[np.lexsort((rng.random(len(rows)), positions))]
    return torch.from_numpy(labellings)


def _type_rows(
    subject: Subject, layer: Layer, states: Tensor, occurrences: np.ndarray, pairings: list[np.ndarray]
) -> Iterator[Row]:
    """Yield the rows of the measures that compare the occurrences of a type."""
    grams = contextuality.gram_matrices(states.view(*occurrences.shape, -1))
    swapped = [contextuality.gram_matrices(states[order].view(*occurrences.shape, -1)) for order in pairings]
    reduced, groups = contextuality.without_each_occurrence(grams), subject.sampler.token_groups[occurrences]
    for name, (measure, bounds) in _OF_TYPES.items():
        replicates = contextuality.replicates_over_occurrences(measure(grams).numpy(), measure(reduced).numpy(), groups)
        yield subject.row(layer, name, replicates, float(measure(torch.cat(swapped)).mean()), len(grams), bounds=bounds)


def _sentence_row(subject: Subject, layer: Layer, states: Tensor, rows: np.ndarray, labellings: Tensor) -> Row:
    """Return the row of the intra-sentence similarity, in which every sentence has the same weight."""
    values, *shuffled = contextuality.intra_sentence_similarity(states, labellings).numpy()
    groups = subject.sampler.example_groups[np.unique(subject.columns.example_of_row[rows])]
    replicates, chance = jackknife.over_rows(np.mean, groups, values), float(np.mean(shuffled))
    return subject.row(layer, "intra_sentence_similarity", replicates, chance, len(values), bounds=(-1, 1))


def _chart(subject: Subject, measured: set[str], sample: str) -> Chart:
    """Return the chart, with a panel for each measure that has rows."""
    noun = subject.modality.example
    return Chart(
        name="contextuality",
        kind="curves",
        title="How much a token's state depends on its context",
        panels=tuple(panel for panel in _PANELS if panel.measure in measured),
        caption=f"Self-similarity is the mean cosine between a token's states in different {noun.plural}, and the "
        "explained variance is the share of those states' first singular direction. Intra-sentence similarity is the "
        f"mean cosine between a token and the mean of its {noun}. Each is shown minus its value on random tokens, "
        f"because a direction that all states share raises both. {bands(subject.modality)}",
        reading="Where self-similarity falls towards 0, the token's identity says little about the direction of its "
        f"state. Where intra-sentence similarity rises, the tokens of {noun.with_article} move towards each other. If "
        "chance is near 1, as the table shows, all three are small for that reason alone. Compare with "
        f"{option('standardize', True)}.",
        sample=f"{sample[0].upper()}{sample[1:]}.{subject.states.scaling_note}",
    )


ABOUT = About(
    Question.TOKENS,
    {
        ".*": "We measured self-similarity, intra-sentence similarity and maximum explained variance "
        "[@ethayarajh2019], each against a baseline of random tokens.",
    },
    (
        Headline(
            "self_similarity",
            "layers",
            "A token's state depends most on its context at {lowest}",
            "self-similarity minus chance",
            52,
        ),
    ),
)
STUDY = Study(
    name="contextuality",
    compute=compute,
    version=1,
    order=115,
    every_site=True,
    needs={Need.TOKEN_STATES, Need.LANGUAGE},
    reads=reads,
    cost=Cost.LOW,
    about=ABOUT,
)
