"""Pure functions of tensors or numpy arrays. Results come back as the kind of array that went in."""

from repana.measures.clustering import kmeans
from repana.measures.geometry import uniformity
from repana.measures.information import mutual_information
from repana.measures.neighbours import nearest_neighbours
from repana.measures.similarity import cka, pwcca

__all__ = ["cka", "kmeans", "mutual_information", "nearest_neighbours", "pwcca", "uniformity"]
