"""The caller's arrays as nf_matrix views, and results as the caller's kind of array."""

from collections.abc import Mapping
from ctypes import addressof
from math import prod
from typing import Any, NamedTuple

from nearfield._binding.abi import CSR, HOST, TYPES, Arrays, Csr, Matrix, NamedMatrix, name_of
from nearfield._binding.frameworks import Array, Numpy, ResultBuffer, framework_of, type_name_of
from nearfield._binding.limits import ANY, ENTRIES, MATRIX, SPARSE, Size, check_size
from nearfield._binding.sparse_rows import csr_arrays, is_sparse

# For each use of an array: the types that it may have, and the type in which the library then reads it.
ROWS = {
    **{name: name for name in ("float32", "float16", "bfloat16", "uint8", "int8", "float64")},
    "bool": "uint8",
    **dict.fromkeys(("int16", "uint16"), "float32"),
    **dict.fromkeys(("int32", "uint32", "int64", "uint64", "float128"), "float64"),
}
REALS = dict.fromkeys(ROWS, "float32")
WEIGHTS = {**dict.fromkeys(ROWS, "float64"), "float32": "float32"}
IDS = {name: "int64" for name in ROWS if "int" in name}
SPARSE_IDS = {**IDS, "int32": "int32"}
FACTORS = {**REALS, "float16": "float16", "bfloat16": "bfloat16"}
STORED = {name: name for name in TYPES}


class Result(NamedTuple):
    matrix: Matrix
    buffer: ResultBuffer


class Operand(NamedTuple):
    """An input, as the library reads it."""

    matrix: Matrix
    shape: tuple[int, ...]
    type: str  # of the values
    framework: Numpy
    array: Array  # the caller's, or its values if sparse; results are the same kind of array, on its device
    owner: object  # keeps the matrix's memory alive
    stream: int | None  # the call's

    def result(self, shape: tuple[int, ...], type_name: str, columns: int) -> Result:
        buffer = self.framework.empty(self.array, shape, type_name, self.stream)
        rows = prod(shape) // columns
        return Result(Matrix(buffer.address, TYPES[type_name], buffer.device, rows, columns, 0), buffer)

    def finish(self, result: Result) -> Array:
        return self.framework.finish(self.array, result.buffer, self.stream)


def named_matrices(operands: Mapping[str, Operand]) -> Arrays:
    """Valid while the operands live."""
    items = [NamedMatrix(name.encode(), operand.matrix) for name, operand in operands.items()]
    return Arrays((NamedMatrix * len(items))(*items), len(items))


def _row_stride(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> int | None:
    """Values from one row to the next (0 for dense rows), or None where no nf_matrix describes the layout."""
    if strides is None:
        return 0
    if shape[-1] > 1 and strides[-1] != 1:
        return None
    axes = [axis for axis in range(len(shape) - 1) if shape[axis] > 1]
    if not axes:
        return 0
    stride = strides[axes[-1]]
    evenly_spaced = len(axes) == 1 or strides[0] == shape[1] * stride
    return stride if evenly_spaced and stride >= shape[-1] else None


class Operands:
    """The arrays of one call. Its stream is the current one of the first array that is on a GPU."""

    stream: int | None = None

    def view(
        self,
        name: str,
        value: Any,
        types: Mapping[str, str] = ROWS,
        axes: tuple[int, ...] = (2,),
        one_column: bool = False,
        most: Size = MATRIX,
        may_be_empty: bool = False,
    ) -> Operand:
        """Copies only if the type or the layout needs it. The view is valid while the operand lives.

        The last axis becomes the columns and the others the rows. With `one_column`, all become rows.
        `may_be_empty` allows no rows, but never no columns.
        """
        check_size(name, value, most, one_column)
        framework = framework_of(value)
        array = framework.adopt(name, value)
        current = framework.stream(name, array)
        if self.stream is None:
            self.stream = current
        layout = framework.layout(name, array, self.stream)

        shape = tuple(layout.shape)
        is_refused_empty = 0 in shape and not (may_be_empty and (one_column or shape[-1]))
        if len(shape) not in axes or is_refused_empty:
            rule = (
                "must not be empty" if is_refused_empty else f"must be {' or '.join(f'{n}-D' for n in axes)}"
            )
            raise ValueError(f"{name} has shape {shape}, but {rule}")
        type_name = types.get(layout.type)
        if type_name is None:
            rule = "integers" if types.keys() == IDS.keys() else "real numbers"
            raise ValueError(f"{name} has type {layout.type}, but must hold {rule}")

        whole = (*shape, 1) if one_column else shape
        stride = _row_stride(whole, layout.strides)
        if stride is None or type_name != layout.type:
            copy = framework.dense(array, None if type_name == layout.type else type_name)
            layout, stride = framework_of(copy).layout(name, copy, self.stream), 0
        if current is not None and current != self.stream:
            framework.wait(array)
        rows, columns = prod(whole[:-1]), whole[-1]
        matrix = Matrix(layout.address, TYPES[type_name], layout.device, rows, columns, stride)
        return Operand(matrix, shape, type_name, framework, array, layout.owner, self.stream)

    def view_column(self, name: str, array: Array, types: Mapping[str, str]) -> Matrix:
        """A vector of a sparse matrix, which may be empty. The view keeps its memory alive."""
        if tuple(getattr(array, "shape", ())) == (0,) or (isinstance(array, list | tuple) and not array):
            type_name = types.get(type_name_of(getattr(array, "dtype", None)), types["int64"])
            return Matrix(None, TYPES[type_name], HOST, 0, 1, 0)
        operand = self.view(name, array, types, (1,), one_column=True, most=ENTRIES)
        operand.matrix.owner = operand.owner
        return operand.matrix

    def view_rows(self, name: str, value: Any, axes: tuple[int, ...] = (2,)) -> Operand:
        """Dense rows, or sparse ones as NF_CSR, whose results are dense, and of their values' kind."""
        if not is_sparse(value):
            return self.view(name, value, axes=axes)
        shape = tuple(value.shape)
        if len(shape) != 2 or 0 in shape:
            raise ValueError(
                f"{name} has shape {shape}, but must {'not be empty' if 0 in shape else 'be 2-D'}"
            )
        check_size(name, value, SPARSE)
        arrays = csr_arrays(name, value)
        offsets, ids = (self.view_column(name, array, SPARSE_IDS) for array in arrays[:2])
        values = self.view_column(name, arrays.values, ROWS)
        csr = Csr(offsets, ids, values)
        matrix = Matrix(addressof(csr), CSR, offsets.device, *shape, 0)
        framework, owner = framework_of(arrays.values), (csr, offsets, ids, values)
        return Operand(
            matrix, shape, name_of(values.type, TYPES), framework, arrays.values, owner, self.stream
        )

    def view_stored(self, arrays: Mapping[str, Array], may_be_empty: bool = False) -> dict[str, Operand]:
        """The 2-D arrays of a model or a file, which keep their types."""
        return {
            name: self.view(name, array, STORED, most=ANY, may_be_empty=may_be_empty)
            for name, array in arrays.items()
        }
