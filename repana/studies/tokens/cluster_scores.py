"""Scores the mutual information between the k-means clusters of states and their labels."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from repana.measures.clustering import Read, cluster
from repana.measures.information import entropy, mutual_information
from repana.studies.phrases import bands, swapped_chance
from repana.studies.rows import Row
from repana.studies.subject import Subject

MIN_ROWS_PER_CLUSTER = 50
SATURATED = 0.99
AXIS = "Mutual information (nats)"


@dataclass(frozen=True)
class ClusterSettings:
    """The settings of a clustering, which become columns of the result table."""

    types: int
    clusters: int
    method: str


def method_caption(subject: Subject) -> str:
    """Return the caption sentences that explain the estimator."""
    return (
        f"Plug-in mutual information between a state's k-means cluster and a token. {swapped_chance(subject.modality)} "
        f"The ceiling is the tokens' entropy. {bands(subject.modality)}"
    )


def score_clusters(
    subject: Subject, layer: int, read: Read, rows: np.ndarray, labels: dict[str, np.ndarray], settings: ClusterSettings
) -> Iterator[Row]:
    """Cluster states once, and yield the mutual information with each labelling.

    Args:
        subject: The subject that the rows belong to.
        layer: The layer that the states come from.
        read: A function from indices into `rows` to their states.
        rows: The token rows.
        labels: For each measure, an integer label per row. A label of -1 leaves its row out.
        settings: How to cluster.
    """
    clustering = cluster(
        lambda indices: read(indices).to(subject.states.device),
        len(rows),
        settings.clusters,
        subject.options.seed,
        settings.method,
    )
    for measure, all_labels in labels.items():
        known = all_labels >= 0
        clusters, label = clustering.labels.cpu().numpy()[known], all_labels[known]
        replicates = subject.replicates(mutual_information, rows[known], clusters, label)
        pairings = subject.sampler.pairings(rows[known])
        chance = float(np.mean([mutual_information(clusters, label[pairing]) for pairing in pairings]))
        ceiling = {"ceiling": entropy(label), "saturated": bool(replicates[0] >= SATURATED * entropy(label))}
        row = subject.row(layer, measure, replicates, chance, len(label))
        yield row | ceiling | asdict(settings) | {"clusters_used": clustering.clusters_used}
