"""Sparse matrices of scipy and torch, and neighbour graphs, as nf_entries."""

from ctypes import pointer, sizeof
from typing import Any, NamedTuple

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arrays import REALS, SPARSE_IDS, Operands
from nearfield._binding.frameworks import Array, Torch, framework_of
from nearfield._neighbors.graph import NeighborGraph


class SparseArrays(NamedTuple):
    """A sparse matrix's arrays, under the names of nf_entries. Without `values`, all are 1."""

    shape: tuple[int, ...]
    offsets: Array = None
    row_ids: Array = None
    column_ids: Array = None
    values: Array = None


def _scipy_arrays(matrix: Any) -> SparseArrays:
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocoo(copy=False)
        return SparseArrays(matrix.shape, None, matrix.row, matrix.col, matrix.data)
    ids, values = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]  # scipy allows spare room
    row_ids, column_ids = (None, ids) if matrix.format == "csr" else (ids, None)
    return SparseArrays(matrix.shape, matrix.indptr, row_ids, column_ids, values)


def _torch_arrays(name: str, tensor: Any) -> SparseArrays:
    layout, shape = str(tensor.layout), tuple(tensor.shape)
    if layout not in ("torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc"):
        raise ValueError(f"{name} has layout {layout}, but must be COO, CSR or CSC: call its to_sparse()")
    if tensor.dense_dim():
        raise ValueError(f"{name} has a dense axis, but must be sparse in both")
    tensor = tensor.detach()
    if layout == "torch.sparse_csr":
        return SparseArrays(shape, tensor.crow_indices(), None, tensor.col_indices(), tensor.values())
    if layout == "torch.sparse_csc":
        return SparseArrays(shape, tensor.ccol_indices(), tensor.row_indices(), None, tensor.values())
    ids = tensor._indices()  # unlike indices(), it takes an uncoalesced tensor
    return SparseArrays(shape, None, ids[0], ids[1], tensor._values())


def _graph_arrays(graph: NeighborGraph) -> SparseArrays:
    if (graph.indices < 0).any():
        return _scipy_arrays(graph.to_scipy("connectivity"))
    rows, k = graph.indices.shape
    return SparseArrays((rows, rows), np.arange(rows + 1) * k, None, graph.indices.reshape(-1))


def sparse_arrays(name: str, matrix: Any) -> SparseArrays:
    """Copies nothing that is CSR, CSC or COO. A neighbour graph has a 1 for each neighbour."""
    if isinstance(matrix, SparseArrays):
        return matrix
    if isinstance(matrix, NeighborGraph):
        return _graph_arrays(matrix)
    is_tensor = isinstance(framework_of(matrix), Torch)
    if not is_tensor and not hasattr(matrix, "tocoo"):
        raise ValueError(
            f"{name} is of type {type(matrix).__name__}, but must be a sparse matrix of scipy or torch, "
            "or a graph from knn_graph"
        )
    shape = tuple(matrix.shape)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"{name} has shape {shape}, but must be 2-D and not empty")
    if max(shape) > limits.ROWS:
        raise ValueError(f"{name} has shape {shape}, but the limit is {limits.ROWS} rows and columns")
    return _torch_arrays(name, matrix) if is_tensor else _scipy_arrays(matrix)


def view_entries(call: Operands, name: str, matrix: Any) -> abi.Entries:
    """Takes whatever `sparse_arrays` does. The view keeps its memory alive."""
    arrays = sparse_arrays(name, matrix)
    entries = abi.Entries(sizeof(abi.Entries), *arrays.shape)
    for field in ("row_ids", "column_ids", "values", "offsets"):
        if (array := getattr(arrays, field)) is not None:
            types = REALS if field == "values" else SPARSE_IDS
            setattr(entries, field, pointer(call.view_column(name, array, types)))
    return entries
