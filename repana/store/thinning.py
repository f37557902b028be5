"""Describe the states that a thin store keeps: only those that the run's studies will read."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repana.store.reader import StackStates
from repana.store.sites import Layer


class Reading(NamedTuple):
    """States that a study will read: in some layers, those of some token rows, or of all sentences when pooled."""

    layers: Sequence[Layer]
    rows: np.ndarray | None = None
    poolings: Sequence[str] = ()


@dataclass(frozen=True)
class Kept:
    """The states of one stack that a thin store keeps."""

    layers: list[Layer]
    rows: np.ndarray
    """For each row of the token table, whether its state is kept."""
    poolings: list[str]

    @classmethod
    def for_all(cls, readings: Iterable[Reading], stack: StackStates) -> "Kept":
        """Return a selection that covers all the readings."""
        layers, rows, poolings = set[Layer](), np.zeros(len(stack.tokens), dtype=bool), set[str]()
        for reading in readings:
            layers.update(map(stack.stored_name, reading.layers))
            poolings.update(reading.poolings)
            if reading.rows is not None:
                rows[reading.rows] = True
        return cls(sorted(layers, key=str), rows, sorted(poolings))


def hash_kept(kept: Mapping[str, Kept]) -> str:
    """Return a hash of the selection, which shows whether existing thin shards can be reused."""
    digest = hashlib.sha256()
    for stack, states in kept.items():
        digest.update(repr((stack, states.layers, states.poolings)).encode() + states.rows.tobytes())
    return digest.hexdigest()
