"""HDBSCAN as a scikit-learn estimator."""

from ctypes import sizeof
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from nearfield._binding import abi, limits
from nearfield._binding.arguments import (
    Devices,
    choice,
    integer,
    metric_code,
    optional_count,
    real,
)
from nearfield._binding.arrays import IDS, named_matrices
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.owned import OwnedArrays
from nearfield._estimator import Estimator, view_rows

_BRUTE_FORCE = {"auto": 0, "kd_tree": 0, "ball_tree": 0, "brute": 1}
_CENTERS = {"centroid": 1, "medoid": 2, "both": 3}
_SETTINGS = (
    "metric",
    "min_samples",
    "min_cluster_size",
    "alpha",
)  # what `predict` needs of the fit's options


class HDBSCAN(ClusterMixin, Estimator):
    """Clusters of any shape and density, with noise left out. The hierarchy is exact.

    Parameters
    ----------
    min_cluster_size : int
    min_samples : int or None
        A row's core distance is to this neighbour, counting the row itself. None is `min_cluster_size`.
    cluster_selection_epsilon : float
        Clusters that are nearer than this are merged.
    max_cluster_size : int or None
        The largest that "eom" may select.
    metric : "euclidean" or "cosine"
    alpha : float
        Distances between rows are divided by this, and core distances are not.
    algorithm : "auto", "kd_tree", "ball_tree" or "brute"
        All but "brute" use a k-d tree where the rows have few columns.
    cluster_selection_method : "eom" or "leaf"
    allow_single_cluster : bool
    store_centers : None, "centroid", "medoid" or "both"
    prediction_data : bool
        Keeps a copy of the rows for `predict`, which otherwise refers to the caller's.
    metric_params, leaf_size, copy
        As in scikit-learn's signature. The first must be empty, and the others have no effect.
    device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    labels_, probabilities_ : arrays of the kind that was fitted, on its device
        Noise has -1 and 0.
    centroids_, medoids_ : NumPy arrays, where `store_centers` asks for them
    """

    __module__ = "nearfield"  # pickles name the public class

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = False,
        *,
        prediction_data: bool = False,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.prediction_data = prediction_data
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.verbose = verbose

    def _options(self) -> abi.HdbscanOptions:
        if self.metric_params:
            raise ValueError(f"metric_params is {self.metric_params!r}, but neither metric takes any")
        centers = 0 if self.store_centers is None else choice("store_centers", self.store_centers, _CENTERS)
        return abi.HdbscanOptions(
            sizeof(abi.HdbscanOptions),
            metric=metric_code(self.metric, abi.DISTANCES),
            selection=choice("cluster_selection_method", self.cluster_selection_method, abi.SELECTIONS),
            min_cluster_size=integer("min_cluster_size", self.min_cluster_size),
            min_samples=optional_count("min_samples", self.min_samples, limits.K),
            max_cluster_size=optional_count("max_cluster_size", self.max_cluster_size),
            cluster_selection_epsilon=real("cluster_selection_epsilon", self.cluster_selection_epsilon),
            alpha=real("alpha", self.alpha),
            allow_single_cluster=bool(self.allow_single_cluster),
            brute_force=choice("algorithm", self.algorithm, _BRUTE_FORCE),
            centroids=bool(centers & _CENTERS["centroid"]),
            medoids=bool(centers & _CENTERS["medoid"]),
        )

    def fit(self, X: Array, y: Any = None) -> Self:
        with self._collective_call() as call:
            options, model = self._options(), OwnedArrays()
            limits.check_at_most_rows("min_samples", self.min_samples, "X", X)
            rows = view_rows(call, X)
            labels, probabilities = (rows.result(rows.shape[:1], name, 1) for name in ("int64", "float64"))
            call.run("nf_hdbscan", rows.matrix, options, labels.matrix, probabilities.matrix, model.handle)
        self._remember_columns(X, rows.shape[1])
        self.labels_, self.probabilities_ = rows.finish(labels), rows.finish(probabilities)
        self._data = np.array(to_host(rows.array)) if self.prediction_data else rows.array
        self._settings = {name: getattr(options, name) for name in _SETTINGS}
        self._model = model.arrays()
        for name in ("centroids", "medoids"):
            self.__dict__.pop(f"{name}_", None)
            centers = self._model.pop(name)
            if getattr(options, name):
                setattr(self, f"{name}_", centers)
        return self

    def fit_predict(self, X: Array, y: Any = None) -> Array:
        return self.fit(X).labels_

    def predict(self, X: Array) -> Array:
        """The cluster that each row would join, or -1. The clusters stay as they are."""
        with self._collective_call() as call:
            check_is_fitted(self)
            queries, rows = self._view_like_fitted(call, X), call.view("the training rows", self._data)
            parts = call.view_stored({name: part for name, part in self._model.items() if len(part)})
            options = abi.HdbscanOptions(sizeof(abi.HdbscanOptions), **self._settings)
            labels = queries.result(queries.shape[:1], "int64", 1)
            call.run(
                "nf_hdbscan_predict",
                rows.matrix,
                options,
                named_matrices(parts),
                queries.matrix,
                labels.matrix,
            )
            return queries.finish(labels)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The labels that DBSCAN would give with `eps=cut_distance`, but with its border rows as noise."""
        check_is_fitted(self)
        call = self._call()
        like = call.view("labels_", self.labels_, IDS, (1,), one_column=True)
        linkage, labels = call.view("linkage", self._model["linkage"]), like.result(like.shape, "int64", 1)
        distance, least = real("cut_distance", cut_distance), integer("min_cluster_size", min_cluster_size)
        call.run("nf_hdbscan_cut", linkage.matrix, distance, least, labels.matrix)
        return like.finish(labels)
