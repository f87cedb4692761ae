"""The k-nearest-neighbour graph."""

from ctypes import sizeof
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import (
    Devices,
    FilePath,
    RandomState,
    choice,
    integer,
    metric_code,
    metric_name,
    optional_count,
    optional_path,
    real,
)
from nearfield._binding.arrays import IDS, REALS, Operand
from nearfield._binding.call import Call, collective_call
from nearfield._binding.frameworks import Array, to_host
from nearfield._neighbors.exact import Neighbors, allocate_neighbors
from nearfield._neighbors.fuzzy import fuzzy_weights

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


MODES = ("distance", "connectivity", "fuzzy")


@dataclass(frozen=True, eq=False)
class NeighborGraph:
    """Each row's neighbours, nearest first, with the measured recall and the settings that gave it."""

    indices: Array = field(repr=False)
    distances: Array = field(repr=False)
    metric: str
    recall: float
    n_cells: int
    overlap: int

    def to_scipy(self, mode: str = "distance") -> "csr_matrix":
        """An N x N matrix with an entry for each neighbour: its "distance", or 1 for "connectivity".

        "fuzzy" gives UMAP's symmetric weights instead, with nothing on the diagonal.
        """
        from scipy.sparse import csr_matrix

        if mode not in MODES:
            raise ValueError(f"mode is {mode!r}, but must be 'distance', 'connectivity' or 'fuzzy'")
        indices = to_host(self.indices)
        if mode == "fuzzy":
            call, has_self = Call("auto", None, None, False), bool(indices[0, 0] == 0)
            n_neighbors = max(indices.shape[1] + (not has_self), 2)
            return fuzzy_weights(call, *view_graph(call, "the graph", self), n_neighbors, self.metric)
        found = indices >= 0
        offsets = np.concatenate([[0], np.cumsum(found.sum(axis=1))])
        values = to_host(self.distances)[found] if mode == "distance" else np.ones(offsets[-1], np.float32)
        return csr_matrix((values, indices[found], offsets), shape=(len(indices), len(indices)))


def view_graph(call: Call, name: str, graph: Any, most_rows: int = limits.ROWS) -> tuple[Operand, Operand]:
    """The indices and the distances of a graph from `knn_graph`, or of umap-learn's pair."""
    if isinstance(graph, NeighborGraph):
        graph = graph.indices, graph.distances
    # umap-learn's third item is its search index.
    if not isinstance(graph, tuple | list) or len(graph) not in (2, 3):
        raise ValueError(f"{name} must be a graph from knn_graph, or the pair (indices, distances)")
    most = limits.Size(most_rows, limits.COLUMNS)
    indices = call.view(f"indices, the first of {name}'s (indices, distances),", graph[0], IDS, most=most)
    distances = call.view(
        f"distances, the second of {name}'s (indices, distances),", graph[1], REALS, most=most
    )
    if indices.shape != distances.shape:
        raise ValueError(
            f"{name} has indices of shape {indices.shape}, but distances of shape {distances.shape}"
        )
    return indices, distances


def view_neighbors(call: Call, graph: Any, most_rows: int = limits.ROWS) -> tuple[Operand, Operand]:
    """The same, or the result of `knn`, for a job that needs true distances."""
    if isinstance(graph, NeighborGraph) and graph.metric not in abi.GRAPH_DISTANCES:
        raise ValueError(
            f"the graph was found by metric {graph.metric!r}, but must be by a distance, such as "
            "'euclidean' or 'cosine'"
        )
    if isinstance(graph, Neighbors):
        graph = graph.indices, graph.distances
    return view_graph(call, "the graph", graph, most_rows)


def measured_on(call: Call, data: Array, graph: NeighborGraph) -> NeighborGraph:
    """The same edges with their lengths between these rows, and so no longer sorted."""
    rows, (indices, _) = call.view_rows("data", data), view_graph(call, "the graph", graph)
    distances = indices.result(indices.shape, "float32", indices.shape[1])
    metric = metric_code(graph.metric, abi.NEIGHBOR_METRICS)
    call.run("nf_graph_distances", rows.matrix, indices.matrix, metric, distances.matrix)
    return replace(graph, distances=indices.finish(distances))


def knn_graph(
    data: Array,
    k: int,
    *,
    metric: str = "euclidean",
    recall: float = 0.98,
    include_self: bool = False,
    n_cells: int | None = None,
    overlap: int | None = None,
    local: str = "auto",
    checkpoint: FilePath | None = None,
    random_state: RandomState = 0,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> NeighborGraph:
    """Each row's `k` nearest other rows, dense or sparse, by any metric of `knn`.

    `recall` is the share of true neighbours to find, and 1 is exact. The library splits the rows into
    `n_cells` cells and searches each row in `overlap` of them; giving `overlap` overrides `recall`.
    With `include_self`, each row is its own first neighbour, and counts towards `k`.

    `local` is how a cell is searched: "exact", "nn_descent" or "auto". Progress is kept in the file
    `checkpoint`, and the same call resumes from it, to the same bits.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        if integer("k", k) - bool(include_self) >= (count := limits.rows_of(data)):
            raise ValueError(
                f"k is {k}, but data has only {count} rows, so each has at most {count - 1} neighbours"
                + (" besides itself" if include_self else "")
            )
        k = integer("k", k, most=limits.K)
        limits.check_at_most_rows("n_cells", n_cells, "data", data)
        options = abi.GraphOptions(
            sizeof(abi.GraphOptions),
            metric=metric_code(metric, abi.NEIGHBOR_METRICS),
            include_self=bool(include_self),
            recall=real("recall", recall),
            n_cells=optional_count("n_cells", n_cells),
            overlap=optional_count("overlap", overlap, limits.OVERLAP),
            seed=call.seed(random_state),
            checkpoint=optional_path("checkpoint", checkpoint),
            local=choice("local", local, abi.LOCALS),
        )
        rows = call.view_rows("data", data)
        distances, indices = allocate_neighbors(rows, rows, k)
        report = abi.GraphReport(sizeof(abi.GraphReport))
        call.run("nf_knn_graph", rows.matrix, options, distances.matrix, indices.matrix, report)
        return NeighborGraph(
            rows.finish(indices),
            rows.finish(distances),
            metric_name(metric),
            report.recall,
            report.n_cells,
            report.overlap,
        )
