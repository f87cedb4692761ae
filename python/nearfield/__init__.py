"""Cluster, link, map and search large sets of vectors, on CPUs and GPUs."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearfield._cluster import Communities, Duplicates, Topics, duplicates, leiden, outliers, topics
from nearfield._index import Index
from nearfield._io.readers import Dataset, read, read_sparse
from nearfield._kmeans import KMeansResult, kmeans
from nearfield._load import load
from nearfield._neighbors import NeighborGraph, Neighbors, knn, knn_graph, within
from nearfield._propagate import Propagation, propagate
from nearfield._sparse import SparseMatrix

if TYPE_CHECKING:
    from nearfield._cluster.hdbscan import HDBSCAN
    from nearfield._kmeans.estimator import KMeans
    from nearfield._map.map import Map, Placement
    from nearfield._neighbors.estimators import KNeighborsTransformer, NearestNeighbors
    from nearfield._pca.estimator import PCA
    from nearfield._umap.estimator import UMAP

    __version__: str

__all__ = [
    "HDBSCAN",
    "PCA",
    "UMAP",
    "Communities",
    "Dataset",
    "Duplicates",
    "Index",
    "KMeans",
    "KMeansResult",
    "KNeighborsTransformer",
    "Map",
    "NearestNeighbors",
    "NeighborGraph",
    "Neighbors",
    "Placement",
    "Propagation",
    "SparseMatrix",
    "Topics",
    "duplicates",
    "kmeans",
    "knn",
    "knn_graph",
    "leiden",
    "load",
    "outliers",
    "propagate",
    "read",
    "read_sparse",
    "topics",
    "within",
]

for _result in (
    Communities,
    Dataset,
    Duplicates,
    KMeansResult,
    NeighborGraph,
    Neighbors,
    Propagation,
    Topics,
):
    _result.__module__ = __name__  # pickles name the public class
for _function in (
    duplicates,
    kmeans,
    knn,
    knn_graph,
    leiden,
    load,
    outliers,
    propagate,
    read,
    read_sparse,
    topics,
    within,
):
    _function.__module__ = __name__

# Release 1.0.0 pickled a function, such as one in a pipeline, under its private module. These are gone.
for _module in ("_container", "_read", "_read._sparse", "_read._vectors"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]

# The estimators import scikit-learn, which takes most of a second. A map needs the code that draws it.
_ON_FIRST_USE = {"HDBSCAN": "_cluster.hdbscan", "KMeans": "_kmeans.estimator", "UMAP": "_umap.estimator"}
_ON_FIRST_USE["PCA"] = "_pca.estimator"
_ON_FIRST_USE |= dict.fromkeys(("Map", "Placement"), "_map.map")
_ON_FIRST_USE |= dict.fromkeys(("KNeighborsTransformer", "NearestNeighbors"), "_neighbors.estimators")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("nearfield._binding.abi").library().nf_version().decode()
    if name in _ON_FIRST_USE:
        return getattr(import_module(f"nearfield.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'nearfield' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
