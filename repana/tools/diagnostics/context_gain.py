"""Measure how much a related sentence in the context helps a model predict a sentence (Levine et al. 2022)."""

from collections.abc import Sequence
from itertools import chain, dropwhile
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.phrases import runs_of_words
from repana.extraction.reruns.text_model import TextModel
from repana.tools.diagnostics.estimates import MIN_SAMPLES, mean_row
from repana.training.objectives.token_targets import SELECTED_SHARE

_MAX_PAIR_TOKENS = 256
_OVERLAP_BANDS = {"overlap under 15%": 0.0, "15% to 30%": 0.15, "30% to 50%": 0.3, "50% and over": 0.5}


def gain_rows(
    text_model: TextModel, sentences: Sequence[str], neighbours: Sequence[str], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return result rows for the context gain, overall and by band of word overlap.

    A sentence's gain is its loss per token after an unrelated context minus its loss after its own neighbour. The
    unrelated context is another sentence's neighbour of similar length.
    """
    contexts = [[token.id for token in encoded.tokens] for encoded in text_model.encoder.sources(neighbours)]
    by_length = np.lexsort((rng.random(len(contexts)), np.array([len(context) for context in contexts])))
    unrelated = np.roll(by_length, 1)[np.argsort(by_length)]
    examples, positions, labels, kept = [], [], [], []
    for number, encoded in enumerate(text_model.encoder.sources([f" {sentence}" for sentence in sentences])):
        tokens, context_indices = (
            list(dropwhile(lambda token: token.special, encoded.tokens)),
            (unrelated[number], number),
        )
        ids, predicted = (
            np.array([token.id for token in tokens]),
            np.flatnonzero([not token.special for token in tokens]),
        )
        sizes = [len(contexts[other]) for other in context_indices]
        limit = min(_MAX_PAIR_TOKENS, text_model.encoder.limit or np.inf)
        if not len(predicted) or not min(sizes) or len(ids) + max(sizes) > limit:
            continue
        if neighbours[context_indices[0]] in (sentences[number], neighbours[number]):
            continue
        inputs = ids.copy()
        if text_model.mask_id is not None:
            predicted = rng.permutation(predicted)[: max(1, round(SELECTED_SHARE * len(predicted)))]
            inputs[predicted] = text_model.mask_id
        kept.append(number)
        for other in context_indices:
            examples.append(np.concatenate([contexts[other], inputs]))
            # A causal model predicts each token from the position before it.
            positions.append(len(contexts[other]) + predicted - (1 if text_model.causal else 0))
            labels.append(ids[predicted])
    if len(kept) < MIN_SAMPLES:
        raise RepanaError(
            f"The context gain needs {MIN_SAMPLES} related pairs that fit the model, but found {len(kept)}.",
            hint="Add text.",
        )
    losses = text_model.losses(examples, positions, labels, "Gain from context") / [len(label) for label in labels]
    gains, anchors = losses[::2] - losses[1::2], np.array(kept)
    bands = (
        np.digitize([_word_overlap(sentences[row], neighbours[row]) for row in kept], list(_OVERLAP_BANDS.values())) - 1
    )
    groups = {"all": bands >= 0} | {name: bands == band for band, name in enumerate(_OVERLAP_BANDS)}
    return [
        mean_row(text_model, "context_gain", gains[in_group], anchors[in_group], 0, group)
        for group, in_group in groups.items()
        if in_group.sum() >= MIN_SAMPLES
    ]


def _word_overlap(sentence: str, context: str) -> float:
    """Return the fraction of the sentence's distinct words that also occur in the context."""
    sentence_words, context_words = (set(chain.from_iterable(runs_of_words(text))) for text in (sentence, context))
    return len(sentence_words & context_words) / max(1, len(sentence_words))
