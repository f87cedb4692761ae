"""Spreading a few known labels over a graph."""

from ctypes import pointer, sizeof
from typing import Any, NamedTuple

from nearfield._binding import abi, limits
from nearfield._binding.arguments import optional_count, real
from nearfield._binding.arrays import IDS
from nearfield._binding.call import Call
from nearfield._binding.frameworks import Array
from nearfield._binding.missing import gaps_as_unknown
from nearfield._neighbors.graph import NeighborGraph, view_neighbors
from nearfield._sparse.matrix import SparseMatrix
from nearfield._sparse.plan import Plan, Settings

ALPHA = 0.9


class Propagation(NamedTuple):
    """Each row's label, and that label's share of the row's scores. A row that none reaches has -1 and 0."""

    labels: Array
    confidence: Array


def propagate(
    graph: Any,
    labels: Array,
    *,
    alpha: float = ALPHA,
    max_iter: int | None = None,
    tol: float = 1e-3,
    device: str = "auto",
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Propagation:
    """Spreads known `labels`, which are integers from 0, to the rows whose label is -1 or missing.

    `graph` is from `knn_graph`, or the pair (indices, distances), and gets UMAP's weights. A sparse matrix is
    taken as weights; a `SparseMatrix` computes on its own device. `alpha` is how much of a score survives
    each hop. Passes go on until every row's scores are within about `tol`, or for `max_iter`.
    """
    call = Call(device, memory_limit, n_jobs, verbose)
    limits.check_size("labels", labels, one_column=True)  # before they are converted
    known = call.view("labels", gaps_as_unknown(labels), IDS, (1,), one_column=True)
    options = abi.PropagateOptions(
        sizeof(abi.PropagateOptions),
        alpha=real("alpha", alpha),
        tol=real("tol", tol),
        max_iter=optional_count("max_iter", max_iter),
    )
    if isinstance(graph, NeighborGraph | tuple | list):
        indices, distances = view_neighbors(call, graph)
        options.knn_indices, options.knn_distances = pointer(indices.matrix), pointer(distances.matrix)
        rows, weights = indices.shape[0], None
    elif isinstance(graph, SparseMatrix):
        rows, weights = graph.shape[0], graph._plan.handle(graph._transposed)
    else:
        plan = Plan.of(
            graph, abi.PRECISIONS["fp32"], Settings(device, memory_limit, n_jobs, verbose), "graph"
        )
        rows, weights = plan.shape[0], plan.handle(transposed=False)
    if known.shape[0] != rows:
        raise ValueError(f"labels has shape {known.shape}, but the graph has {rows} rows")
    found, confidence = known.result((rows,), "int64", 1), known.result((rows,), "float32", 1)
    call.run("nf_propagate", weights, known.matrix, options, found.matrix, confidence.matrix)
    return Propagation(known.finish(found), known.finish(confidence))
