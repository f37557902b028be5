"""The part of the `probes` study that measures how well each layer compresses a label (Voita and Titov 2020)."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from repana.measures.online_code import block_ends, frequency_code, length_replicates, online_code
from repana.results.charts import Chart, Panel, file_name
from repana.results.estimates import Estimate, ties_with_best
from repana.store.sites import Layer
from repana.studies.base import Findings
from repana.studies.common import sentences
from repana.studies.common.models import sinks_column
from repana.studies.common.words import describe_words, word_states
from repana.studies.rows import Row
from repana.studies.subject import Subject

Read = Callable[[Layer, Any], Tensor]
"""Returns the state of each labelled word or example, given a layer and, for examples, a pooling."""


def code_word_labels(subject: Subject, label: str, words: pd.DataFrame, truth: np.ndarray, findings: Findings) -> None:
    """Add the rows and the chart for a label of words. `truth` has the class of each row of `words`."""
    columns = {"labels": subject.columns.label_source(label), **sinks_column(subject)}
    examples, split_by = words["sentence"].to_numpy(), subject.options.split_by
    findings.rows += _rows(
        subject, label, truth, examples, lambda layer, _: word_states(subject, layer, words), split_by, columns
    )
    panels = (
        Panel("compression", f"Compression of {label}", "Compression (ratio)", label),
        Panel("description_length", "Description length", "Bits per label", label, chance_aside=True),
    )
    sample = f"{describe_words(subject, len(words))}, in {truth.max() + 1:,} classes"
    findings.charts.append(_chart(subject, label, panels, sample + subject.columns.label_source_note(label), split_by))


def code_example_labels(
    subject: Subject,
    label: str,
    examples: np.ndarray,
    truth: np.ndarray,
    read: Callable[[Layer, str], Tensor],
    sample: str,
    findings: Findings,
) -> None:
    """Add the rows and the chart for the classes `truth` of some examples or pairs, which `sample` describes."""
    poolings, split_by = sentences.poolings(subject), sentences.split_column(subject)
    findings.rows += _rows(subject, label, truth, examples, read, split_by, {}, tuple(poolings))
    panels = tuple(
        replace(panel, title=f"Compression by {panel.title[0].lower()}{panel.title[1:]}")
        for panel in sentences.pooling_panels("compression", "Compression (ratio)", label, poolings)
    )
    panels += sentences.pooling_panels("description_length", "Bits per label", label, poolings)
    findings.charts.append(_chart(subject, label, panels, sample, split_by))


def _rows(
    subject: Subject,
    label: str,
    truth: np.ndarray,
    examples: np.ndarray,
    read: Read,
    split_by: str | None,
    columns: Mapping[str, Any],
    poolings: tuple[str | None, ...] = (None,),
) -> list[Row]:
    """Return the result rows of every layer and pooling. `examples` has the example that each label belongs to."""
    units = _shuffled_units(subject, split_by)[examples]
    order = np.argsort(units, kind="stable")
    labels, ends = truth[order], block_ends(units[order])
    folds = subject.sampler.folds(split_by)[examples[order]]
    uniform, baseline = math.log2(truth.max() + 1), frequency_code(labels, ends).mean()
    bounds = uniform * ends[0] / len(labels), math.inf  # the first block is never compressed

    def score_layer(layer: Layer) -> Iterator[Row]:
        for pooling in poolings:
            bits = online_code(read(layer, pooling)[order].to(subject.states.device), labels, ends)
            replicates = length_replicates(bits, ends, units[order], folds)
            own = {**columns, **({"pooling": pooling} if pooling else {})}
            yield subject.row(layer, "description_length", replicates, baseline, len(labels), label, bounds, **own)

    lengths = subject.work.collect_rows(subject.sites, f"description length of {label}", score_layer)
    ties = ties_with_best([Estimate.from_row(row) * -1 for row in lengths])
    return lengths + [_compression(row, uniform) | {"ties_best": tie} for row, tie in zip(lengths, ties, strict=True)]


def _compression(length: Row, uniform: float) -> Row:
    """Convert a description length to a compression. The ratio's error is skewed, so tests use the length instead."""
    sources = {"value": "value", "low": "high", "high": "low", "chance": "chance"}
    ratios = {name: uniform / length[source] for name, source in sources.items()}
    return {name: value for name, value in length.items() if name != "replicates"} | ratios | {"measure": "compression"}


def _shuffled_units(subject: Subject, split_by: str | None) -> np.ndarray:
    """Return each example's turn in the code. Examples that must not be split between blocks share one."""
    keys = subject.columns.of_examples(split_by) if split_by else subject.store.sentences["text"]
    codes, distinct = pd.factorize(keys, use_na_sentinel=False)
    return subject.rng("online code").permutation(len(distinct))[codes]


def _chart(subject: Subject, label: str, panels: tuple[Panel, ...], sample: str, split_by: str | None) -> Chart:
    """Return the chart of one label's code."""
    return Chart(
        name=f"description_length_{file_name(label)}",
        kind="best_layer",
        title=f"Which layer compresses {label} most",
        panels=panels,
        caption="The online code of Voita and Titov (2020): each block of labels is coded by a logistic regression "
        "that was fitted on the blocks before it. Compression is the length of a uniform code divided by that of this "
        "code. Chance is the same code from the labels' frequencies alone. Bands are corrected 95% intervals over "
        f"groups of {subject.modality.example.plural}.",
        reading="A layer compresses more if the label can be learned from fewer examples, even where accuracy is the "
        "same. Compression grows with the number of labels that are sent, so compare only at equal sample sizes.",
        sample=f"{sample}{f'; no {split_by} is in two blocks' if split_by else ''}.",
    )
