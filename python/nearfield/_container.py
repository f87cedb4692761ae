"""Saved models: named arrays in the C library's container. docs/file-format.md lists each kind's."""

import ctypes
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfield import _abi
from nearfield._arguments import FilePath, file_path
from nearfield._call import Call

if TYPE_CHECKING:
    from nearfield._kmeans_estimator import KMeans

_TYPE_NAMES = {code: name for name, code in _abi.TYPES.items()}


class Contents(NamedTuple):
    """An open file. Its methods return copies, and refuse what is absent or not as expected."""

    path: FilePath
    kind: str
    matrices: Mapping[str, _abi.Matrix]

    def damaged(self, problem: str) -> OSError:
        return OSError(f"{self.path} is damaged: {problem}")

    def describe(self, name: str) -> str:
        matrix = self.matrices[name]
        return f"{_TYPE_NAMES[matrix.type]} of shape ({matrix.rows}, {matrix.columns})"

    def array(self, name: str, types: tuple[str, ...], rows: int | None, columns: int | None) -> np.ndarray:
        if name not in self.matrices:
            raise self.damaged(f"it lacks {name}")
        matrix = self.matrices[name]
        shape, type_name = (matrix.rows, matrix.columns), _TYPE_NAMES[matrix.type]
        if (
            type_name not in types
            or 0 in shape
            or rows not in (None, shape[0])
            or columns not in (None, shape[1])
        ):
            raise self.damaged(f"{name} is {self.describe(name)}, which does not suit the rest")
        values = np.empty(shape, type_name)
        ctypes.memmove(values.ctypes.data, matrix.data, values.nbytes)
        return values

    def record(self, name: str, types: Mapping[str, Any]) -> dict[str, Any]:
        """These fields of a JSON object. Any others are from a later release, and are ignored."""
        try:
            stored = json.loads(self.array(name, ("uint8",), 1, None).tobytes())
            fields = {field: stored[field] for field in types}
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(f"{name} cannot be read ({error!r})") from None
        for field, value in fields.items():
            if not isinstance(value, types[field]):
                raise self.damaged(f"{field} is {value!r}")
        return fields


def as_record(fields: Mapping[str, Any]) -> np.ndarray:
    """JSON in one row of bytes. NumPy's scalars and arrays become Python's."""
    return np.frombuffer(json.dumps(fields, default=lambda value: value.tolist()).encode(), np.uint8)[None]


def save(path: FilePath, kind: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Each array is 2-D, and of a type that the library has."""
    call = Call("cpu", None, None, False)
    types = {name: name for name in _abi.TYPES}
    views = {name: call.view(name, array, types) for name, array in arrays.items()}
    entries = [_abi.NamedMatrix(name.encode(), view.matrix) for name, view in views.items()]
    named = (_abi.NamedMatrix * len(entries))(*entries)
    call.run("nf_file_save", file_path("path", path), kind.encode(), named, len(named))


@contextmanager
def opened(path: FilePath) -> Iterator[Contents]:
    library, file, count = _abi.library(), ctypes.c_void_p(), ctypes.c_int64()
    try:
        Call("cpu", None, None, False).run("nf_file_open", file_path("path", path), file)
        arrays = library.nf_file_arrays(file, count)[: count.value]
        yield Contents(path, library.nf_file_kind(file).decode(), {a.name.decode(): a.matrix for a in arrays})
    finally:
        library.nf_file_close(file)


def load(path: FilePath) -> "KMeans":
    """A model that `save` wrote, with NumPy arrays. Raises OSError for a file that is damaged or too new."""
    with opened(path) as contents:
        if contents.kind != "kmeans":
            raise OSError(
                f"{path} is of kind {contents.kind!r}, which may need a newer nearfield: upgrade it"
            )
        from nearfield._kmeans_estimator import restore

        return restore(contents)
