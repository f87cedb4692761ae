"""The call to nf_umap. It needs no scikit-learn, so that the command line starts quickly."""

from ctypes import pointer, sizeof
from typing import Any

from nearfield import _abi
from nearfield._arguments import (
    FilePath,
    RandomState,
    choice,
    integer,
    optional_count,
    optional_path,
    real,
    seed,
)
from nearfield._arrays import IDS, REALS, Operand
from nearfield._call import Call
from nearfield._families import Array
from nearfield._neighbors import NeighborGraph


def _view_neighbors(call: Call, given: Any, metric: str) -> tuple[Operand, Operand]:
    if isinstance(given, NeighborGraph):
        if given.metric != metric:
            raise ValueError(
                f"precomputed_knn was found by metric {given.metric!r}, but metric is {metric!r}"
            )
        given = given.indices, given.distances
    # umap-learn's third item is its search index.
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError("precomputed_knn must be a graph from knn_graph, or the pair (indices, distances)")
    indices = call.view("indices, the first of precomputed_knn's (indices, distances),", given[0], IDS)
    distances = call.view("distances, the second of precomputed_knn's (indices, distances),", given[1], REALS)
    if indices.shape != distances.shape:
        raise ValueError(
            f"precomputed_knn has indices of shape {indices.shape}, but distances of shape {distances.shape}"
        )
    return indices, distances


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


def fit(
    call: Call,
    data: Operand,
    *,
    n_neighbors: int = 15,
    n_components: int = 2,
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
    precomputed_knn: Any = None,
    recall: float = 0.98,
    n_cells: int | None = None,
    overlap: int | None = None,
    checkpoint: FilePath | None = None,
    random_state: RandomState = 0,
) -> tuple[Array, _abi.UmapReport]:
    """The embedding, and the library's report. `UMAP` describes the arguments."""
    shape = (data.shape[0], integer("n_components", n_components, 1))
    options = _abi.UmapOptions(
        sizeof(_abi.UmapOptions),
        metric=choice("metric", metric, _abi.METRICS),
        n_neighbors=integer("n_neighbors", n_neighbors),
        n_epochs=-1 if n_epochs is None else integer("n_epochs", n_epochs, 0),
        negative_sample_rate=integer("negative_sample_rate", negative_sample_rate),
        min_dist=real("min_dist", min_dist),
        spread=real("spread", spread),
        learning_rate=real("learning_rate", learning_rate),
        repulsion_strength=real("repulsion_strength", repulsion_strength),
        set_op_mix_ratio=real("set_op_mix_ratio", set_op_mix_ratio),
        local_connectivity=real("local_connectivity", local_connectivity),
        seed=seed(random_state),
        checkpoint=optional_path("checkpoint", checkpoint),
        recall=real("recall", recall),
        n_cells=optional_count("n_cells", n_cells),
        overlap=optional_count("overlap", overlap),
        **_curve(a, b),
    )
    if isinstance(init, str):
        options.init = choice("init", init, _abi.UMAP_INITS)
    else:
        start = call.view("init", init, REALS)
        if start.shape != shape:
            raise ValueError(f"init has shape {start.shape}, but must have the embedding's shape {shape}")
        options.start = pointer(start.matrix)
    if not _is_absent(precomputed_knn):
        indices, distances = _view_neighbors(call, precomputed_knn, metric)
        if indices.shape[0] != shape[0]:
            raise ValueError(
                f"precomputed_knn has shape {indices.shape}, but the data has shape {data.shape}"
            )
        options.knn_indices, options.knn_distances = pointer(indices.matrix), pointer(distances.matrix)

    embedding = data.result(shape, "float32", shape[1])
    report = _abi.UmapReport(sizeof(_abi.UmapReport))
    call.run("nf_umap", data.matrix, options, embedding.matrix, report)
    return data.finish(embedding), report


def init_used(report: _abi.UmapReport) -> str:
    return next(name for name, code in _abi.UMAP_INITS.items() if code == report.init)
