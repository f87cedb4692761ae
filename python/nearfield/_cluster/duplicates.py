"""Groups of near-duplicates, and leaks between two sets."""

from ctypes import c_double, pointer, sizeof
from typing import Any, NamedTuple

from nearfield._binding import abi
from nearfield._binding.arguments import Devices, RandomState, metric_code, real
from nearfield._binding.call import Call, collective_call
from nearfield._binding.frameworks import Array
from nearfield._neighbors.exact import view_two_sets
from nearfield._neighbors.graph import NeighborGraph, view_graph


class Duplicates(NamedTuple):
    """The row that each row duplicates, and the measured share found of the rows that have a duplicate."""

    first: Array
    recall: float


def duplicates(
    data: Array,
    distance: float,
    *,
    against: Array | None = None,
    metric: str = "euclidean",
    recall: float = 0.99,
    random_state: RandomState = 0,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Duplicates:
    """Finds the rows that are at most `distance` from another.

    `first[i]` is the lowest row of the group that row i is linked to by steps within `distance`, or i itself.
    With `against`, it is the nearest row of that set within `distance`, or -1. `recall` is the share to find
    of the rows that have any other within `distance`, and 1 is exact.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        distance = real("distance", distance)
        options = abi.DuplicatesOptions(
            sizeof(abi.DuplicatesOptions),
            metric=metric_code(metric, abi.DISTANCES),
            recall=real("recall", recall),
            seed=call.seed(random_state),
        )
        if against is None:
            rows = call.view("data", data)
        else:
            rows, others = view_two_sets(call, data, "against", against)
            options.against = pointer(others.matrix)
        first, reached = rows.result((rows.shape[0],), "int64", 1), c_double()
        call.run("nf_duplicates", rows.matrix, distance, options, first.matrix, reached)
        return Duplicates(rows.finish(first), reached.value)


def graph_duplicates(call: Call, graph: NeighborGraph, distance: float | None = None) -> tuple[Array, float]:
    """`first` from a graph's edges alone, and the distance used: by default, one that is far less than
    neighbours' usually are."""
    indices, distances = view_graph(call, "the graph", graph)
    first, used = (
        indices.result((indices.shape[0],), "int64", 1),
        c_double(-1 if distance is None else distance),
    )
    metric = metric_code(graph.metric, abi.GRAPH_DISTANCES)
    call.run("nf_graph_duplicates", distances.matrix, indices.matrix, metric, used, first.matrix)
    return indices.finish(first), used.value
