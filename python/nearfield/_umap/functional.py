"""The calls to UMAP's C functions. They need no scikit-learn, so that the command line starts quickly."""

from collections.abc import Mapping
from ctypes import pointer, sizeof
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import (
    FilePath,
    choice,
    integer,
    metric_code,
    metric_name,
    optional_count,
    optional_path,
    real,
)
from nearfield._binding.arrays import IDS, REALS, ROWS, Operand, named_matrices
from nearfield._binding.call import Call
from nearfield._binding.frameworks import Array
from nearfield._binding.owned import OwnedArrays
from nearfield._neighbors.fuzzy import fuzzy_graph
from nearfield._neighbors.graph import NeighborGraph, view_graph

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

REAL_SETTINGS = (
    "min_dist",
    "spread",
    "learning_rate",
    "repulsion_strength",
    "set_op_mix_ratio",
    "local_connectivity",
    "target_weight",
    "recall",
    "dens_lambda",
    "dens_frac",
    "dens_var_shift",
)
TARGET_METRICS = {"categorical": -1} | {
    name: code for name, code in abi.GRAPH_DISTANCES.items() if name != "precomputed"
}


def _is_absent(precomputed_knn: Any) -> bool:
    """umap-learn's default is (None, None, None)."""
    items = precomputed_knn if isinstance(precomputed_knn, tuple) else [precomputed_knn]
    return all(item is None for item in items)


def _curve(a: float | None, b: float | None) -> dict[str, float]:
    if a is None and b is None:
        return {}
    if a is None or b is None or not (real("a", a) > 0 and real("b", b) > 0):
        raise ValueError(f"a and b are {a} and {b}, but must both be positive or both be None")
    return {"a": float(a), "b": float(b)}


def _disconnection_distance(distance: float | None) -> float:
    if distance is not None and not real("disconnection_distance", distance) > 0:
        raise ValueError(f"disconnection_distance is {distance}, but must be positive or None")
    return float(distance or 0)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The scalar arguments of a fit. `UMAP` describes them."""

    n_neighbors: int = 15
    metric: str = "euclidean"
    min_dist: float = 0.1
    spread: float = 1.0
    n_epochs: int | None = None
    learning_rate: float = 1.0
    repulsion_strength: float = 1.0
    negative_sample_rate: int = 5
    set_op_mix_ratio: float = 1.0
    local_connectivity: float = 1.0
    a: float | None = None
    b: float | None = None
    target_metric: str = "categorical"
    target_n_neighbors: int = -1
    target_weight: float = 0.5
    disconnection_distance: float | None = None
    densmap: bool = False
    dens_lambda: float = 2.0
    dens_frac: float = 0.3
    dens_var_shift: float = 0.1
    recall: float = 0.98
    n_cells: int | None = None
    overlap: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.options()  # refuses a wrong type, or a count past its limit

    def options(self) -> abi.UmapOptions:
        return abi.UmapOptions(
            sizeof(abi.UmapOptions),
            metric=metric_code(self.metric, abi.GRAPH_DISTANCES),
            n_neighbors=integer("n_neighbors", self.n_neighbors, most=limits.K),
            n_epochs=-1 if self.n_epochs is None else integer("n_epochs", self.n_epochs, 0, limits.EPOCHS),
            negative_sample_rate=integer(
                "negative_sample_rate", self.negative_sample_rate, most=limits.NEGATIVE_SAMPLES
            ),
            n_cells=optional_count("n_cells", self.n_cells),
            overlap=optional_count("overlap", self.overlap, limits.OVERLAP),
            seed=self.seed,
            target_metric=metric_code(self.target_metric, TARGET_METRICS, "target_metric"),
            target_n_neighbors=integer("target_n_neighbors", self.target_n_neighbors, most=limits.K),
            disconnection_distance=_disconnection_distance(self.disconnection_distance),
            densmap=bool(self.densmap),
            **{name: real(name, getattr(self, name)) for name in REAL_SETTINGS},
            **_curve(self.a, self.b),
        )


# The parameters that a fit freezes, so that changing them later moves no transformed row.
SETTINGS = tuple(field.name for field in fields(Settings) if field.name != "seed")


class GraphInputs(NamedTuple):
    """What a fuzzy graph is made from, besides the rows and the settings."""

    precomputed_knn: Any = None
    labels: np.ndarray | None = None  # int64 numbers, or rows of continuous targets
    checkpoint: FilePath | None = None

    def attach(
        self, call: Call, options: abi.UmapOptions, metric: str, data: Operand | None
    ) -> list[Operand]:
        """The options are valid while the operands returned live."""
        operands = []
        options.checkpoint = optional_path("checkpoint", self.checkpoint)
        if not _is_absent(self.precomputed_knn):
            graph = self.precomputed_knn
            if isinstance(graph, NeighborGraph) and graph.metric != metric_name(metric):
                raise ValueError(
                    f"precomputed_knn was found by metric {graph.metric!r}, but metric is {metric!r}"
                )
            indices, distances = view_graph(call, "precomputed_knn", graph)
            if data and indices.shape[0] != data.shape[0]:
                raise ValueError(
                    f"precomputed_knn has shape {indices.shape}, but the data has shape {data.shape}"
                )
            options.knn_indices, options.knn_distances = pointer(indices.matrix), pointer(distances.matrix)
            operands += [indices, distances]
        if self.labels is not None:
            types = IDS if options.target_metric == TARGET_METRICS["categorical"] else ROWS
            operands.append(call.view("y", self.labels, types, (1, 2), one_column=self.labels.ndim == 1))
            options.labels = pointer(operands[-1].matrix)
        return operands


class Fitted(NamedTuple):
    embedding: Array
    report: abi.UmapReport
    model: dict[str, np.ndarray]  # what `transform` needs
    radii: Array  # rows x 2, in the data and in the map; None unless asked for


def fit(
    call: Call,
    data: Operand,
    settings: Settings,
    inputs: GraphInputs,
    n_components: int = 2,
    init: str | Array = "auto",
    output_dens: bool = False,
) -> Fitted:
    shape = (data.shape[0], n_components)
    options, model = settings.options(), OwnedArrays()
    options.model = pointer(model.handle)
    _operands = inputs.attach(call, options, settings.metric, data)
    if isinstance(init, str):
        options.init = choice("init", init, abi.UMAP_INITS)
    else:
        initial = call.view("init", init, REALS)
        if initial.shape != shape:
            raise ValueError(f"init has shape {initial.shape}, but must have the embedding's shape {shape}")
        options.start = pointer(initial.matrix)

    embedding = data.result(shape, "float32", shape[1])
    radii = data.result((shape[0], 2), "float32", 2) if output_dens else None
    if radii:
        options.radii = pointer(radii.matrix)
    report = abi.UmapReport(sizeof(abi.UmapReport))
    call.run("nf_umap", data.matrix, options, embedding.matrix, report)
    return Fitted(data.finish(embedding), report, model.arrays(), data.finish(radii) if radii else None)


def transform(
    call: Call,
    data: Array,
    settings: Settings,
    embedding: Array,
    model: Mapping[str, np.ndarray],
    queries: Operand,
) -> Array:
    rows, layout = call.view_rows("the training rows", data), call.view("embedding_", embedding, REALS)
    arrays = call.view_stored(model)
    positions = queries.result((queries.shape[0], layout.shape[1]), "float32", layout.shape[1])
    fitted = rows.matrix, settings.options(), layout.matrix, named_matrices(arrays)
    call.run("nf_umap_transform", *fitted, queries.matrix, positions.matrix)
    return queries.finish(positions)


def fitted_graph(
    call: Call, data: Array, settings: Settings, inputs: GraphInputs, model: Mapping[str, np.ndarray]
) -> "csr_matrix":
    """The fuzzy graph of the fit that made `model`, found again."""
    rows, options = call.view_rows("the training rows", data), settings.options()
    _operands = inputs.attach(call, options, settings.metric, rows)
    matrix, fingerprint = fuzzy_graph(call, rows, options)
    if fingerprint != model["fingerprint"].item():
        raise ValueError("the training rows have changed since the fit: restore them, or fit again")
    return matrix
