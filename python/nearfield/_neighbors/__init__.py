"""Exact neighbours, and the k-nearest-neighbour graph."""

from nearfield._neighbors.exact import Neighbors, knn
from nearfield._neighbors.graph import NeighborGraph, knn_graph
from nearfield._neighbors.within import within

__all__ = ["NeighborGraph", "Neighbors", "knn", "knn_graph", "within"]
