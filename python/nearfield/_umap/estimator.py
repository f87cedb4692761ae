"""UMAP as a scikit-learn estimator."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ParamSpec, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearfield._binding import limits
from nearfield._binding.arguments import Devices, FilePath, RandomState, choice, integer
from nearfield._binding.call import Call
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.labels import numbered
from nearfield._binding.sparse_rows import is_sparse
from nearfield._estimator import SavedTransformer, view_rows
from nearfield._io.container import saved_bytes
from nearfield._neighbors.graph import NeighborGraph, knn_graph
from nearfield._umap import file, functional

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_Parameters = ParamSpec("_Parameters")


def _refusing_others(init: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    """umap-learn has more parameters. `**others` could refuse them, but scikit-learn would count it."""
    known = inspect.signature(init).parameters

    @functools.wraps(init)
    def checked(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> None:
        if others := [name for name in keywords if name not in known]:
            raise ValueError(f"nearfield's UMAP does not support {', '.join(others)}")
        init(*arguments, **keywords)

    return checked


def _labels(y: Any, rows: int, target_metric: str) -> np.ndarray:
    """A copy on the host, which outlives the fit so that `graph_` can be found again."""
    if target_metric == "categorical":
        return numbered("y", y, rows)
    if is_sparse(y) or np.ma.is_masked(y):
        raise ValueError(
            "y is sparse or has masked values, but continuous targets must be dense and all known"
        )
    targets = np.array(to_host(y))
    if targets.shape[:1] != (rows,):
        raise ValueError(f"y has shape {targets.shape}, but must have a target for each of {rows} rows")
    return targets


class UMAP(SavedTransformer):
    """A map in which rows stay near their neighbours. umap-learn's parameters keep their meanings.

    Parameters
    ----------
    n_neighbors : int
        Counts the row itself.
    n_components : int
    metric : str
        Any of `knn`'s but "dot". With "precomputed", `X` holds the distances to the training rows.
    min_dist, spread : float
    n_epochs : int or None
        None is 200 for 10,001 to 100,000 rows, and otherwise 500.
    init : "auto", "spectral", "pca", "random" or array of shape (n_samples, n_components)
        "auto" keeps the overall shape of the data best. The others are umap-learn's.
    learning_rate, repulsion_strength, negative_sample_rate, set_op_mix_ratio, local_connectivity, a, b
    target_metric : "categorical", or a metric for continuous `y`
    target_weight : float
        How much `y` counts against the rows, from 0 to 1.
    target_n_neighbors : int
        Among continuous `y`. -1 is `n_neighbors`.
    disconnection_distance : float or None
        Neighbours this far or farther are dropped. A row that is left without any is placed at NaN.
    densmap, dens_lambda, dens_frac, dens_var_shift
        densMAP, in which dense parts of the data stay dense. It adds 200 to the default `n_epochs`.
    output_dens : bool
        `fit_transform` then returns `(embedding_, rad_orig_, rad_emb_)`.
    precomputed_knn : NeighborGraph, umap-learn's (indices, distances), or a sparse matrix of distances
    recall, n_cells, overlap, checkpoint
        As for `knn_graph`.
    random_state, device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.
    output_metric, transform_mode, metric_kwds, output_metric_kwds, target_metric_kwds
        Only umap-learn's defaults are built.
    tqdm_kwds, low_memory, unique, force_approximation_algorithm, angular_rp_forest, transform_queue_size,
    transform_seed, nearest_neighbor_backend, compatibility_layout, optimizer
        These choose between umap-learn's algorithms, and change nothing here.

    Attributes
    ----------
    embedding_ : array of the kind that was fitted, on its device
    graph_ : scipy.sparse.csr_matrix
        The fuzzy graph, computed on first use.
    recall_ : float or None
        Of the neighbour graph. None where the neighbours came as arrays or a sparse matrix.
    rad_orig_, rad_emb_ : arrays of shape (n_samples,)
        With `output_dens`, the logarithm of the mean squared distance from each row to its neighbours, in the
        data and in the map.

    The model refers to the training rows and does not copy them. If they change, `transform` raises
    ValueError.
    """

    __module__ = "nearfield"  # pickles name the public class

    _FITTED = (
        *("embedding_", "recall_", "n_features_in_", "feature_names_in_"),
        *("_settings", "_rows", "_model", "_radii", "_graph_inputs", "_graph"),
    )
    _settings: functional.Settings
    _rows: Array
    _model: Mapping[str, np.ndarray]
    _radii: Array  # None without output_dens
    _graph_inputs: functional.GraphInputs | None  # None where graph_ cannot be found again
    _graph: "csr_matrix | None"

    @_refusing_others
    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        metric: str = "euclidean",
        min_dist: float = 0.1,
        spread: float = 1.0,
        n_epochs: int | None = None,
        init: str | Array = "auto",
        learning_rate: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        a: float | None = None,
        b: float | None = None,
        target_metric: str = "categorical",
        target_weight: float = 0.5,
        target_n_neighbors: int = -1,
        disconnection_distance: float | None = None,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
        dens_var_shift: float = 0.1,
        output_dens: bool = False,
        precomputed_knn: NeighborGraph | tuple[Any, ...] | Array = None,
        recall: float = 0.98,
        n_cells: int | None = None,
        overlap: int | None = None,
        checkpoint: FilePath | None = None,
        random_state: RandomState = 0,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        output_metric: str = "euclidean",
        transform_mode: str = "embedding",
        metric_kwds: Mapping[str, Any] | None = None,
        output_metric_kwds: Mapping[str, Any] | None = None,
        target_metric_kwds: Mapping[str, Any] | None = None,
        tqdm_kwds: Mapping[str, Any] | None = None,
        low_memory: bool = True,
        unique: bool = False,
        force_approximation_algorithm: bool = False,
        angular_rp_forest: bool = False,
        transform_queue_size: float = 4.0,
        transform_seed: int = 42,
        nearest_neighbor_backend: str = "auto",
        compatibility_layout: bool | None = None,
        optimizer: str | None = None,
    ) -> None:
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
        self.target_metric = target_metric
        self.target_weight = target_weight
        self.target_n_neighbors = target_n_neighbors
        self.disconnection_distance = disconnection_distance
        self.densmap = densmap
        self.dens_lambda = dens_lambda
        self.dens_frac = dens_frac
        self.dens_var_shift = dens_var_shift
        self.output_dens = output_dens
        self.precomputed_knn = precomputed_knn
        self.recall = recall
        self.n_cells = n_cells
        self.overlap = overlap
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.device = device
        self.comm = comm
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.output_metric = output_metric
        self.transform_mode = transform_mode
        self.metric_kwds = metric_kwds
        self.output_metric_kwds = output_metric_kwds
        self.target_metric_kwds = target_metric_kwds
        self.tqdm_kwds = tqdm_kwds
        self.low_memory = low_memory
        self.unique = unique
        self.force_approximation_algorithm = force_approximation_algorithm
        self.angular_rp_forest = angular_rp_forest
        self.transform_queue_size = transform_queue_size
        self.transform_seed = transform_seed
        self.nearest_neighbor_backend = nearest_neighbor_backend
        self.compatibility_layout = compatibility_layout
        self.optimizer = optimizer

    def fit(self, X: Array, y: Any = None) -> Self:
        """`y` holds a label of any hashable kind for each row, where -1 and missing values are unknown. With
        another `target_metric` than "categorical", it holds a number or a vector for each."""
        with self._collective_call() as call:
            self._refuse_what_is_not_built()
            n_components = integer("n_components", self.n_components, 1, limits.COLUMNS)
            settings = functional.Settings(
                seed=call.seed(self.random_state),
                **{name: getattr(self, name) for name in functional.SETTINGS},
            )
            rows = view_rows(call, X, sparse=True)
            labels = None if y is None else _labels(y, rows.shape[0], self.target_metric)
            neighbors = self.precomputed_knn
            if is_sparse(neighbors):
                neighbors = self._lists_of(call, neighbors, rows.shape[0])
            inputs = functional.GraphInputs(neighbors, labels, self.checkpoint)
            embedding, report, model, radii = functional.fit(
                call, rows, settings, inputs, n_components, self.init, self.output_dens
            )
        self._remember_columns(X, rows.shape[1])
        self.embedding_ = embedding
        self.recall_ = report.recall or getattr(self.precomputed_knn, "recall", None)
        self._settings = replace(settings, a=report.a, b=report.b, n_epochs=report.n_epochs)
        self._rows, self._model, self._radii = X if is_sparse(X) else rows.array, model, radii
        self._graph_inputs, self._graph = functional.GraphInputs(neighbors, labels), None
        return self

    def _lists_of(self, call: Call, distances: Array, rows: int) -> tuple[Array, Array]:
        """Each row's nearest among the entries of a sparse graph, as umap-learn's pair."""
        if tuple(distances.shape) != (rows, rows):
            raise ValueError(f"precomputed_knn has shape {tuple(distances.shape)}, but X has {rows} rows")
        k = min(integer("n_neighbors", self.n_neighbors, 2), rows)
        where = {name: getattr(self, name) for name in ("device", "memory_limit", "n_jobs")}
        graph = knn_graph(distances, k, metric="precomputed", include_self=True, comm=call.ranks, **where)
        if (most := int((to_host(graph.indices) >= 0).sum(axis=1).max())) < k:
            raise ValueError(
                f"precomputed_knn has at most {most - 1} others a row, but n_neighbors is "
                f"{self.n_neighbors}, which needs {k - 1}"
            )
        return graph.indices, graph.distances

    def _refuse_what_is_not_built(self) -> None:
        choice("output_metric", self.output_metric, {"euclidean": 0, "l2": 0})
        choice("transform_mode", self.transform_mode, {"embedding": 0})
        for name in ("metric_kwds", "output_metric_kwds", "target_metric_kwds"):
            if keywords := getattr(self, name):
                raise ValueError(f"{name} is {keywords!r}, but nearfield's metrics take no arguments")

    def fit_transform(self, X: Array, y: Any = None) -> Array:
        self.fit(X, y)
        return (self.embedding_, self.rad_orig_, self.rad_emb_) if self.output_dens else self.embedding_

    @property
    def rad_orig_(self) -> Array:
        return self._radius(0)

    @property
    def rad_emb_(self) -> Array:
        return self._radius(1)

    def _radius(self, column: int) -> Array:
        check_is_fitted(self)
        if self._radii is None:
            raise AttributeError("only a fit with output_dens=True has rad_orig_ and rad_emb_")
        return self._radii[:, column]

    def transform(self, X: Array) -> Array:
        """Places new rows in the map. Each lands in the same place alone or in any batch."""
        with self._collective_call() as call:
            check_is_fitted(self)
            if self._rows is None:
                raise ValueError("transform needs the training rows, but this UMAP was saved with data=False")
            queries = self._view_like_fitted(call, X, sparse=True)
            return functional.transform(
                call, self._rows, self._settings, self.embedding_, self._model, queries
            )

    @property
    def graph_(self) -> "csr_matrix":
        """The fuzzy graph. A fit does not keep it, so the first use finds it again."""
        check_is_fitted(self)
        if self._graph_inputs is None:
            raise AttributeError("graph_ is not saved with a UMAP: pickle the model, or save graph_ itself")
        if self._graph is None:
            self._graph = functional.fitted_graph(
                self._call(), self._rows, self._settings, self._graph_inputs, self._model
            )
        return self._graph

    def save(self, path: FilePath, *, data: bool = True) -> None:
        """Writes a file for `nearfield.load`. An older one is replaced in one step, and only on success.

        With `data=False` it leaves out the training rows, and the loaded model cannot `transform`.
        """
        check_is_fitted(self)
        saved = self._saved()
        file.save(path, saved if data else saved._replace(rows=None), vars(self))

    def _saved(self) -> file.Saved:
        columns = self.n_features_in_, getattr(self, "feature_names_in_", None)
        return file.Saved(
            self.embedding_, self._settings, self._rows, self._model, self.recall_, *columns, self._radii
        )

    def _adopt(self, saved: file.Saved) -> None:
        self.embedding_, self.recall_ = saved.embedding, saved.recall
        self._settings, self._rows, self._model = saved.settings, saved.rows, saved.model
        self._radii = saved.radii
        self._graph_inputs = self._graph = None
        self._restore_columns(saved.width, saved.names)

    def _read(self, path: FilePath, mmap: bool = False) -> dict[str, Any]:
        saved, parameters = file.load(path, mmap)
        self._adopt(saved)
        return parameters

    def _pickled_fit(self) -> dict[str, Any]:
        """Unlike a file, a pickle keeps graph_, or the means to find it."""
        if not hasattr(self, "_settings"):
            return {}
        fit: dict[str, Any] = {"_file": saved_bytes(lambda path: file.save(path, self._saved(), None))}
        if self._graph_inputs:
            neighbors, labels, _ = self._graph_inputs
            fit["_fuzzy_graph"] = {"neighbors": neighbors, "labels": labels, "weights": self._graph}
        return fit

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = UMAP().get_params() | state  # for the parameters that an earlier release lacked
        if "_settings" in state:
            self._adopt(_migrate_from_release_1(state))
        graph = state.pop("_fuzzy_graph", None)
        super().__setstate__(state)
        if graph:
            self._graph_inputs, self._graph = (
                functional.GraphInputs(graph["neighbors"], graph["labels"]),
                graph["weights"],
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric in ("precomputed", "hellinger")
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])


def _migrate_from_release_1(state: dict[str, Any]) -> file.Saved:
    """Release 1.0.0 pickled its private attributes. This takes the fit out of them, and leaves the rest of
    `state` as today's pickles have it. The keys are that release's, so they never change."""
    del state["_a"], state["_b"]
    inputs, weights = state.pop("_evidence"), state.pop("_graph")
    if inputs:
        state["_fuzzy_graph"] = {"neighbors": inputs[0], "labels": inputs[1], "weights": weights}
    return file.Saved(
        embedding=state.pop("embedding_"),
        settings=functional.Settings(**state.pop("_settings")),
        rows=state.pop("_rows"),
        model=state.pop("_model"),
        recall=state.pop("recall_"),
        width=state.pop("n_features_in_"),
        names=state.pop("feature_names_in_", None),
    )
