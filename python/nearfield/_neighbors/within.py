"""Every row within a radius."""

from typing import TYPE_CHECKING, Any

from nearfield._binding import abi
from nearfield._binding.arguments import Devices, metric_code, real
from nearfield._binding.call import collective_call
from nearfield._binding.frameworks import Array
from nearfield._binding.owned import OwnedArrays
from nearfield._neighbors.exact import view_two_sets

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def within(
    data: Array,
    queries: Array,
    radius: float,
    *,
    metric: str = "euclidean",
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> "csr_matrix":
    """The distance from each query to every row of `data` that is at most `radius` away, exactly.

    The matrix is queries x rows. Each of its rows is stored nearest first, and a distance of 0 is stored too.
    Raises MemoryError if the answer would not fit the host's memory.
    """
    from scipy.sparse import csr_matrix

    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        radius, code = real("radius", radius), metric_code(metric, abi.NEIGHBOR_METRICS)
        base, query_rows = view_two_sets(call, data, "queries", queries, sparse=True)
        pairs = OwnedArrays()
        call.run("nf_within", base.matrix, query_rows.matrix, radius, code, pairs.handle)
    arrays = {name: array.ravel() for name, array in pairs.arrays().items()}
    parts = arrays["distances"], arrays["columns"], arrays["offsets"]
    return csr_matrix(parts, shape=(query_rows.shape[0], base.shape[0]))
