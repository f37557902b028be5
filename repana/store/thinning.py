"""Describe the states that a thin store keeps: only those that the run's studies will read."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repana.store.reader import StackStates
from repana.store.sites import BLOCK, Layer, Site


class StateRequest(NamedTuple):
    """States that a study will read: at some sites, those of some token rows, or of all sentences when pooled."""

    layers: Sequence[Layer | Site]
    rows: np.ndarray | None = None
    poolings: Sequence[str] = ()


@dataclass(frozen=True)
class Kept:
    """The states of one stack that a thin store keeps."""

    sites: list[Site]
    rows: np.ndarray
    """For each row of the token table, whether its state is kept."""
    poolings: list[str]

    @classmethod
    def for_all(cls, state_requests: Iterable[StateRequest], stack: StackStates) -> "Kept":
        """Return a selection that covers all the requests."""
        sites, rows, poolings = set[Site](), np.zeros(len(stack.tokens), dtype=bool), set[str]()
        for request in state_requests:
            for place in request.layers:
                sites.add(
                    stack.stored_site(place.layer, place.kind) if isinstance(place, Site) else stack.stored_site(place)
                )
            poolings.update(request.poolings)
            if request.rows is not None:
                rows[request.rows] = True
        return cls(sorted(sites, key=str), rows, sorted(poolings))


def hash_kept(kept: Mapping[str, Kept]) -> str:
    """Return a hash of which states each stack keeps. It shows whether a thin store's shards can be reused."""
    digest = hashlib.sha256()
    for stack, states in kept.items():
        names = [site.layer if site.kind == BLOCK else str(site) for site in states.sites]
        digest.update(repr((stack, names, states.poolings)).encode() + states.rows.tobytes())
    return digest.hexdigest()
