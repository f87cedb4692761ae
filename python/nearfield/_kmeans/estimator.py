"""k-means as a scikit-learn estimator."""

from ctypes import POINTER, pointer, sizeof
from typing import Any, Self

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
from nearfield._binding.column_names import align_columns, from_c, to_c, with_names
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.owned import Owner
from nearfield._estimator import SavedTransformer, view_rows
from nearfield._io.container import file_call, saved_bytes
from nearfield._kmeans import functional
from nearfield._neighbors.exact import all_distances


class KMeans(ClusterMixin, SavedTransformer):
    """Lloyd's algorithm, with exact assignments.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random" or array of shape (n_clusters, n_features)
    n_init : int
        The best of this many seedings is kept.
    max_iter : int
    tol : float
        Stops once the centres' squared shifts sum to at most `tol` times the columns' mean variance.
    metric : "euclidean" or "cosine"
        Cosine normalises rows and centres.
    balanced : bool
        Places the centres for clusters of similar weight, as far as nearest-centre labels allow. `tol` then
        bounds the sizes' variance over their squared mean, and the most even of `n_init` runs is kept.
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

    _FITTED = ("cluster_centers_", "labels_", "inertia_", "n_iter_", "n_features_in_", "feature_names_in_")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array = "k-means++",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        balanced: bool = False,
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
        self.random_state = random_state
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Self:
        with self._collective_call() as call:
            limits.check_at_most_rows("n_clusters", self.n_clusters, "X", X)
            rows = view_rows(call, X)
            result = functional.fit(
                call,
                rows,
                self.n_clusters,
                align_columns("init", self.init, with_names(X)[1], "X"),
                self.n_init,
                self.max_iter,
                self.tol,
                self.metric,
                self.balanced,
                sample_weight,
                self.random_state,
            )
        self._remember_columns(X, rows.shape[1])
        self.labels_, self.cluster_centers_, self.inertia_, self.n_iter_ = result
        return self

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
        return all_distances(call, self.cluster_centers_, self._view_like_fitted(call, X), self.metric)

    def save(self, path: FilePath) -> None:
        """Writes a file for `nearfield.load`. An older one is replaced in one step, and only on success."""
        check_is_fitted(self)
        self._write(path, with_parameters=True)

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
        if with_parameters:
            options = functional.options_of(self.metric, self.n_init, self.max_iter, self.tol, self.balanced)
            options.seed, model.fresh_seed = saved_seed(self.random_state)
            if isinstance(self.init, str):
                options.init = choice("init", self.init, abi.KMEANS_INITS)
            else:
                init = align_columns("init", self.init, None if names is None else tuple(names), "X")
                initial = call.view("init", to_host(init))
                options.start = pointer(initial.matrix)
            model.options = pointer(options)
            model.n_clusters = integer("n_clusters", self.n_clusters)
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
        self._restore_columns(width, from_c(model.column_names, width))
        initial = owner.view(options.start.contents).copy() if options.start else None
        return {
            "n_clusters": model.n_clusters,
            "init": abi.name_of(options.init, abi.KMEANS_INITS) if initial is None else initial,
            "n_init": options.n_init,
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
            rows = self._view_like_fitted(call, X)
            return functional.predict(call, rows, self.cluster_centers_, self.metric, sample_weight)

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])
