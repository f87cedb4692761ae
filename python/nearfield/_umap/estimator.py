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
from nearfield._binding.frameworks import Array
from nearfield._binding.labels import numbered
from nearfield._estimator import SavedTransformer, view_rows
from nearfield._io.container import saved_bytes
from nearfield._neighbors.graph import NeighborGraph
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


class UMAP(SavedTransformer):
    """A map in which rows stay near their neighbours. umap-learn's parameters keep their meanings.

    Parameters
    ----------
    n_neighbors : int
        Counts the row itself.
    n_components : int
    metric : "euclidean" or "cosine"
    min_dist, spread : float
    n_epochs : int or None
        None is 200 for 10,001 to 100,000 rows, and otherwise 500.
    init : "auto", "spectral", "pca", "random" or array of shape (n_samples, n_components)
        "auto" keeps the overall shape of the data best. The others are umap-learn's.
    learning_rate, repulsion_strength, negative_sample_rate, set_op_mix_ratio, local_connectivity, a, b
    target_metric : "categorical"
    target_weight : float
        How much the labels `y` count against the rows, from 0 to 1.
    precomputed_knn : NeighborGraph, or umap-learn's (indices, distances)
    recall, n_cells, overlap, checkpoint
        As for `knn_graph`.
    random_state, device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    embedding_ : array of the kind that was fitted, on its device
    graph_ : scipy.sparse.csr_matrix
        The fuzzy graph, computed on first use.
    recall_ : float or None
        Of the neighbour graph. None where the neighbours came as a pair of arrays.

    The model refers to the training rows and does not copy them. If they change, `transform` raises
    ValueError.
    """

    __module__ = "nearfield"  # pickles name the public class

    _FITTED = (
        *("embedding_", "recall_", "n_features_in_", "feature_names_in_"),
        *("_settings", "_rows", "_model", "_graph_inputs", "_graph"),
    )
    _settings: functional.Settings
    _rows: Array
    _model: Mapping[str, np.ndarray]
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
        precomputed_knn: NeighborGraph | tuple[Any, ...] | None = None,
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

    def fit(self, X: Array, y: Any = None) -> Self:
        """`y` holds a label of any hashable kind for each row. -1 and missing values are unknown."""
        with self._collective_call() as call:
            choice("target_metric", self.target_metric, {"categorical": 0})
            n_components = integer("n_components", self.n_components, 1, limits.COLUMNS)
            settings = functional.Settings(
                seed=call.seed(self.random_state),
                **{name: getattr(self, name) for name in functional.SETTINGS},
            )
            rows = view_rows(call, X)
            labels = None if y is None else numbered("y", y, rows.shape[0])
            inputs = functional.GraphInputs(self.precomputed_knn, labels, self.checkpoint)
            embedding, report, model = functional.fit(call, rows, settings, inputs, n_components, self.init)
        self._remember_columns(X, rows.shape[1])
        self.embedding_ = embedding
        self.recall_ = report.recall or getattr(self.precomputed_knn, "recall", None)
        self._settings = replace(settings, a=report.a, b=report.b, n_epochs=report.n_epochs)
        self._rows, self._model = rows.array, model
        self._graph_inputs, self._graph = functional.GraphInputs(self.precomputed_knn, labels), None
        return self

    def fit_transform(self, X: Array, y: Any = None) -> Array:
        return self.fit(X, y).embedding_

    def transform(self, X: Array) -> Array:
        """Places new rows in the map. Each lands in the same place alone or in any batch."""
        with self._collective_call() as call:
            check_is_fitted(self)
            if self._rows is None:
                raise ValueError("transform needs the training rows, but this UMAP was saved with data=False")
            queries = self._view_like_fitted(call, X)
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
        return file.Saved(self.embedding_, self._settings, self._rows, self._model, self.recall_, *columns)

    def _adopt(self, saved: file.Saved) -> None:
        self.embedding_, self.recall_ = saved.embedding, saved.recall
        self._settings, self._rows, self._model = saved.settings, saved.rows, saved.model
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
        state = dict(state)
        if "_settings" in state:
            self._adopt(_migrate_from_release_1(state))
        graph = state.pop("_fuzzy_graph", None)
        super().__setstate__(state)
        if graph:
            self._graph_inputs, self._graph = (
                functional.GraphInputs(graph["neighbors"], graph["labels"]),
                graph["weights"],
            )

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
