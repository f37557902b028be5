"""The part of the `information` study that asks whether a masked model recovers a replaced token."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from repana._utils.files import scratch
from repana.extraction.reruns.spill import Spill
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings
from repana.studies.common.masking import MASK_RATE
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tokens.cluster_scores import (
    AXIS,
    MIN_ROWS_PER_CLUSTER,
    ClusterSettings,
    method_caption,
    score_clusters,
)

_CHUNK_ROWS = 8192


def add_replaced_tokens(
    subject: Subject, eligible: np.ndarray, types: np.ndarray, settings: ClusterSettings, findings: Findings
) -> None:
    """Replace some eligible rows by other random `types`, and score their states against the new and the old token."""
    assert subject.replay is not None
    rng, per_pass = subject.rng("replaced tokens"), round(MASK_RATE * len(eligible))
    wanted = MIN_ROWS_PER_CLUSTER * settings.clusters
    # No row is replaced twice. In a large corpus, one pass over some of the sentences is enough.
    if per_pass > wanted:
        sentence_order = rng.permutation(len(subject.store.sentences))[subject.columns.example_of_row[eligible]]
        eligible, per_pass = eligible[np.argsort(sentence_order, kind="stable")][: round(wanted / MASK_RATE)], wanted
    rows = rng.permutation(eligible)[:wanted]
    if len(rows) < 2 * settings.clusters or not per_pass:
        return
    original = subject.columns.token_ids[rows]
    replacement = types[(pd.Index(types).get_indexer(original) + rng.integers(1, len(types), len(rows))) % len(types)]
    passes = [np.arange(len(rows))[start : start + per_pass] for start in range(0, len(rows), per_pass)]
    chunks = [chunk for indices in passes for chunk in _split_by_sentence(subject, rows, indices)]
    labels = {"replacement_token": replacement, "original_token": original}
    with scratch(subject.store.path, "replaced") as folder:
        spilled = Spill(folder, subject.layers, len(rows), subject.stack.width)
        for chunk in subject.work.track(chunks, "replacing tokens"):
            spilled.write(chunk, subject.replay.with_tokens(rows[chunk], replacement[chunk], subject.layers))

        def score_layer(layer: int) -> Iterator[Row]:
            def read(indices: np.ndarray) -> Tensor:
                return subject.states.scale(layer, spilled.read(layer, indices))

            return score_clusters(subject, layer, read, rows, labels, settings)

        findings.rows += subject.work.collect_rows(subject.layers, "information, replaced", score_layer)
    chart = Chart(
        name="information_replaced",
        kind="curves",
        title="Whether a masked model recovers a replaced token",
        panels=(Panel("replacement_token", "The replacement", AXIS), Panel("original_token", "The original", AXIS)),
        caption=f"{MASK_RATE:.0%} of the frequent tokens are replaced by other frequent tokens, and the states at "
        f"those positions are clustered. {method_caption(subject)}",
        reading="The replacement carries no information about the original, so the original's curve starts at chance. "
        "Where it rises, the model is inferring the original token from context. Where the replacement's curve falls, "
        "the model is discarding the token that it was shown.",
        sample=f"{len(rows):,} replaced tokens from {len(passes)} passes, among {settings.types:,} types, in "
        f"{settings.clusters:,} clusters.{subject.states.scaling_note}",
    )
    findings.charts.append(chart)


def _split_by_sentence(subject: Subject, rows: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Split one pass's indices into chunks of whole sentences, small enough to hold in memory for every layer."""
    chunk_of = subject.columns.example_of_row[rows[indices]] % (1 + len(indices) // _CHUNK_ROWS)
    return [indices[chunk_of == number] for number in np.unique(chunk_of)]
