"""Reads archives, which are files of several named arrays: .npz, safetensors and HDF5."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._io.readers.binary import npy_header, parse_npy, values_of
from nearfield._io.readers.files import BLOCK_BYTES, Request, contents_of, is_gzipped, parsing, spilled
from nearfield._io.readers.names import HOW, abbreviated, listed, place_of
from nearfield._io.readers.parsed_file import ParsedFile, blocks_of, check_vectors, is_real
from nearfield._io.readers.stored_array import Catalog, StoredArray

_TENSOR_TYPES = {
    "BOOL": "?",
    "BF16": "bfloat16",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def npz_header(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> tuple[tuple[int, ...], np.dtype]:
    """An entry's shape and type, which must suit its size, so that a false shape allocates nothing."""
    with archive.open(entry) as file:
        shape, _, dtype = npy_header(file)
        if not dtype.hasobject and prod(shape) * dtype.itemsize != entry.file_size - file.tell():
            raise ValueError(f"{entry.filename} is not as long as its shape {shape} needs")
    # Pickled objects are unsafe to load, so they count as neither vectors nor a column.
    return shape, np.dtype("V") if dtype.hasobject else dtype


@contextmanager
def open_npz(path: Path, maps: bool = True) -> Iterator[Catalog]:
    contents, checked = contents_of(path, maps), partial(parsing, path, "a .npz file")

    def blocks(entry: zipfile.ZipInfo) -> Iterator[bytes]:
        with checked(), archive.open(entry) as file:  # its end is checked against the CRC
            yield from iter(partial(file.read, BLOCK_BYTES), b"")

    def load(entry: zipfile.ZipInfo) -> np.ndarray:
        if entry.compress_type != zipfile.ZIP_STORED:
            return parse_npy(path, spilled(blocks(entry)))
        for _ in blocks(entry):
            pass
        # An entry's own header is 30 bytes, which end in the lengths of the two fields that follow.
        start = entry.header_offset + 30 + sum(contents[entry.header_offset + 26 :][:4].view("<u2").tolist())
        return parse_npy(path, contents[start : start + entry.file_size])

    with ExitStack() as stack:
        with checked():
            archive = stack.enter_context(zipfile.ZipFile(path))
            entries = {e.filename[:-4]: e for e in archive.infolist() if e.filename.endswith(".npy")}
            catalog = {
                name: StoredArray(*npz_header(archive, e), partial(load, e)) for name, e in entries.items()
            }
        yield catalog


@contextmanager
def _safetensors(path: Path, maps: bool) -> Iterator[Catalog]:
    import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
    from safetensors import safe_open

    contents = contents_of(path, maps)
    with parsing(path, "a safetensors file"), safe_open(path, "numpy") as file:
        names = file.keys()
    # The library has checked the header, but would copy a tensor and does not tell where one lies.
    start = 8 + int(contents[:8].view("<u8")[0])
    header, body = json.loads(contents[8:start].tobytes()), contents[start:]

    def stored_array(entry: dict[str, Any]) -> StoredArray:
        shape, dtype = tuple(entry["shape"]), np.dtype(_TENSOR_TYPES.get(entry["dtype"], "V"))
        stored = body[slice(*entry["data_offsets"])]
        return StoredArray(shape, dtype, partial(values_of, path, stored, dtype, shape))

    yield {name: stored_array(header[name]) for name in names}


def _hdf5(path: Path, maps: bool) -> AbstractContextManager[Catalog]:
    from nearfield._io.readers.hdf5 import open_hdf5

    return open_hdf5(path, maps)


OPENERS: dict[str, Callable[[Path, bool], AbstractContextManager[Catalog]]] = {
    ".npz": open_npz,
    ".safetensors": _safetensors,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
}


def is_scipys(path: Path) -> bool:
    """Whether scipy.sparse.save_npz wrote it."""
    if path.suffix.lower() != ".npz":
        return False
    with open_npz(path) as catalog:
        return {"format", "shape", "data"} <= catalog.keys() and bool(
            {"indptr", "row", "coords", "offsets"} & catalog.keys()
        )


def open_archive(path: Path, maps: bool = True) -> AbstractContextManager[Catalog]:
    if is_gzipped(path):
        raise ValueError(f"{path} cannot be read while it is gzipped: unpack it")
    return OPENERS[path.suffix.lower()](path, maps)


def choose_array(
    path: Path, catalog: Mapping[str, Any], fitting: list[str], wanted: Sequence[str], what: str
) -> str:
    def described(names: Sequence[str]) -> str:
        return abbreviated([f"{name!r} {catalog[name].shape}" for name in names]) or "none"

    names = list(catalog)
    if wanted:
        place = place_of(wanted[0].removeprefix("/"), names) if len(wanted) == 1 else None
        if place is None:
            raise ValueError(f"{path} has no array {listed(wanted)}: choose one of {described(names)}")
        return names[place]
    if not fitting:
        raise ValueError(f"{path} has no array that could be the {what}. It holds: {described(names)}")
    if len(fitting) > 1:
        raise ValueError(
            f"{path} has several arrays that could be the {what}: {described(fitting)}. Choose one {HOW}"
        )
    return fitting[0]


def read_archive(path: Path, request: Request) -> ParsedFile:
    wanted = request.columns
    with open_archive(path, request.maps) as catalog:
        arrays = {n: m for n, m in catalog.items() if not m.is_alias}
        if not wanted and (lost := [name for name, item in arrays.items() if item.is_lost]):
            raise OSError(f"{path} links to {listed(lost)}, which is missing. Choose another array {HOW}")
        matrices = [n for n, m in arrays.items() if len(m.shape) == 2 and is_real(m.dtype)]
        fitting = [name for name in matrices if catalog[name].shape[1] > 1] or matrices
        if all(catalog[name].dtype.kind in "biu" for name in fitting):  # such as token ids
            fitting += [n for n, m in arrays.items() if len(m.shape) > 2 and m.dtype.kind == "f"]
        name = choose_array(path, catalog, fitting, wanted, "vectors")
        check_vectors(f"{name!r} of {path}", catalog[name])
        vectors = catalog[name].load()
        others = [
            other
            for other, item in arrays.items()
            if other != name and is_column(item) and item.shape[0] == len(vectors)
        ]

    whole_path = path.absolute()

    def load_others() -> dict[str, np.ndarray]:
        with open_archive(whole_path, request.maps) as catalog:
            return {other: as_column(catalog[other].load()) for other in others}

    notes = [f"the vectors are the array {name!r}"] if len(catalog) > 1 and not wanted else []
    # A zip file puts an array at any byte, and the library reads only aligned values.
    rows = vectors if vectors.flags.aligned else blocks_of(vectors)
    return ParsedFile(path, rows, [name], others, load_others if others else dict, notes)


def is_column(item: StoredArray) -> bool:
    return bool(item.shape) and item.shape[1:] in ((), (1,)) and item.dtype.kind in "biufSUMm"


def as_column(array: np.ndarray) -> np.ndarray:
    """A copy. Bytes become text, if all are UTF-8."""
    cells = array.ravel()
    if array.dtype.kind not in "SO":
        return np.array(cells, array.dtype.newbyteorder("="))
    try:
        return np.array([cell.decode() for cell in cells.tolist()], object)
    except UnicodeDecodeError:
        return cells.astype(object)
