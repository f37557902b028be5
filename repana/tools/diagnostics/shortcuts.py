"""Measure how much easier a token is to predict when the rest of its collocation is visible (Levine et al. 2021)."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.phrases import Worded
from repana.extraction.reruns.text_model import TextModel
from repana.tools.diagnostics.estimates import MIN_SAMPLES, mean_row


class _Case(NamedTuple):
    """One collocation in one sentence, with a control span."""

    sentence: int
    ids: np.ndarray
    words: int
    """The number of words in the collocation."""
    spans: tuple[np.ndarray, np.ndarray]
    """The token positions of the collocation, and of an equally long span, disjoint from it if possible."""
    target: int
    """The index, within each span, of the token to predict."""


def shortcut_rows(
    text_model: TextModel, texts: Iterable[str], phrases: Container[str], max_sentences: int, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return result rows for the shortcut gap, using one collocation from each of up to `max_sentences` texts.

    The gap is a token's loss when its whole span is masked minus its loss when only the token is masked. The chance
    level is the gap of the control spans.
    """
    if text_model.mask_id is None:
        raise RepanaError(
            f"{text_model.checkpoint.name}: is not a masked language model.", hint="The shortcut gap needs one."
        )
    cases = list(islice(_sample_cases(text_model, texts, phrases, rng), max_sentences))
    if len(cases) < MIN_SAMPLES:
        raise RepanaError(
            f"The shortcut gap needs {MIN_SAMPLES} sentences with a collocation, but found {len(cases)}.",
            hint="Add text.",
        )
    examples, positions, labels = [], [], []
    for case in cases:
        for span in case.spans:
            position = span[[case.target]]
            for masked in (span, position):
                examples.append(np.where(np.isin(np.arange(len(case.ids)), masked), text_model.mask_id, case.ids))
                positions.append(position)
                labels.append(case.ids[position])
    losses = text_model.losses(examples, positions, labels, "Shortcut gap").reshape(-1, 2, 2)
    gaps, controls = (losses[..., 0] - losses[..., 1]).T
    sentences, words = np.array([(case.sentence, case.words) for case in cases]).T
    rows = []
    for group, in_group in {"all": words > 0, "2 words": words == 2, "3 to 5 words": words > 2}.items():
        if in_group.sum() >= MIN_SAMPLES:
            rows.append(
                mean_row(
                    text_model, "shortcut_gap", gaps[in_group], sentences[in_group], controls[in_group].mean(), group
                )
            )
            rows.append(mean_row(text_model, "excess_gap", (gaps - controls)[in_group], sentences[in_group], 0, group))
    return rows


def _sample_cases(
    text_model: TextModel, texts: Iterable[str], phrases: Container[str], rng: np.random.Generator
) -> Iterator[_Case]:
    """Yield a case with a random collocation and target token for each text that has a collocation."""
    for number, text in enumerate(texts):
        (encoded,) = text_model.encoder.sources([text])
        ordinary = np.flatnonzero([not token.special for token in encoded.tokens])
        worded = Worded.of(text, np.array([encoded.tokens[position].end for position in ordinary]))
        if encoded.cut or not (matches := worded.matches(phrases)):
            continue
        start, end = matches[rng.integers(len(matches))]
        span = ordinary[(start <= worded.of_token) & (worded.of_token < end)]
        if 1 < len(span) < len(ordinary):
            rows = np.lib.stride_tricks.sliding_window_view(ordinary, len(span))
            apart = rows[~np.isin(rows, span).any(1)]
            control = rng.choice(apart if len(apart) else rows)
            ids = np.array([token.id for token in encoded.tokens])
            yield _Case(number, ids, end - start, (span, control), int(rng.integers(len(span))))
