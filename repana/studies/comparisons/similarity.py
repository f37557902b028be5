"""The `similarity` study: which layers of two models hold similar representations."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.measures.chance.best_match import best_match
from repana.measures.comparison import OVERLAP_ROWS, SIMILARITIES, Pair, Prepared
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import cca
from repana.studies.common.models import later_models
from repana.studies.common.words import describe_words, word_states, word_table
from repana.studies.comparisons.series import compare_checkpoints
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.requirements import TOKEN_LAYERS, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject


def compute(subject: Subject) -> Findings:
    """Compare each layer of this model with each layer of every later model, on the words that all models have."""
    if subject.context.in_series:
        return compare_checkpoints(subject)
    models, findings = subject.context.models, Findings()
    if len(units := dict.fromkeys(model.modality.unit.plural for model in models)) > 1:
        raise Skip(f"The models read {' and '.join(units)}, which cannot be matched. Compare them with repana norms.")
    tables, words = _sample_words(subject, models)
    saved = _saved_pairs(subject, words)
    word_rows = tables[subject].loc[words, "row"].to_numpy()
    # A measure that uses only the first words needs a swap of sentences among those words.
    shuffles = {
        most: torch.from_numpy(subject.sampler.pairing(word_rows[:most]))
        for most in {similarity.most_rows for similarity in SIMILARITIES.values()}
    }

    def prepare(model: Subject, layer: int) -> Prepared:
        components = cca.components_for(len(words), model.stack.width)
        states = cca.project(model, layer, word_states(model, layer, tables[model].loc[words]), components)
        with cca.skipping_if_constant(layer):
            return Prepared.of(states, model.states.precision)

    most_layers = subject.budget.matrix_layers
    layers = {layer: prepare(subject, layer) for layer in subject.spaced_layers(most_layers)}
    for other in later_models(subject):
        if other.label in saved:
            rows, sample = saved[other.label]
            findings.rows += rows
            findings.charts.append(_chart(subject, other, sample))
            continue
        columns, neighbours = {"other_model": other.label, "other_stack": other.stack.name}, {}
        for other_layer in subject.work.track(other.spaced_layers(most_layers), f"similarity to {other.label}"):
            prepared = prepare(other, other_layer)
            neighbours[other_layer] = prepared.mutual_neighbours.numpy()
            place = {**columns, "other_layer": other_layer}
            findings.rows += _similarity_rows(subject, layers, prepared, shuffles, place)
        findings.rows.append(_best_match_row(subject, layers, neighbours, word_rows[:OVERLAP_ROWS]) | columns)
        components = cca.components_for(len(words), max(subject.stack.width, other.stack.width))
        sample = (
            f"{describe_words(subject, len(words))}{cca.components_note(components)}; the overlap is of "
            f"{prepared.neighbours.shape[1]} neighbours among {len(prepared.neighbours):,}, and mutual kNN of "
            f"{prepared.mutual_neighbours.shape[1]}."
            f"{subject.states.scaling_note}"
        )
        findings.charts.append(_chart(subject, other, sample))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` may read. Its sample depends on models that may not have been loaded yet."""
    layers = subject.layers if subject.context.in_series else subject.spaced_layers(subject.budget.matrix_layers)
    yield StateRequest(layers, subject.ordinary)


def _sample_words(subject: Subject, models: list[Subject]) -> tuple[dict[Subject, pd.DataFrame], pd.Index]:
    """Return each model's word table, and a sample of the words that all of them have."""
    tables = {model: _indexed_words(model, models) for model in models}
    shared = reduce(pd.Index.intersection, (table.index for table in tables.values())).sort_values()
    size = cca.matrix_rows(subject, max(model.stack.width for model in models))
    return tables, shared[subject.draw(np.arange(len(shared)), size, "similarity")]


def _saved_pairs(subject: Subject, words: pd.Index) -> dict[str, tuple[list[Row], str]]:
    """Return the saved rows and sample description for each later model, unless new models have changed the words."""
    run = subject.context.run
    labels = run.compared_models(STUDY.name, subject.series) if run else []
    earlier = [model for model in subject.context.models if model.label in labels]
    if not run or not labels or not _sample_words(subject, earlier)[1].equals(words):
        return {}
    table, pairs = run.rows_of(STUDY.name, subject.series), {}
    outcome = next(outcome for outcome in run.outcomes(STUDY.name) if outcome.series == subject.series)
    samples = {chart.panels[0].where[1]: chart.sample for chart in outcome.charts if chart.site == subject.results.site}
    for other in later_models(subject):
        rows = table[(table["other_model"] == other.label) & (table["site"] == subject.results.site)]
        if other.label in samples and set(rows["other_layer"]) == set(
            other.spaced_layers(subject.budget.matrix_layers)
        ):
            pairs[other.label] = rows.to_dict("records"), samples[other.label]
    return pairs


def _similarity_rows(
    subject: Subject,
    layers: dict[int, Prepared],
    other: Prepared,
    shuffles: dict[int | None, Tensor],
    columns: dict[str, Any],
) -> Iterator[Row]:
    """Yield every measure between each of the subject's layers and one layer of another model."""
    for layer, prepared in layers.items():
        pair, shuffled = Pair(prepared, other), {most: Pair(prepared, other, order) for most, order in shuffles.items()}
        for name, similarity in SIMILARITIES.items():
            n = len(shuffles[similarity.most_rows])
            value, chance = similarity.compute(pair), similarity.compute(shuffled[similarity.most_rows])
            yield subject.row(layer, name, [value], chance, n, bounds=(-1, 1), **columns)


def _best_match_row(
    subject: Subject, layers: dict[int, Prepared], other_neighbours: dict[int, np.ndarray], word_rows: np.ndarray
) -> Row:
    """Return the row for the pair of layers with the highest mutual kNN, with the p-value of that maximum.

    Mutual kNN is the measure that is tested, because a permutation only renumbers its neighbours. PWCCA would have to
    be fitted again for every pair of layers.
    """
    own, permutations = (
        [prepared.mutual_neighbours.numpy() for prepared in layers.values()],
        subject.budget.permutations,
    )
    examples, rng = subject.columns.example_of_row[word_rows], subject.rng("best match")
    best = best_match(own, list(other_neighbours.values()), examples, permutations, rng)
    row = subject.row(list(layers)[best.first], "best_mutual_knn", [best.value], best.chance, len(word_rows))
    return row | {"other_layer": list(other_neighbours)[best.second], "p_value": best.p_value}


def _indexed_words(subject: Subject, models: list[Subject]) -> pd.DataFrame:
    """Return the word table with an index that means the same in every model.

    Examples are identified by their text, because a tokenizer may drop one and so shift the numbers of the others.
    """
    texts, descriptions = subject.store.sentences["text"], [model.store.manifest["model"] for model in models]
    words = subject.modality.align_units(word_table(subject), subject.store.manifest["model"], descriptions)
    keys = (texts + "\n" + texts.groupby(texts).cumcount().astype(str)).to_numpy()
    return words.set_index([keys[words["sentence"]], "word_index"])


def _chart(subject: Subject, other: Subject, sample: str) -> Chart:
    """Return the chart for two models, with a matrix for each measure."""
    first, second = (subject.context.models.index(model) + 1 for model in (subject, other))
    return Chart(
        name=f"similarity_{first}_{second}",
        kind="matrix",
        title=f"{subject.label} against {other.label}",
        panels=tuple(
            Panel(name, similarity.title, "Similarity", where=("other_model", other.label))
            for name, similarity in SIMILARITIES.items()
        ),
        caption="Similarity of each layer of one model to each layer of the other, on the same "
        f"{subject.modality.unit.plural}, without intervals. PWCCA is averaged over both directions. The table gives "
        "each cell's chance level. The ring marks the pair with the highest mutual kNN. Its p-value compares it with "
        f"the highest pair in each of {subject.budget.permutations:,} permutations of whole "
        f"{subject.modality.example.plural}.",
        reading="A bright diagonal means that the models build similar representations in the same order. Each measure "
        "has its own scale and chance level, so compare cells within a panel. SVCCA, CKA and Procrustes follow the "
        "directions with the most variance, so a few very large dimensions can dominate them; PWCCA and the overlap "
        "are less affected. A small p-value shows that the best pair is more similar than that of unrelated models, "
        "and not that it is more similar than the second best.",
        sample=sample,
    )


ABOUT = About(
    Question.MODELS,
    {
        "cosine": "We compared each layer with the same layer of the previous checkpoint and of the last.",
        "best_mutual_knn|svcca": "We compared the models' layers in pairs, taking evenly spaced layers of deep models.",
        "pwcca": "We used PWCCA [@morcos2018].",
        "svcca": "We used SVCCA [@raghu2017].",
        "(debiased_)?cka": "We used linear CKA [@kornblith2019].",
        "procrustes": "We used the orthogonal Procrustes distance [@ding2021].",
        "rsa": "We used representational similarity analysis [@kriegeskorte2008].",
        "distance_correlation": "We used the distance correlation [@szekely2007].",
        "mutual_knn": "We used mutual nearest neighbours [@huh2024].",
        "best_mutual_knn": "The best-matching pair was tested by permutation, allowing for its selection.",
    },
    (Headline("mutual_knn", "match", "{models} are most alike at {highest}", "mutual nearest neighbours", 28),),
)
STUDY = Study(
    name="similarity",
    compute=compute,
    reads=reads,
    version=3,
    order=220,
    every_site=True,
    needs={*TOKEN_LAYERS, Need.MODELS},
    options=(*TOKEN_OPTIONS, "subwords"),
    parameters={"measures": list(SIMILARITIES)},  # a new measure makes saved tables stale
    about=ABOUT,
)
