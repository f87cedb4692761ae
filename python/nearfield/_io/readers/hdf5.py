"""Opens HDF5 files, which read as zeros wherever nothing was written."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearfield._binding.call import warn_at_caller
from nearfield._io.readers.binary import values_of
from nearfield._io.readers.files import contents_of, parsing, spilled
from nearfield._io.readers.parsed_file import blocks_of
from nearfield._io.readers.stored_array import Catalog, StoredArray

# At a damaged heap of strings the HDF5 library loops for ever, ignoring signals, so a child process reads
# them. The timer ends it once a block has taken 3 s of the processor, a hundred times what one needs.
_READ_STRINGS = """
import pickle, signal, sys, h5py
array, cells = h5py.File(sys.argv[1], "r", locking=False)[sys.argv[2]], []
for start in range(0, len(array), 4096):
    signal.setitimer(signal.ITIMER_VIRTUAL, 3)
    cells += array[start : start + 4096].ravel().tolist()
signal.setitimer(signal.ITIMER_VIRTUAL, 0)
pickle.dump(cells, sys.stdout.buffer)
"""
_VISIT_STRINGS = """
import signal, sys, h5py
def visit(name, item):
    signal.setitimer(signal.ITIMER_VIRTUAL, 3)
    dict(item.attrs)
    if isinstance(item, h5py.Dataset) and item.dtype.hasobject:
        for block in [slice(at, at + 4096) for at in range(0, len(item), 4096)] if item.shape else [()]:
            signal.setitimer(signal.ITIMER_VIRTUAL, 3)
            item[block]
visit("", file := h5py.File(sys.argv[1], "r", locking=False))
file.visititems(visit)
"""


def _in_child(script: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.run(
        [sys.executable, "-P", "-c", script, *arguments], capture_output=True, env=environment
    )


def _strings(path: Path, name: str) -> np.ndarray:
    done = _in_child(_READ_STRINGS, str(path), name)
    if done.returncode:
        raise ValueError(f"the strings of {name} cannot be read")
    return np.array(pickle.loads(done.stdout), object)


def check_strings(path: Path) -> None:
    """For a file that another library is to read, which reports any other fault better."""
    if _in_child(_VISIT_STRINGS, str(path)).returncode < 0:
        raise ValueError("its strings cannot be read")


def check_written(array: Any) -> None:
    if array.is_virtual:
        sources = array.virtual_sources()
        for source in sources:
            _check_source(array, source)
        is_written = sum(source.vspace.get_select_npoints() for source in sources) >= array.size
    elif array.chunks:
        chunks = prod(-(-length // step) for length, step in zip(array.shape, array.chunks, strict=True))
        is_written = array.id.get_num_chunks() >= chunks
    else:
        is_written = array.external or array.id.get_storage_size() >= array.nbytes
    if not is_written:
        raise ValueError(f"not all of {array.name} has been written")


def _check_source(array: Any, source: Any) -> None:
    own, name = Path(array.file.filename), Path(source.file_name)
    places = [own] if source.file_name == "." else [own.parent / name, name, own.parent / name.name]
    if path := next(filter(Path.is_file, places), None):
        with h5py.File(path, "r", locking=False) as file:
            found = file.get(source.dset_name)
            if isinstance(found, h5py.Dataset) and found.size >= source.vspace.get_select_npoints():
                return check_written(found)
    raise ValueError(f"{array.name} is made from {source.dset_name} of {name}, which is missing or too short")


def _warn_of_zeros(path: Path, name: str, rows: np.ndarray, fill: Any) -> None:
    """The file does not record how much of a contiguous array, or of a chunk, was written."""
    count = 0
    for block in blocks_of(rows[::-1]):
        is_filled = (block != fill).any(axis=1)
        count += int(is_filled.argmax()) if is_filled.any() else len(block)
        if is_filled.any():
            break
    if count:
        warn_at_caller(
            f"{path}: the last {count:,} of the {len(rows):,} rows of {name} are all "
            f"{fill or 'zero'}, as if they were never written"
        )


def _walk(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """h5py's `visit` follows no soft or external link. An array comes under its own name first."""
    seen.add(group.id)
    for key in sorted(group, key=lambda key: not isinstance(group.get(key, getlink=True), h5py.HardLink)):
        name, item = prefix + os.fsdecode(key), group.get(key)
        if not isinstance(item, h5py.Group):
            yield name, item
        elif item.id not in seen:
            yield from _walk(item, f"{name}/", seen)


@contextmanager
def open_hdf5(path: Path, maps: bool) -> Iterator[Catalog]:
    contents, checked = contents_of(path), partial(parsing, path, "an HDF5 file")

    def blocks(array: Any) -> Iterator[np.ndarray]:
        with checked():
            for block in blocks_of(array):
                yield block.reshape(-1).view(np.uint8)

    def load(name: str, array: Any) -> np.ndarray:
        with checked():
            check_written(array)
            if array.dtype.hasobject:
                return _strings(path, name)
            if array.ndim != 2 or not array.size or array.dtype.kind == "S":
                return np.asarray(array[()])
            start, fill = array.id.get_offset(), array.fillvalue  # None unless the values lie in one piece
            is_plain = start is not None and array.id.get_type() == h5py.h5t.py_create(array.dtype)
            is_mapped = maps and is_plain and array.file == file
        stored = contents[start : start + array.nbytes] if is_mapped else spilled(blocks(array))
        rows = values_of(path, stored, array.dtype, array.shape)
        if rows.shape[1] > 1:
            _warn_of_zeros(path, name, rows, fill)
        return rows

    catalog, ids = {}, set()
    with ExitStack() as stack:
        with checked():
            file = stack.enter_context(h5py.File(path, "r", locking=False))
            for name, item in _walk(file, "", set()):
                if item is None:
                    catalog[name] = StoredArray((), np.dtype("V"), partial(np.empty, 0), is_lost=True)
                elif isinstance(item, h5py.Dataset) and item.shape:
                    dtype = np.dtype("U") if h5py.check_string_dtype(item.dtype) else item.dtype
                    catalog[name] = StoredArray(item.shape, dtype, partial(load, name, item), item.id in ids)
                    ids.add(item.id)
        yield catalog
