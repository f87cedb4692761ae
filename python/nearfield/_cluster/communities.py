"""Communities in a graph, by the Leiden algorithm."""

from ctypes import c_double, pointer, sizeof
from typing import Any, NamedTuple

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, RandomState, real
from nearfield._binding.arrays import IDS
from nearfield._binding.call import collective_call
from nearfield._binding.frameworks import Array, framework_of, to_host
from nearfield._neighbors.graph import NeighborGraph, view_neighbors
from nearfield._sparse.entries import SparseArrays, sparse_arrays
from nearfield._sparse.matrix import SparseMatrix
from nearfield._sparse.plan import Plan, Settings


class Communities(NamedTuple):
    """Each row's community, from 0 for the largest, and their modularity at the resolution that was asked."""

    labels: Array
    modularity: float


def _within_float32(weights: SparseArrays) -> SparseArrays:
    """Modularity has no scale, so float64 weights are given one at which none becomes 0 or infinite."""
    if not str(getattr(weights.values, "dtype", "")).endswith("float64"):
        return weights
    values, least = to_host(weights.values), np.finfo(np.float32).tiny
    if not np.isfinite(values).all() or (values < 0).any():  # the library names the entry
        return weights
    scaled = np.ldexp(values, -np.frexp(values.max(initial=0))[1]).astype(np.float32)
    scaled[(values > 0) & (scaled < least)] = least
    return weights._replace(values=framework_of(weights.values).from_host(weights.values, scaled))


def leiden(
    graph: Any,
    *,
    resolution: float = 1.0,
    random_state: RandomState = 0,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Communities:
    """Divides a graph into connected communities of high modularity. A greater `resolution` gives more.

    `graph` is from `knn_graph`, or the pair (indices, distances), and gets UMAP's weights. A sparse matrix is
    taken as the weights of undirected edges; a `SparseMatrix` computes on its own device.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        options = abi.LeidenOptions(
            sizeof(abi.LeidenOptions), real("resolution", resolution), call.seed(random_state)
        )
        if isinstance(graph, NeighborGraph | tuple | list):
            like, distances = view_neighbors(call, graph, limits.NODES)
            options.knn_indices, options.knn_distances = pointer(like.matrix), pointer(distances.matrix)
            rows, weights = like.shape[0], None
        else:
            limits.check_size("the graph", graph, limits.DIVIDED)
            like = call.view("labels", np.zeros((1, 1), np.int64), IDS)
            if isinstance(graph, SparseMatrix):
                rows, weights = graph.shape[0], graph._plan.handle(transposed=False)
            else:
                settings = Settings(device, memory_limit, n_jobs, verbose)
                plan = Plan.of(
                    _within_float32(sparse_arrays("graph", graph)), abi.PRECISIONS["fp32"], settings, "graph"
                )
                rows, weights = plan.shape[0], plan.handle(transposed=False)
        labels, modularity = like.result((rows,), "int64", 1), c_double()
        call.run("nf_leiden", weights, options, labels.matrix, modularity)
        return Communities(like.finish(labels), modularity.value)
