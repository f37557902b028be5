"""States laid out in two dimensions, as rows of a result table."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from repana.store.sites import Layer
from repana.studies.subject import Subject

MOST_POINTS = 500
FEWEST_POINTS = 30


def picture_rows(
    subject: Subject, layer: Layer, method: str, states: Tensor, points: pd.DataFrame
) -> list[dict[str, Any]]:
    """A row for each point, with the columns of `points`. Its `value` is the whole picture's trustworthiness."""
    from sklearn.manifold import trustworthiness

    from repana.measures.embedding import embed

    flat = embed(states.numpy(), method, subject.settings.seed)
    shuffled = subject.rng("pairing").permutation(flat)
    kept, chance = (round(trustworthiness(states.numpy(), one, n_neighbors=10), 3) for one in (flat, shuffled))
    panel, flat = subject.row(layer, method, [kept], chance, len(flat)), flat - flat.mean(0)
    flat = (flat / max(np.abs(flat).max(), 1e-30)).astype(float).round(3)
    return [panel | point for point in points.assign(x=flat[:, 0], y=flat[:, 1]).to_dict("records")]
