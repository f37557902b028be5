"""Which layers of two models hold the same?"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana.measures.comparison import OVERLAP_ROWS, Pair, Prepared
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings, Skip
from repana.studies.common import cca as views
from repana.studies.common.words import subwords_note, word_states, word_table
from repana.studies.comparisons import series
from repana.studies.subject import Subject

_MEASURES: dict[str, tuple[str, Callable[[Pair], float]]] = {
    "pwcca": ("PWCCA", lambda pair: float(np.mean(pair.pwcca))),
    "svcca": ("SVCCA", Pair.svcca),
    "cka": ("Linear CKA", Pair.cka),
    "debiased_cka": ("Debiased CKA", Pair.debiased_cka),
    "procrustes": ("Orthogonal Procrustes", Pair.procrustes),
    "neighbour_overlap": ("Neighbour overlap", Pair.neighbour_overlap),
}


def run(subject: Subject) -> Findings:
    """Compares this model with each that comes after it, on words that all models have."""
    if subject.in_series:
        return series.run(subject)
    if len({one.domain for one in subject.models}) > 1:
        raise Skip("Subwords of SMILES cannot be matched with atoms. Compare these models with repana norms.")
    tables = {one: _keyed_words(one, subject.models) for one in subject.models}
    shared = reduce(pd.Index.intersection, (table.index for table in tables.values())).sort_values()
    size = views.matrix_rows(max(one.stack.width for one in subject.models))
    words = shared[subject.draw(np.arange(len(shared)), size, "similarity")]
    order = torch.from_numpy(subject.rng("pairing").permutation(len(words)))

    def prepare(one: Subject, layer: int) -> Prepared:
        components = views.components_for(len(words), one.stack.width)
        with views.varying(layer):
            return Prepared.of(
                views.project(one, layer, word_states(one, layer, tables[one].loc[words]), components), one.precision
            )

    found, place = Findings(), subject.models.index(subject)
    mine = {layer: prepare(subject, layer) for layer in subject.spaced_layers(views.MOST_MATRIX_LAYERS)}
    for number, other in enumerate(subject.models[place + 1 :], start=place + 2):
        for other_layer in subject.track(other.spaced_layers(views.MOST_MATRIX_LAYERS), f"similarity to {other.label}"):
            theirs = prepare(other, other_layer)
            about: dict[str, Any] = {
                "other_model": other.label,
                "other_stack": other.stack.name,
                "other_layer": other_layer,
            }
            for layer, prepared in mine.items():
                pair, shuffled = Pair(prepared, theirs), Pair(prepared, theirs, order)
                for measure, (_, compute) in _MEASURES.items():
                    n = min(len(words), OVERLAP_ROWS) if measure == "neighbour_overlap" else len(words)
                    found.rows.append(
                        subject.row(layer, measure, [compute(pair)], compute(shuffled), n, bounds=(-1, 1), **about)
                    )
        components = views.components_for(len(words), max(subject.stack.width, other.stack.width))
        sample = (
            f"{len(words):,} words, {subwords_note(subject)}{views.projection_note(components)}; the overlap is of "
            f"{theirs.neighbours.shape[1]} neighbours among {len(theirs.neighbours):,}.{subject.scaling_note}"
        )
        found.charts.append(_chart(f"similarity_{place + 1}_{number}", subject.label, other.label, sample))
    return found


def _keyed_words(subject: Subject, models: list[Subject]) -> pd.DataFrame:
    """By their sentence's text, since a tokenizer may drop a sentence and so shift the numbers."""
    texts, words = subject.store.sentences["text"], word_table(subject)
    if subject.domain == "images":  # on the coarsest grid, each cell is the patch that holds its centre
        own, *grids = (np.array(one.store.manifest["model"]["grid"]) for one in (subject, *models))
        rows, columns = (
            ((np.arange(n) + 0.5) * fine / n).astype(int) for n, fine in zip(np.min(grids, 0), own, strict=True)
        )
        cells = pd.Index((rows[:, None] * own[1] + columns).ravel()).get_indexer(words["word_index"])
        words = words.assign(word_index=cells)[cells >= 0]
    keys = (texts + "\n" + texts.groupby(texts).cumcount().astype(str)).to_numpy()
    return words.set_index([keys[words["sentence"]], "word_index"])


def _chart(name: str, first: str, second: str, sample: str) -> Chart:
    return Chart(
        name=name,
        kind="matrix",
        title=f"{first} against {second}",
        panels=tuple(
            Panel(measure, title, "Similarity", where=("other_model", second))
            for measure, (title, _) in _MEASURES.items()
        ),
        caption="Similarity of each layer of one model to each layer of the other, on the same words, with no "
        "intervals. PWCCA is the mean of its two directions. The table gives each cell's chance level.",
        reading="A bright diagonal means that the models build the same things in the same order. The measures have "
        "scales and chance levels of their own, so compare cells within a panel. SVCCA, CKA and Procrustes follow the "
        "directions with most variance, and a few huge dimensions can blind them; PWCCA and the overlap depend on "
        "them less.",
        sample=sample,
    )
