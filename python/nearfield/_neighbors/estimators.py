"""scikit-learn's NearestNeighbors and KNeighborsTransformer, over `knn`, `knn_graph` and `within`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, RandomState, choice, integer, metric_code, real
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.sparse_rows import is_sparse
from nearfield._estimator import Estimator, view_rows
from nearfield._neighbors.exact import Neighbors, knn
from nearfield._neighbors.graph import knn_graph
from nearfield._neighbors.within import within

if TYPE_CHECKING:
    from scipy.sparse import sparray

_ALGORITHMS = dict.fromkeys(("auto", "ball_tree", "kd_tree", "brute"), 0)
_MODES = dict.fromkeys(("connectivity", "distance"), 0)
_MINKOWSKI = {1: "manhattan", 2: "euclidean"}


def _as_graph(distances: csr_matrix, mode: str) -> "csr_matrix | sparray":
    """In float64: scikit-learn's estimators would convert it, and lose the order within its rows."""
    distances.data = np.ones(distances.nnz) if mode == "connectivity" else distances.data.astype(np.float64)
    return csr_array(distances) if get_config().get("sparse_interface") == "sparray" else distances


def _by_rows(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.fromiter(np.split(values, offsets[1:-1]), object)


class _Neighbors(Estimator):
    """A fit only refers to the rows: every search reads them where they are."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    recall: float
    random_state: RandomState

    def _metric(self) -> str:
        if self.metric_params:
            raise ValueError(f"metric_params is {self.metric_params!r}, but nearfield's metrics take none")
        if self.metric != "minkowski":
            return abi.name_of(metric_code(self.metric, abi.NEIGHBOR_METRICS), abi.NEIGHBOR_METRICS)
        if real("p", self.p) not in _MINKOWSKI:
            raise ValueError(f"p is {self.p!r}, but must be 1 or 2")
        return _MINKOWSKI[int(self.p)]

    def _where(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("device", "comm", "memory_limit", "n_jobs", "verbose")}

    def fit(self, X: Array, y: Any = None) -> Self:
        with self._collective_call() as call:
            choice("algorithm", self.algorithm, _ALGORITHMS)
            if self.n_neighbors is not None:
                integer("n_neighbors", self.n_neighbors, 1, limits.K)
            if not 0 < real("recall", self.recall) <= 1:
                raise ValueError(f"recall is {self.recall}, but must be above 0 and at most 1")
            metric, operand = self._metric(), view_rows(call, X, sparse=True)
        rows, (count, width) = X if is_sparse(X) else operand.array, operand.shape
        probe = csr_matrix((1, width)) if is_sparse(X) else np.zeros((1, width), np.float32)
        knn(rows, probe, 1, metric=metric, **self._where())  # refuses bad values now
        self._remember_columns(X, width)
        self._rows, self.n_samples_fit_ = rows, count
        self.effective_metric_: str = metric
        self.effective_metric_params_: dict[str, Any] = {}
        return self

    def _queries(self, X: Array) -> Array:
        with self._collective_call() as call:
            operand = self._view_like_fitted(call, X, sparse=True)
        return X if is_sparse(X) else operand.array

    def _nearest(self, queries: Array, n_neighbors: int | None, include_self: bool = False) -> Neighbors:
        """Without queries, of the fitted rows among each other."""
        k = integer("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors, 1)
        if k > (most := self.n_samples_fit_ - (queries is None and not include_self)):
            raise ValueError(
                f"{k} neighbours are asked for by n_neighbors, but there are only {most} "
                f"(the fit had n_samples = {self.n_samples_fit_})"
            )
        how = {"metric": self.effective_metric_, **self._where()}
        if queries is None:
            how |= {"recall": self.recall, "include_self": include_self, "random_state": self.random_state}
            graph = knn_graph(self._rows, k, **how)
            found = Neighbors(graph.distances, graph.indices)
        else:
            found = knn(self._rows, queries, k, **how)
        if self.effective_metric_ == "precomputed" and (short := to_host(found.indices)[:, -1] < 0).any():
            raise ValueError(f"row {short.argmax()} holds fewer than the {k} neighbours that are asked for")
        return found

    def _search(self, X: Array, n_neighbors: int | None) -> Neighbors:
        check_is_fitted(self)
        if X is self._rows and self.recall < 1:
            return self._nearest(None, n_neighbors, include_self=True)
        return self._nearest(None if X is None else self._queries(X), n_neighbors)

    def _graph_of(self, found: Neighbors, mode: str) -> "csr_matrix | sparray":
        distances, indices = map(to_host, found)
        offsets = np.arange(len(indices) + 1) * indices.shape[1]
        shape = len(indices), self.n_samples_fit_
        return _as_graph(csr_matrix((distances.ravel(), indices.ravel(), offsets), shape), mode)

    def kneighbors(
        self, X: Array = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Neighbors | Array:
        """Distances and indices, nearest first. Without `X`, each fitted row's among the others."""
        found = self._search(X, n_neighbors)
        return found if return_distance else found.indices

    def kneighbors_graph(
        self, X: Array = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> "csr_matrix | sparray":
        """The same as a matrix of queries x fitted rows, which holds each "distance", or else 1."""
        choice("mode", mode, _MODES)
        return self._graph_of(self._search(X, n_neighbors), mode)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric in ("precomputed", "hellinger")
        return tags


class NearestNeighbors(_Neighbors):
    """The nearest rows, or those within a radius. scikit-learn's parameters keep their meanings.

    Parameters
    ----------
    n_neighbors : int
    radius : float
    metric : a metric of `knn`, or "minkowski" with a `p` of 1 or 2
    algorithm, leaf_size
        These choose between scikit-learn's algorithms, and change nothing here.
    recall : float
        As for `knn_graph`, where the fitted rows look for their own neighbours. Other searches are exact.
    random_state, device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.
    """

    __module__ = "nearfield"  # pickles name the public class

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        recall: float = 1.0,
        random_state: RandomState = 0,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _within(self, X: Array, radius: float | None) -> csr_matrix:
        check_is_fitted(self)
        queries, radius = (
            self._rows if X is None else self._queries(X),
            self.radius if radius is None else radius,
        )
        near = within(self._rows, queries, radius, metric=self.effective_metric_, **self._where())
        if X is not None:
            return near
        is_other = near.indices != np.repeat(np.arange(near.shape[0]), np.diff(near.indptr))
        offsets = np.concatenate([[0], np.cumsum(is_other)])[near.indptr]
        return csr_matrix((near.data[is_other], near.indices[is_other], offsets), near.shape)

    def radius_neighbors(
        self,
        X: Array = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Distances and indices, as an array for each query. They are always sorted, nearest first."""
        near = self._within(X, radius)
        indices = _by_rows(near.indices.astype(np.int64), near.indptr)
        return (_by_rows(near.data, near.indptr), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Array = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> "csr_matrix | sparray":
        """The same as a matrix of queries x fitted rows, which holds each "distance", or else 1."""
        choice("mode", mode, _MODES)
        return _as_graph(self._within(X, radius), mode)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Turns rows into their sparse neighbour graph, for scanpy or an estimator that takes one.

    Parameters
    ----------
    mode : "distance" or "connectivity"
    n_neighbors : int
        As in scikit-learn, a row of distances has one more, since each fitted row is its own first neighbour.
    recall : float
        As for `knn_graph`, in `fit_transform`. New rows get their exact neighbours.

    The others are those of `NearestNeighbors`.
    """

    __module__ = "nearfield"

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        recall: float = 1.0,
        random_state: RandomState = 0,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _count(self) -> int:
        choice("mode", self.mode, _MODES)
        return integer("n_neighbors", self.n_neighbors, 1) + (self.mode == "distance")

    def transform(self, X: Array) -> "csr_matrix | sparray":
        return self.kneighbors_graph(X, self._count(), self.mode)

    def fit_transform(self, X: Array, y: Any = None) -> "csr_matrix | sparray":
        count = self._count()
        return self.fit(X)._graph_of(self._nearest(None, count, include_self=True), self.mode)

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)
