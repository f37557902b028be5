"""Helpers for the studies that compare models."""

from functools import reduce
from typing import Any

import numpy as np

from repana.studies.subject import Subject


def later_models(subject: Subject) -> list[Subject]:
    """Return the models that come after this one in the comparison."""
    models = subject.context.models
    return models[models.index(subject) + 1 :]


def mismatch(subject: Subject, other: Subject) -> str | None:
    """Return why two models' states cannot be compared token by token, or None if they can."""
    if (subject.stack.width, subject.stack.num_layers) != (other.stack.width, other.stack.num_layers):
        return f"{other.label} has a different width or depth"
    return None if subject.columns.has_same_tokens(other.columns) else f"{other.label} has other tokens"


def shared_rows(*subjects: Subject) -> np.ndarray:
    """Return the row numbers that are in every subject's `ordinary`. The models must have the same tokens."""
    return reduce(np.intersect1d, (subject.ordinary for subject in subjects))


def sinks_column(subject: Subject) -> dict[str, Any]:
    """Return the result column `sinks`, the number of tokens left out as sinks, or no column if there are none."""
    count = len(subject.columns.ordinary) - len(subject.ordinary)
    return {"sinks": count} if count else {}
