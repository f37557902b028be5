"""Decide when a recipe gets defaults that are better than the plain ones, which older recipes and runs rely on."""

from collections.abc import Iterable
from pathlib import Path

from repana.training.folder import TRAINING

OPTIMIZER_KEYS = ("optimizer", "learning_rate")
"""A recipe that sets one of these was written for the optimizer that it names, or else for Adam."""


def began_with_adam(folders: Iterable[Path]) -> bool:
    """Return whether the folders hold training runs, none of which uses Muon. They must resume as they began."""
    identities = [TRAINING.read(folder).get("identity", {}) for folder in folders if TRAINING.holds(folder)]
    return bool(identities) and all(identity.get("optimizer") != "muon" for identity in identities)
