"""Does a masked model recover a token that was replaced by another? (Voita et al. 2019)"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from repana._utils.files import scratch
from repana.extraction.reruns.replay import Replay
from repana.extraction.reruns.spill import Spill
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings
from repana.studies.subject import Row, Subject
from repana.studies.tokens.cluster_scores import AXIS, FEWEST_ROWS_PER_CLUSTER, METHOD, score

REPLACED_SHARE = 0.15
_PIECE_ROWS = 8192


def add_replaced_tokens(
    subject: Subject,
    replay: Replay,
    eligible: np.ndarray,
    common: np.ndarray,
    settings: dict[str, Any],
    found: Findings,
) -> None:
    """Swaps common tokens for others at random, and scores the swapped places against both the new and the old."""
    rng, per_pass = subject.rng("replaced tokens"), round(REPLACED_SHARE * len(eligible))
    wanted = FEWEST_ROWS_PER_CLUSTER * settings["clusters"]
    # No place is swapped twice, and in a large corpus one pass over some of the sentences is enough.
    if per_pass > wanted:
        turn = rng.permutation(len(subject.store.sentences))[subject.tokens["sentence"].to_numpy()[eligible]]
        eligible, per_pass = eligible[np.argsort(turn, kind="stable")][: round(wanted / REPLACED_SHARE)], wanted
    rows = rng.permutation(eligible)[:wanted]
    if len(rows) < 2 * settings["clusters"] or not per_pass:
        return
    original = subject.token_ids[rows]
    replacement = common[
        (pd.Index(common).get_indexer(original) + rng.integers(1, len(common), len(rows))) % len(common)
    ]
    cuts = [slice(start, start + per_pass) for start in range(0, len(rows), per_pass)]
    labels = {"replacement_token": replacement, "original_token": original}
    with scratch(subject.store.path, "replaced") as folder:
        spilled = Spill(folder, subject.layers, len(rows), subject.stack.width)
        for places in subject.track(
            [piece for cut in cuts for piece in _pieces(subject, rows, cut)], "replacing tokens"
        ):
            spilled.write(places, replay.with_tokens(rows[places], replacement[places], subject.layers))

        def of_layer(layer: int) -> Iterator[Row]:
            def read(places: np.ndarray) -> Tensor:
                return subject.scaled(layer, spilled.read(layer, places))

            return score(subject, layer, read, rows, labels, settings)

        found.rows += subject.rows_of_each(subject.layers, "information, replaced", of_layer)
    chart = Chart(
        name="information_replaced",
        kind="curves",
        title="Whether a masked model recovers a replaced token",
        panels=(Panel("replacement_token", "The replacement", AXIS), Panel("original_token", "The original", AXIS)),
        caption=f"{REPLACED_SHARE:.0%} of the common tokens are swapped for other common ones, and the states "
        f"there are clustered. {METHOD}",
        reading="The replacement says nothing about the original, so that curve starts at chance. Where it rises, the "
        "model is inferring from context what should have stood there; where the other falls, it is letting go of "
        "what it was shown.",
        sample=f"{len(rows):,} replaced tokens from {len(cuts)} passes, among {settings['types']:,} types, in "
        f"{settings['clusters']:,} clusters.{subject.scaling_note}",
    )
    found.charts.append(chart)


def _pieces(subject: Subject, rows: np.ndarray, cut: slice) -> list[np.ndarray]:
    """The places of one pass, in pieces of whole sentences that are small enough to hold in every layer."""
    places = np.arange(len(rows))[cut]
    piece = subject.tokens["sentence"].to_numpy()[rows[places]] % (1 + len(places) // _PIECE_ROWS)
    return [places[piece == number] for number in np.unique(piece)]
