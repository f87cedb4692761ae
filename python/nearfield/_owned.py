"""NumPy arrays over memory that the library owns, which is given back when the last of them goes."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nearfield import _abi

TYPE_NAMES = {code: name for name, code in _abi.TYPES.items()}


class Owner:
    """Frees `handle`, which may be null or be filled in later."""

    def __init__(self, handle: Any, free: Callable[[Any], None]) -> None:
        self.handle = handle
        weakref.finalize(self, free, handle).atexit = False  # other exit handlers may read the arrays

    def view(self, matrix: _abi.Matrix, type_name: str | None = None) -> np.ndarray:
        """A dense host matrix, without a copy."""
        dtype = np.dtype(type_name or TYPE_NAMES[matrix.type])
        memory: Any = (ctypes.c_char * (matrix.rows * matrix.columns * dtype.itemsize)).from_address(
            matrix.data
        )
        memory.owner = self
        return np.frombuffer(memory, dtype).reshape(matrix.rows, matrix.columns)


class Receiver(Owner):
    """Takes a result of the type nf_arrays."""

    def __init__(self) -> None:
        super().__init__(ctypes.POINTER(_abi.Arrays)(), _abi.library().nf_arrays_free)

    def arrays(self) -> dict[str, np.ndarray]:
        made = self.handle.contents
        return {item.name.decode(): self.view(item.matrix) for item in made.items[: made.count]}
