"""The mutual information between the k-means clusters of some states and their labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from repana.measures.clustering import Read, cluster
from repana.measures.information import entropy, mutual_information
from repana.studies.base import BANDS
from repana.studies.subject import Row, Subject

FEWEST_ROWS_PER_CLUSTER = 50
SATURATED = 0.99
_SHUFFLES = 3
AXIS = "Mutual information (nats)"
METHOD = (
    "Plug-in mutual information between a state's k-means cluster and a token. Chance is the same with the tokens "
    f"shuffled, and the ceiling is their entropy. {BANDS}"
)


def score(
    subject: Subject, layer: int, read: Read, rows: np.ndarray, labels: dict[str, np.ndarray], settings: dict[str, Any]
) -> Iterator[Row]:
    """One clustering against each labelling. A label of -1 leaves its row out."""
    how = settings["clusters"], subject.settings.seed, settings["method"]
    clustering = cluster(lambda places: read(places).to(subject.device), len(rows), *how)
    for measure, label in labels.items():
        known = label >= 0
        clusters, label = clustering.labels.cpu().numpy()[known], label[known]
        replicates = subject.replicates(mutual_information, rows[known], clusters, label)
        rng = subject.rng("information shuffles")
        # A class belongs to a whole image, so it is shuffled among images.
        units = subject.tokens["sentence"].to_numpy()[rows[known]] if measure == "class" else np.arange(len(label))
        _, first, unit = np.unique(units, return_index=True, return_inverse=True)
        shuffles = (rng.permutation(label[first])[unit] for _ in range(_SHUFFLES))
        chance = float(np.mean([mutual_information(clusters, shuffled) for shuffled in shuffles]))
        limit = {"ceiling": entropy(label), "saturated": bool(replicates[0] >= SATURATED * entropy(label))}
        row = subject.row(layer, measure, replicates, chance, len(label))
        yield row | limit | settings | {"clusters_used": clustering.clusters_used}
