"""UMAP's fuzzy graph as a SciPy matrix, which neighbour graphs and maps both offer."""

from ctypes import pointer, sizeof
from typing import TYPE_CHECKING

from nearfield._binding import abi
from nearfield._binding.arguments import metric_code
from nearfield._binding.arrays import Operand
from nearfield._binding.call import Call
from nearfield._binding.owned import OwnedArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def fuzzy_graph(call: Call, rows: Operand | None, options: abi.UmapOptions) -> "tuple[csr_matrix, int]":
    """The weights, and the rows' fingerprint. `rows` may be None where the options hold neighbours."""
    from scipy.sparse import csr_matrix

    graph = OwnedArrays()
    call.run("nf_umap_graph", rows.matrix if rows else None, options, graph.handle)
    arrays = {name: array.ravel() for name, array in graph.arrays().items()}
    count = len(arrays["offsets"]) - 1
    matrix = csr_matrix((arrays["weights"], arrays["columns"], arrays["offsets"]), shape=(count, count))
    matrix.sort_indices()
    return matrix, arrays["fingerprint"].item()


def fuzzy_weights(
    call: Call, indices: Operand, distances: Operand, n_neighbors: int, metric: str
) -> "csr_matrix":
    """Of neighbours found earlier, with UMAP's defaults."""
    options = abi.UmapOptions(
        sizeof(abi.UmapOptions),
        metric=metric_code(metric, abi.GRAPH_DISTANCES),
        n_neighbors=n_neighbors,
        knn_indices=pointer(indices.matrix),
        knn_distances=pointer(distances.matrix),
        set_op_mix_ratio=1,
        local_connectivity=1,
        spread=1,  # these three do not affect the graph, but must be valid
        target_n_neighbors=-1,
        recall=1,
    )
    return fuzzy_graph(call, None, options)[0]
