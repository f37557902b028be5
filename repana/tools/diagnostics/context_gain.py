"""How much does a model gain from a related sentence before the one that it predicts? (Levine et al. 2022)"""

from collections.abc import Sequence
from itertools import chain, dropwhile
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.phrases import runs_of_words
from repana.extraction.reruns.text_model import Reader
from repana.tools.diagnostics.estimates import FEWEST, mean_row
from repana.training.objectives.token_targets import SELECTED_SHARE

_LONGEST_PAIR = 256
_OVERLAPS = {"overlap under 15%": 0.0, "15% to 30%": 0.15, "30% to 50%": 0.3, "50% and over": 0.5}


def gain_rows(
    reader: Reader, sentences: Sequence[str], neighbours: Sequence[str], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """A sentence's loss after another one's neighbour, of like length, less its loss after its own."""
    contexts = [[token.id for token in one.tokens] for one in reader.encoder.sources(neighbours)]
    by_length = np.lexsort((rng.random(len(contexts)), np.array([len(one) for one in contexts])))
    strangers = np.roll(by_length, 1)[np.argsort(by_length)]
    examples, places, labels, kept = [], [], [], []
    for number, encoded in enumerate(reader.encoder.sources([f" {sentence}" for sentence in sentences])):
        tokens, both = list(dropwhile(lambda token: token.special, encoded.tokens)), (strangers[number], number)
        ids, asked = np.array([token.id for token in tokens]), np.flatnonzero([not token.special for token in tokens])
        sizes = [len(contexts[other]) for other in both]
        if (
            not len(asked)
            or not min(sizes)
            or len(ids) + max(sizes) > min(_LONGEST_PAIR, reader.encoder.limit or np.inf)
        ):
            continue
        if neighbours[both[0]] in (sentences[number], neighbours[number]):
            continue
        shown = ids.copy()
        if reader.mask_id is not None:
            asked = rng.permutation(asked)[: max(1, round(SELECTED_SHARE * len(asked)))]
            shown[asked] = reader.mask_id
        kept.append(number)
        for other in both:
            examples.append(np.concatenate([contexts[other], shown]))
            places.append(len(contexts[other]) + asked - reader.causal)
            labels.append(ids[asked])
    if len(kept) < FEWEST:
        raise RepanaError(f"The gain needs {FEWEST} related pairs that fit the model, and found {len(kept)}. Add text.")
    losses = reader.losses(examples, places, labels, "Gain from context") / [len(one) for one in labels]
    gains, anchors = losses[::2] - losses[1::2], np.array(kept)
    bands = np.digitize([_overlap(sentences[n], neighbours[n]) for n in kept], list(_OVERLAPS.values())) - 1
    groups = {"all": bands >= 0} | {name: bands == band for band, name in enumerate(_OVERLAPS)}
    return [
        mean_row(reader, "context_gain", gains[own], anchors[own], 0, group)
        for group, own in groups.items()
        if own.sum() >= FEWEST
    ]


def _overlap(sentence: str, context: str) -> float:
    """The share of the sentence's distinct words that the context has."""
    own, given = (set(chain.from_iterable(runs_of_words(text))) for text in (sentence, context))
    return len(own & given) / max(1, len(own))
