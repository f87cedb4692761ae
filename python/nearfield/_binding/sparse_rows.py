"""The sparse matrices of SciPy, CuPy and torch, as the three arrays of CSR."""

from typing import Any, NamedTuple

from nearfield._binding.frameworks import Array, Torch, framework_of


class CsrArrays(NamedTuple):
    """Named as in nf_csr. Columns may be unsorted or repeated, and values may be zero."""

    offsets: Array
    column_ids: Array
    values: Array


def is_sparse(value: Any) -> bool:
    framework = framework_of(value)
    if isinstance(framework, Torch):
        return value.layout is not framework.torch.strided
    return hasattr(type(value), "tocsr")


def _torch_arrays(torch: Any, name: str, tensor: Any) -> CsrArrays:
    if tensor.dense_dim():
        raise ValueError(f"{name} has a dense axis, but must be sparse in both")
    if tensor.layout is torch.sparse_csr:
        return CsrArrays(tensor.crow_indices(), tensor.col_indices(), tensor.values())
    by_rows = tensor.to_sparse_coo().coalesce()  # to_sparse_csr() would warn that it is in beta
    row_ids, column_ids = by_rows.indices()
    offsets = torch.searchsorted(row_ids.contiguous(), torch.arange(len(tensor) + 1, device=tensor.device))
    return CsrArrays(offsets, column_ids, by_rows.values())


def csr_arrays(name: str, matrix: Any) -> CsrArrays:
    """Of a 2-D matrix. Copies nothing that is CSR already, and changes nothing."""
    framework = framework_of(matrix)
    if isinstance(framework, Torch):
        return _torch_arrays(framework.torch, name, matrix.detach())
    matrix = matrix.tocsr()
    entries = matrix.nnz  # SciPy allows spare room after them
    return CsrArrays(matrix.indptr, matrix.indices[:entries], matrix.data[:entries])
