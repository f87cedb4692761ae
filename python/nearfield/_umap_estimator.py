"""UMAP as a scikit-learn estimator."""

from typing import Any, Self

from nearfield import _umap
from nearfield._arguments import FilePath, RandomState
from nearfield._estimator import Estimator
from nearfield._families import Array
from nearfield._neighbors import NeighborGraph


class UMAP(Estimator):
    """A map in which rows stay near their neighbours. umap-learn's parameters keep their meanings.

    Parameters
    ----------
    n_neighbors : int
        Counts the row itself.
    n_components : int
    metric : "euclidean" or "cosine"
    min_dist, spread : float
    n_epochs : int or None
        None is 500 for up to 10,000 rows, and 200 for more.
    init : "spectral", "pca", "random" or array of shape (n_samples, n_components)
    learning_rate, repulsion_strength, negative_sample_rate, set_op_mix_ratio, local_connectivity, a, b
    precomputed_knn : NeighborGraph, or umap-learn's (indices, distances)
    recall, n_cells, overlap, checkpoint
        As for `knn_graph`.
    random_state, device, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    embedding_ : array of the kind that was fitted, on its device
    recall_ : float or None
        Of the neighbour graph. None where the neighbours came as a pair of arrays.
    """

    __module__ = "nearfield"  # pickles name the public class

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        metric: str = "euclidean",
        min_dist: float = 0.1,
        spread: float = 1.0,
        n_epochs: int | None = None,
        init: str | Array = "spectral",
        learning_rate: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        a: float | None = None,
        b: float | None = None,
        precomputed_knn: NeighborGraph | tuple[Any, ...] | None = None,
        recall: float = 0.98,
        n_cells: int | None = None,
        overlap: int | None = None,
        checkpoint: FilePath | None = None,
        random_state: RandomState = 0,
        device: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        **unsupported: Any,
    ) -> None:
        if unsupported:
            raise ValueError(f"nearfield's UMAP does not support {', '.join(unsupported)}")
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.min_dist = min_dist
        self.spread = spread
        self.n_epochs = n_epochs
        self.init = init
        self.learning_rate = learning_rate
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.a = a
        self.b = b
        self.precomputed_knn = precomputed_knn
        self.recall = recall
        self.n_cells = n_cells
        self.overlap = overlap
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Array, y: Any = None) -> Self:
        if y is not None:
            raise ValueError("y was given, but nearfield's UMAP does not support supervised fits")
        call = self._call()
        rows = call.view("X", X)
        parameters = self.get_params(deep=False)
        for taken in ("device", "memory_limit", "n_jobs", "verbose"):
            del parameters[taken]
        embedding, report = _umap.fit(call, rows, **parameters)
        self._remember_columns(X, rows.shape[1])
        self.embedding_ = embedding
        self.recall_ = report.recall or getattr(self.precomputed_knn, "recall", None)
        self._a, self._b = report.a, report.b
        return self

    def fit_transform(self, X: Array, y: Any = None) -> Array:
        return self.fit(X, y).embedding_

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])
