"""Saved files as named arrays, whatever their kind. docs/file-format.md lists each kind's."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from nearfield._binding import abi
from nearfield._binding.arguments import FilePath, file_path
from nearfield._binding.call import Call
from nearfield._binding.owned import Owner

Arrays: TypeAlias = Mapping[str, np.ndarray]


class Contents(NamedTuple):
    """A file that has been mapped and checked."""

    kind: str
    matrices: Mapping[str, abi.Matrix]
    file: Owner

    def describe(self, name: str) -> str:
        matrix = self.matrices[name]
        return f"{abi.name_of(matrix.type, abi.TYPES)} of shape ({matrix.rows}, {matrix.columns})"


def file_call(n_jobs: int | None = None) -> Call:
    return Call("cpu", None, n_jobs, False)


def open_file(path: FilePath) -> Contents:
    library, count = abi.library(), ctypes.c_int64()
    file = Owner(ctypes.c_void_p(), library.nf_file_close)
    file_call().run("nf_file_mmap", file_path("path", path), file.handle)
    arrays = library.nf_file_arrays(file.handle, count)[: count.value]
    kind = library.nf_file_kind(file.handle).decode()
    return Contents(kind, {array.name.decode(): array.matrix for array in arrays}, file)


def claimed_kind(path: FilePath) -> bytes | None:
    """What the header says, unchecked: the library checks a model while it loads it."""
    name = file_path("path", path)
    if not (os.path.isfile(name) and os.access(name, os.R_OK)):
        return None
    with open(name, "rb") as file:
        return file.read(64)[32:].partition(b"\0")[0]


def claimed_names(path: FilePath) -> set[bytes]:
    """The arrays' names in a file that the library has just opened, without checking all of it again."""
    with open(file_path("path", path), "rb") as file:
        count = int.from_bytes(file.read(64)[12:16], "little")
        return {file.read(64)[:28].partition(b"\0")[0] for _ in range(count)}


def save_with(
    path: FilePath, save: Callable[[Path], object], more: Arrays | Callable[[Contents], Arrays]
) -> None:
    """Writes what `save` does, and `more` arrays, which may be made from what it wrote."""
    name, call = file_path("path", path), file_call()

    def extend(contents: Contents) -> None:
        views = call.view_stored(more(contents) if callable(more) else more, may_be_empty=True)
        matrices = {**contents.matrices, **{key: view.matrix for key, view in views.items()}}
        entries = [abi.NamedMatrix(key.encode(), matrix) for key, matrix in matrices.items()]
        array = (abi.NamedMatrix * len(entries))(*entries)
        call.run("nf_file_save", name, contents.kind.encode(), array, len(entries))

    try:
        beside = tempfile.TemporaryDirectory(prefix=".nearfield-", dir=Path(os.fsdecode(name)).parent)
    except OSError as error:
        raise OSError(f"cannot write {os.fsdecode(name)}: {error.strerror}") from None
    with beside as folder:
        save(plain := Path(folder, "plain.nf"))
        extend(open_file(plain))


def saved_bytes(save: Callable[[Path], object]) -> bytes:
    """What `save` writes. A pickle holds this, and so lasts as long as a saved file."""
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "pickled.nf"))
        return path.read_bytes()


def load_bytes(saved: bytes, load: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "pickled.nf")).write_bytes(saved)
        load(path)
