"""The local outlier factor."""

from typing import Any

from nearfield._binding.arguments import Devices
from nearfield._binding.call import collective_call
from nearfield._binding.frameworks import Array
from nearfield._neighbors.graph import view_neighbors


def outliers(
    graph: Any,
    *,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Array:
    """Each row's local outlier factor: about 1 if it is as dense as its neighbours, and more if sparser.

    `graph` is from `knn_graph`, or the pair (indices, distances). A row whose neighbours are all duplicates
    of it scores 1, and counts for other rows as having the usual density.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        indices, distances = view_neighbors(call, graph)
        scores = distances.result((distances.shape[0],), "float32", 1)
        call.run("nf_outliers", distances.matrix, indices.matrix, scores.matrix)
        return distances.finish(scores)
