"""Which states a thin store keeps."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repana.store.reader import StackStates
from repana.store.sites import Layer


class Reading(NamedTuple):
    """Some layers' states of some tokens, or of every sentence."""

    layers: Sequence[Layer]
    rows: np.ndarray | None = None
    poolings: Sequence[str] = ()


@dataclass(frozen=True)
class Kept:
    """Of one stack."""

    layers: list[Layer]
    rows: np.ndarray
    """Whether each token's state is kept."""
    poolings: list[str]

    @classmethod
    def for_all(cls, readings: Iterable[Reading], stack: StackStates) -> "Kept":
        layers, rows, poolings = set[Layer](), np.zeros(len(stack.tokens), dtype=bool), set[str]()
        for reading in readings:
            layers.update(map(stack.stored_name, reading.layers))
            poolings.update(reading.poolings)
            if reading.rows is not None:
                rows[reading.rows] = True
        return cls(sorted(layers, key=str), rows, sorted(poolings))


def hash_kept(kept: Mapping[str, Kept]) -> str:
    digest = hashlib.sha256()
    for stack, own in kept.items():
        digest.update(repr((stack, own.layers, own.poolings)).encode() + own.rows.tobytes())
    return digest.hexdigest()
