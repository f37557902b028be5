"""Measures of states, as pure functions of tensors or numpy arrays. Results have the array type of the input."""

from repana.measures.clustering import kmeans
from repana.measures.dimensionality.sequences import matrix_entropy
from repana.measures.dimensionality.twonn import intrinsic_dimension
from repana.measures.geometry import alignment, effective_rank, isoscore, uniformity
from repana.measures.information import mutual_information
from repana.measures.neighbours import nearest_neighbours
from repana.measures.similarity import pwcca
from repana.measures.views.covariances import cka, procrustes, svcca
from repana.measures.views.distances import distance_correlation, mutual_knn, rsa

__all__ = [
    "alignment",
    "cka",
    "distance_correlation",
    "effective_rank",
    "intrinsic_dimension",
    "isoscore",
    "kmeans",
    "matrix_entropy",
    "mutual_information",
    "mutual_knn",
    "nearest_neighbours",
    "procrustes",
    "pwcca",
    "rsa",
    "svcca",
    "uniformity",
]
