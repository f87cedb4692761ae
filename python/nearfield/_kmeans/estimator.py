"""k-means as a scikit-learn estimator."""

from ctypes import POINTER, c_double, pointer, sizeof
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from nearfield._binding import abi, limits
from nearfield._binding.arguments import (
    Devices,
    FilePath,
    RandomState,
    choice,
    file_path,
    integer,
    real,
    saved_seed,
)
from nearfield._binding.arrays import IDS
from nearfield._binding.column_names import align_columns, from_c, to_c
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.owned import Owner
from nearfield._estimator import SavedTransformer, view_rows
from nearfield._io.container import file_call, saved_bytes
from nearfield._kmeans import functional
from nearfield._neighbors.exact import all_distances

_ALGORITHMS = dict.fromkeys(("lloyd", "elkan"), 0)


class KMeans(ClusterMixin, SavedTransformer):
    """Lloyd's algorithm, with exact assignments, on dense or sparse rows.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        A callable returns such an array, given `X`, `n_clusters` and a `random_state`.
    n_init : int or "auto"
        The best of this many seedings is kept. "auto" is 10 for "random" or a callable, and otherwise 1.
    max_iter : int
    tol : float
        Stops once the centres' squared shifts sum to at most `tol` times the columns' mean variance.
    metric : "euclidean" or "cosine"
        Cosine normalises rows and centres.
    balanced : bool
        Places the centres for clusters of similar weight, as far as nearest-centre labels allow. `tol` then
        bounds the sizes' variance over their squared mean, and the most even of `n_init` runs is kept.
    algorithm, copy_x
        Accepted from scikit-learn. Its algorithms give the same clusters, and the input is never changed.
    random_state, device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the kind that was fitted, on its device
    inertia_ : float
        The weighted sum of squared Euclidean distances, or of cosine distances, to the nearest centres.
    n_iter_ : int
    """

    __module__ = "nearfield"  # pickles name the public class

    _FITTED = (
        "cluster_centers_",
        "labels_",
        "inertia_",
        "n_iter_",
        "n_features_in_",
        "feature_names_in_",
        "_counts",
    )

    _counts: np.ndarray | None = None  # each cluster's weight, where that is not the count of its `labels_`

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: functional.Init = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        balanced: bool = False,
        algorithm: str = "lloyd",
        copy_x: bool = True,
        random_state: RandomState = 0,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.balanced = balanced
        self.algorithm = algorithm
        self.copy_x = copy_x
        self.random_state = random_state
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Self:
        with self._collective_call() as call:
            limits.check_at_most_rows("n_clusters", self.n_clusters, "X", X)
            rows = view_rows(call, X, sparse=True)
            result, counts = functional.fit(
                call,
                X,
                "X",
                rows,
                self.n_clusters,
                self.init,
                self._options(),
                sample_weight,
                self.random_state,
                counted=sample_weight is not None,
            )
        self._remember_columns(X, rows.shape[1])
        return self._take(result, counts)

    def partial_fit(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Self:
        """Takes in a batch: each centre moves to the mean of all the rows that have been nearest to it.

        The first batch is simply fitted. `labels_` and `inertia_` are the latest batch's.
        """
        if self.balanced:
            raise ValueError("balanced is True, but partial_fit moves each centre to the mean of its rows")
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        with self._collective_call() as call:
            rows, counts = self._view_like_fitted(call, X, sparse=True), self._cluster_weights()
            options = self._options()
            options.partial = True
            result = functional.run(
                call, rows, len(counts), self.cluster_centers_, options, sample_weight, counts
            )
        return self._take(result, counts)

    def fit_predict(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Array:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Array:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Array) -> Array:
        """The nearest centre to each row."""
        return self._assign(X, None)[0]

    def score(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> float:
        """Minus the inertia of `X`, so that greater is better."""
        return -self._assign(X, sample_weight)[1]

    def transform(self, X: Array) -> Array:
        """The distance from each row to every centre."""
        check_is_fitted(self)
        call = self._call()
        return all_distances(
            call, self.cluster_centers_, self._view_like_fitted(call, X, sparse=True), self.metric
        )

    def save(self, path: FilePath) -> None:
        """Writes a file for `nearfield.load`. An older one is replaced in one step, and only on success."""
        check_is_fitted(self)
        self._write(path, with_parameters=True)

    def _options(self) -> abi.KMeansOptions:
        choice("algorithm", self.algorithm, _ALGORITHMS)
        return functional.options_of(self.metric, self.n_init, self.max_iter, self.tol, self.balanced)

    def _take(self, result: functional.KMeansResult, counts: np.ndarray | None) -> Self:
        self.labels_, self.cluster_centers_, self.inertia_, self.n_iter_ = result
        self._counts = counts
        return self

    def _cluster_weights(self) -> np.ndarray:
        """A new array. Centres that were set by hand, in another number, weigh nothing."""
        clusters, counts = len(self.cluster_centers_), self._counts
        if counts is None:
            counts = np.bincount(to_host(getattr(self, "labels_", np.zeros(0, int))), minlength=clusters)
        return counts.astype(np.float64) if len(counts) == clusters else np.zeros(clusters)

    def _write(self, path: FilePath, with_parameters: bool = False) -> None:
        call, names = file_call(), getattr(self, "feature_names_in_", None)
        centers = call.view("cluster_centers_", to_host(self.cluster_centers_))
        labels = call.view("labels_", to_host(self.labels_), IDS, (1,), one_column=True)
        model = abi.KMeansModel(
            sizeof(abi.KMeansModel),
            centers=pointer(centers.matrix),
            labels=pointer(labels.matrix),
            inertia=real("inertia_", self.inertia_),
            n_iter=integer("n_iter_", self.n_iter_),
            column_names=to_c(names, centers.shape[1]),
        )
        options = self._options() if with_parameters else functional.options_of("euclidean", 1, 1, 0, False)
        if self._counts is not None:
            options.counts = self._cluster_weights().ctypes.data_as(POINTER(c_double))
        if with_parameters:
            options.seed, model.fresh_seed = saved_seed(self.random_state)
            if isinstance(self.init, str):
                options.init = choice("init", self.init, abi.KMEANS_INITS)
            elif not callable(self.init):
                init = align_columns("init", self.init, None if names is None else tuple(names), "X")
                initial = call.view("init", to_host(init))
                options.start = pointer(initial.matrix)
            model.n_clusters = integer("n_clusters", self.n_clusters)
        model.options = pointer(options)
        call.run("nf_kmeans_save", model, file_path("path", path))

    def _read(self, path: FilePath, mmap: bool = False) -> dict[str, Any]:
        """It is small, so it is never mapped."""
        owner = Owner(POINTER(abi.KMeansModel)(), abi.library().nf_kmeans_free)
        file_call().run("nf_kmeans_load", file_path("path", path), owner.handle)
        model = owner.handle.contents
        options, width = model.options.contents, model.centers.contents.columns
        self.cluster_centers_ = owner.view(model.centers.contents).copy()
        self.labels_ = owner.view(model.labels.contents).flatten()
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter
        self._counts = np.array(options.counts[: len(self.cluster_centers_)]) if options.counts else None
        self._restore_columns(width, from_c(model.column_names, width))
        initial = owner.view(options.start.contents).copy() if options.start else None
        return {
            "n_clusters": model.n_clusters,
            "init": abi.name_of(options.init, abi.KMEANS_INITS) if initial is None else initial,
            "n_init": "auto" if options.n_init == abi.AUTO_N_INIT else options.n_init,
            "max_iter": options.max_iter,
            "tol": options.tol,
            "metric": abi.name_of(options.metric, abi.DISTANCES),
            "balanced": bool(options.balanced),
            "random_state": None if model.fresh_seed else options.seed,
        }

    def _pickled_fit(self) -> dict[str, Any]:
        """Users also set `cluster_centers_` by hand, or delete `labels_`. What they leave may make no file,
        and is then pickled as it is: it is all public."""
        try:
            check_is_fitted(self)
            return {"_file": saved_bytes(self._write)}
        except (AttributeError, ValueError):
            return {}

    def _assign(self, X: Array, sample_weight: Array | None) -> tuple[Array, float]:
        with self._collective_call() as call:
            check_is_fitted(self)
            rows = self._view_like_fitted(call, X, sparse=True)
            return functional.predict(call, rows, self.cluster_centers_, self.metric, sample_weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            KMeans().get_params() | state
        )  # for the parameters that an earlier release lacked

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.balanced
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])
