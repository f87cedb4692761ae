"""k-means as a scikit-learn estimator."""

from typing import Any, Self

from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from nearfield import _kmeans
from nearfield._arguments import RandomState
from nearfield._estimator import Estimator
from nearfield._families import Array
from nearfield._neighbors import all_distances


class KMeans(ClusterMixin, Estimator):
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
        Splits the rows hierarchically, into clusters of similar size.
    random_state, device, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the kind that was fitted, on its device
    inertia_ : float
        The weighted sum of squared Euclidean distances, or of cosine distances, to the nearest centres.
    n_iter_ : int
    """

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
        device: str = "auto",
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
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Array, y: Any = None, sample_weight: Array | None = None) -> Self:
        call = self._call()
        rows = call.view("X", X)
        result = _kmeans.fit(
            call,
            rows,
            self.n_clusters,
            self.init,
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

    def _assign(self, X: Array, sample_weight: Array | None) -> tuple[Array, float]:
        check_is_fitted(self)
        call = self._call()
        rows = self._view_like_fitted(call, X)
        return _kmeans.predict(call, rows, self.cluster_centers_, self.metric, sample_weight)

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])
