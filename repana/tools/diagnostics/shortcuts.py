"""How much easier is a token to guess while the rest of its collocation shows? (Levine et al. 2021)"""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.phrases import Worded
from repana.extraction.reruns.text_model import Reader
from repana.tools.diagnostics.estimates import FEWEST, mean_row


class _Trial(NamedTuple):
    sentence: int
    ids: np.ndarray
    words: int
    spans: tuple[np.ndarray, np.ndarray]
    """The tokens of the collocation, and as many in a row elsewhere in the sentence, if there is room."""
    guessed: int
    """The place in each span."""


def shortcut_rows(
    reader: Reader, texts: Iterable[str], entries: Container[str], most: int, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """One collocation in each of the first `most` sentences that have any."""
    if reader.mask_id is None:
        raise RepanaError(f"{reader.checkpoint.name}: is not a masked language model. The shortcut gap needs one.")
    trials = list(islice(_trials(reader, texts, entries, rng), most))
    if len(trials) < FEWEST:
        raise RepanaError(
            f"The shortcut gap needs {FEWEST} sentences with a collocation, and found {len(trials)}. Add text."
        )
    examples, places, labels = [], [], []
    for trial in trials:
        for span in trial.spans:
            place = span[[trial.guessed]]
            for hidden in (span, place):
                examples.append(np.where(np.isin(np.arange(len(trial.ids)), hidden), reader.mask_id, trial.ids))
                places.append(place)
                labels.append(trial.ids[place])
    losses = reader.losses(examples, places, labels, "Shortcut gap").reshape(-1, 2, 2)
    gaps, controls = (losses[..., 0] - losses[..., 1]).T
    sentences, words = np.array([(trial.sentence, trial.words) for trial in trials]).T
    rows = []
    for group, own in {"all": words > 0, "2 words": words == 2, "3 to 5 words": words > 2}.items():
        if own.sum() >= FEWEST:
            rows.append(mean_row(reader, "shortcut_gap", gaps[own], sentences[own], controls[own].mean(), group))
            rows.append(mean_row(reader, "excess_gap", (gaps - controls)[own], sentences[own], 0, group))
    return rows


def _trials(
    reader: Reader, texts: Iterable[str], entries: Container[str], rng: np.random.Generator
) -> Iterator[_Trial]:
    for number, text in enumerate(texts):
        (encoded,) = reader.encoder.sources([text])
        ordinary = np.flatnonzero([not token.special for token in encoded.tokens])
        worded = Worded.of(text, np.array([encoded.tokens[place].end for place in ordinary]))
        if encoded.cut or not (matches := worded.matches(entries)):
            continue
        start, end = matches[rng.integers(len(matches))]
        span = ordinary[(start <= worded.of_token) & (worded.of_token < end)]
        if 1 < len(span) < len(ordinary):
            rows = np.lib.stride_tricks.sliding_window_view(ordinary, len(span))
            apart = rows[~np.isin(rows, span).any(1)]
            control = rng.choice(apart if len(apart) else rows)
            ids = np.array([token.id for token in encoded.tokens])
            yield _Trial(number, ids, end - start, (span, control), int(rng.integers(len(span))))
