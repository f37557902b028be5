"""The samples of token states and of summary states whose shape is measured."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from repana.store.sites import Layer
from repana.studies.subject import Subject

MOST_ROWS = 10_000
_SUMMARIES = {"cls": "first token, [CLS]", "mean": "mean", "last": "last token"}


@dataclass(frozen=True)
class Cloud:
    """The states that one `group` of a table is about."""

    name: str
    read: Callable[[Layer], Tensor]
    groups: np.ndarray
    description: str
    first: np.ndarray | None = None
    """Which rows open their sentence."""
    columns: dict[str, Any] = field(default_factory=dict)


def clouds(subject: Subject, pooling: str | None = None) -> Iterator[Cloud]:
    if not subject.stack.poolings:
        rows = sampled_tokens(subject)
        first = subject.tokens["position"].to_numpy()[rows] == 0
        read = partial(subject.states, rows=rows)
        yield Cloud(
            "tokens", read, subject.groups[rows], f"{len(rows):,} tokens", first if 0 < first.mean() < 1 else None
        )
    how, chosen = summary_pooling(subject, pooling), distinct_sentences(subject)
    description = f"{len(chosen):,} different sentences (the {_SUMMARIES[how]} of each)"
    yield Cloud(
        "sentences", lambda layer: subject.pooled(layer, how)[chosen], subject.sentence_groups[chosen], description
    )


def sampled_tokens(subject: Subject) -> np.ndarray:
    return subject.draw(subject.ordinary, MOST_ROWS, "geometry tokens")


def distinct_sentences(subject: Subject) -> np.ndarray:
    """In random order. A repeated sentence would count as a collapse of the space."""
    return subject.draw(np.flatnonzero(~subject.store.sentences["text"].duplicated()), MOST_ROWS, "geometry sentences")


def summary_pooling(subject: Subject, wanted: str | None = None) -> str:
    """[CLS] where there is one and otherwise the mean, as far as the store allows."""
    how, held = wanted or ("cls" if subject.has_cls else "mean"), subject.stack.poolings
    return how if not held or how in held else held[0]


def described(subject: Subject, sampled: list[Cloud]) -> str:
    return " and ".join(cloud.description for cloud in sampled) + f".{subject.scaling_note}"
