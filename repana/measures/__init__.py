"""Measures of states, as pure functions of tensors or numpy arrays. Results have the array type of the input."""

from repana.measures.clustering import kmeans
from repana.measures.comparison import cka, rsa
from repana.measures.geometry import uniformity
from repana.measures.information import mutual_information
from repana.measures.neighbours import nearest_neighbours
from repana.measures.similarity import pwcca

__all__ = ["cka", "kmeans", "mutual_information", "nearest_neighbours", "pwcca", "rsa", "uniformity"]
