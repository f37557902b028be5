"""What the user can choose about the studies."""

import os
from dataclasses import dataclass

from repana._utils.errors import RepanaError, require_at_least
from repana.measures.clustering import METHODS
from repana.store.pooling import POOLINGS

SUBWORDS = ("first", "last", "mean")


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    standardize: bool = False
    types: int | None = None
    clusters: int | None = None
    words: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    subwords: str = "mean"
    later_only: bool = False
    group_by: tuple[str, ...] = ()
    split_by: str | None = None
    pair: str | None = None
    pool: str | None = None
    test_on: str | None = None
    wordnet: str | None = None
    reference: str | None = None
    """Its label."""
    kmeans: str | None = None

    def __post_init__(self) -> None:
        require_at_least(2, types=self.types, clusters=self.clusters)
        if self.subwords not in SUBWORDS:
            raise RepanaError(f"--subwords {self.subwords}: not a choice. Use one of: {', '.join(SUBWORDS)}.")
        if self.pool is not None and self.pool not in POOLINGS:
            raise RepanaError(f"--pool {self.pool}: not a choice. Use one of: {', '.join(POOLINGS)}.")
        if self.kmeans not in (None, *METHODS):
            raise RepanaError(f"--kmeans {self.kmeans}: not a choice. Use one of: {', '.join(METHODS)}.")
        object.__setattr__(self, "kmeans", None if self.kmeans == "auto" else self.kmeans)
        for name in (name for name in ("test_on", "wordnet") if getattr(self, name) is not None):
            object.__setattr__(self, name, os.fspath(getattr(self, name)))
        for name in ("words", "label", "group_by"):
            given = getattr(self, name) or ()
            items = (str(item).strip() for item in (given.split(",") if isinstance(given, str) else given))
            object.__setattr__(self, name, tuple(dict.fromkeys(filter(None, items))))
