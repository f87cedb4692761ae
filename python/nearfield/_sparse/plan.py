"""A planned sparse matrix and its transpose, as the library holds them."""

import ctypes
import itertools
import sys
import threading
import weakref
from ctypes import sizeof
from typing import Any, NamedTuple

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arrays import FACTORS, REALS
from nearfield._binding.call import Call, run_without_callback
from nearfield._binding.frameworks import Array, torch_stream, view_dense_tensor
from nearfield._binding.owned import Owner
from nearfield._sparse.entries import SparseArrays, view_entries

_SMALL_PRODUCT = 1 << 26  # multiply-adds that one core does in well under 0.1 s
_FLOAT32 = abi.TYPES["float32"]
_FACTOR_TYPES = {name: abi.TYPES[name] for name in FACTORS.values()}

_serials = itertools.count(1)
_plans: "weakref.WeakValueDictionary[int, Plan]" = weakref.WeakValueDictionary()


class Settings(NamedTuple):
    device: Any = "auto"
    memory_limit: int | str | None = None
    n_jobs: int | None = None
    verbose: bool = False


def _make(call: Call, function: str, *arguments: object) -> Owner:
    owner = Owner(ctypes.c_void_p(), abi.library().nf_sparse_free)
    call.run(function, *arguments, owner.handle)
    return owner


class Plan:
    def __init__(self, owner: Owner, settings: Settings) -> None:
        info = abi.SparseInfo(sizeof(abi.SparseInfo))
        abi.library().nf_sparse_describe(owner.handle, info)
        self.shape: tuple[int, int] = info.rows, info.columns
        self.entries: int = info.entries
        self.gpu: int = info.device
        self.precision = abi.name_of(info.precision, abi.PRECISIONS)
        self.settings = settings
        call = Call(*settings)
        self._resources = call.memory_limit, call.threads
        self._owner = owner
        self._transpose: Owner | None = None
        self._transposing = threading.Lock()
        self._serial = next(_serials)
        _plans[self._serial] = self

    @classmethod
    def of(cls, matrix: Any, precision: int, settings: Settings, name: str = "a") -> "Plan":
        call = Call(*settings)
        options = abi.SparseOptions(sizeof(abi.SparseOptions), precision)
        return cls(_make(call, "nf_sparse_plan", view_entries(call, name, matrix), options), settings)

    def plan_ref(self) -> np.ndarray:
        """A reference for torch's operators, which take only arrays. Its memory keeps the plan alive."""
        memory: Any = (ctypes.c_int64 * 1)(self._serial)
        memory.plan = self
        return np.frombuffer(memory, np.int64)

    @staticmethod
    def from_ref(plan_ref: Array) -> "Plan":
        return _plans[plan_ref.item()]

    def handle(self, transposed: bool) -> Any:
        if not transposed:
            return self._owner.handle
        if self._transpose is None:
            with self._transposing:
                self._transpose = self._transpose or _make(
                    Call(*self.settings), "nf_sparse_transpose", self._owner.handle
                )
        return self._transpose.handle

    def _view_values(self, call: Call, values: Array) -> abi.Matrix:
        view = call.view_column("values", values, REALS)
        if view.rows != self.entries:
            raise ValueError(f"values has shape ({view.rows},), but the matrix has {self.entries} entries")
        return view

    def with_values(self, values: Array) -> "Plan":
        call = Call(*self.settings)
        view = self._view_values(call, values)
        return Plan(_make(call, "nf_sparse_with_values", self._owner.handle, view), self.settings)

    def coordinates(self) -> SparseArrays:
        """The entries in their order, on the host."""
        call = Call(*self.settings)
        row_ids, column_ids = np.empty((2, self.entries), np.int64)
        values = np.empty(self.entries, np.float32)
        if self.entries:
            views = [
                abi.Matrix(array.ctypes.data, abi.TYPES[array.dtype.name], abi.HOST, self.entries, 1, 0)
                for array in (row_ids, column_ids, values)
            ]
            call.run("nf_sparse_entries", self._owner.handle, *views)
        return SparseArrays(self.shape, None, row_ids, column_ids, values)

    def multiply(self, transposed: bool, dense: Array, values: Array = None, narrow: bool = False) -> Array:
        """The product is float32 or, if `narrow`, of a half-precision operand's type."""
        call = Call(*self.settings)
        rows, columns = self.shape[::-1] if transposed else self.shape
        factor = call.view("dense", dense, FACTORS, (1, 2))
        if len(factor.shape) == 1:  # viewed as one dense row
            factor.matrix.rows, factor.matrix.columns = factor.shape[0], 1
        if factor.shape[0] != columns:
            raise ValueError(
                f"dense has shape {factor.shape}, but must have a row for each column of the sparse matrix, "
                f"of shape {(rows, columns)}"
            )
        entry_values = None if values is None else self._view_values(call, values)
        type_name = factor.type if narrow else "float32"
        product = factor.result((rows, *factor.shape[1:]), type_name, factor.matrix.columns)
        # The work may only be queued. Copies made for it then go back to torch's or CuPy's pool for that same
        # stream, so nothing overwrites them early. Other frameworks wait for the work in `finish`.
        call.run("nf_sparse_multiply", self.handle(transposed), entry_values, factor.matrix, product.matrix)
        return factor.finish(product)

    def multiply_tensor(self, transposed: bool, dense: Array, narrow: bool = False) -> Array:
        """As `multiply`, for a torch tensor. A GPU can be done in 50 us, so the usual case is kept short."""
        gpu, factor = self.gpu, view_dense_tensor(dense, _FACTOR_TYPES)
        rows, columns = self.shape[::-1] if transposed else self.shape
        if (
            factor is None
            or (factor.device, factor.rows) != (gpu, columns)
            or factor.columns > limits.COLUMNS
            or (gpu == abi.HOST and (self.entries + rows) * factor.columns >= _SMALL_PRODUCT)
        ):
            return self.multiply(transposed, dense, None, narrow)
        code, width = factor.type, factor.columns
        if narrow or code == _FLOAT32:
            product = dense.new_empty(rows, width)
        else:
            product, code = dense.new_empty(rows, width, dtype=sys.modules["torch"].float32), _FLOAT32
        run_without_callback(
            "nf_sparse_multiply",
            torch_stream(gpu),
            *self._resources,
            self.handle(transposed),
            None,
            factor,
            abi.Matrix(product.data_ptr(), code, gpu, rows, width),
        )
        return product

    def sddmm(self, left: Array, right: Array) -> Array:
        """The sampled dense-dense product: for each entry (i, j), left[i] . right[j]."""
        call = Call(*self.settings)
        first, second = call.view("left", left, FACTORS), call.view("right", right, FACTORS)
        values = first.result((self.entries,), "float32", 1)
        if self.entries:
            call.run("nf_sparse_dots", self._owner.handle, first.matrix, second.matrix, values.matrix)
        return first.finish(values)
