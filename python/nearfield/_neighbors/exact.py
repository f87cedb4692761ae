"""Exact neighbours and distances, by brute force."""

from typing import TYPE_CHECKING, Any, NamedTuple

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, integer, metric_code
from nearfield._binding.arrays import Operand, Result
from nearfield._binding.call import Call, collective_call
from nearfield._binding.column_names import align_columns, with_names
from nearfield._binding.frameworks import Array
from nearfield._binding.sparse_rows import is_sparse

if TYPE_CHECKING:
    pass


class Neighbors(NamedTuple):
    """A row per query, nearest first. A missing neighbour is id -1 at distance infinity."""

    distances: Array
    indices: Array


def allocate_neighbors(queries: Operand, data: Operand, k: int) -> tuple[Result, Result]:
    if k < 1:
        raise ValueError(f"k is {k}, but must be at least 1 (data has shape {data.shape})")
    shape = (queries.shape[0], k)
    return queries.result(shape, "float32", k), queries.result(shape, "int64", k)


def view_two_sets(
    call: Call, data: Array, name: str, others: Array, sparse: bool = False
) -> tuple[Operand, Operand]:
    """Rows, and others of the same columns."""
    data, names = with_names(data)
    others = align_columns(name, others, names, "data")
    if not is_sparse(others):
        limits.check_size(name, others)  # before the data is converted
    view = call.view_rows if sparse else call.view
    base, rows = view("data", data), view(name, others)
    if rows.shape[1] != base.shape[1]:
        raise ValueError(f"{name} has shape {rows.shape}, but must be as wide as data, of shape {base.shape}")
    return base, rows


def knn(
    data: Array,
    queries: Array,
    k: int,
    *,
    metric: str = "euclidean",
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Neighbors:
    """The exact `k` nearest rows of `data` to each query, as the queries' kind of array.

    `metric` is "euclidean", "cosine" (1 - cos), "dot" (-x.y), "manhattan", "correlation", "hellinger",
    "hamming" or "jaccard". With "precomputed", each query holds its distances to the rows of `data`, which is
    square. Either may be sparse. Ties go to the lower id. The columns of two data frames or Arrow tables are
    matched by name.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        k = integer("k", k, most=limits.K)
        base, query_rows = view_two_sets(call, data, "queries", queries, sparse=True)
        code = metric_code(metric, abi.NEIGHBOR_METRICS)
        distances, indices = allocate_neighbors(query_rows, base, k)
        call.run("nf_knn", base.matrix, query_rows.matrix, code, distances.matrix, indices.matrix)
        return Neighbors(query_rows.finish(distances), query_rows.finish(indices))


def all_distances(call: Call, data: Array, queries: Operand, metric: str) -> Array:
    """The distance from each query to every row of `data`."""
    base, code = call.view_rows("data", data), metric_code(metric, abi.NEIGHBOR_METRICS)
    distances = queries.result((queries.shape[0], base.shape[0]), "float32", base.shape[0])
    call.run("nf_distances", base.matrix, queries.matrix, code, distances.matrix)
    return queries.finish(distances)
