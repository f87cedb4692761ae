"""Maps files that hold one array: .npy, the TEXMEX and DiskANN formats, and IDX."""

import io
from math import prod
from pathlib import Path
from typing import IO

import numpy as np

from nearfield._io.readers.files import opened, parsing, suffix_of

_VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
SUFFIXES = (".npy", *_VECS_TYPES, *_BIN_TYPES, ".idx")


def parse_array(path: Path, contents: np.ndarray) -> np.ndarray:
    suffix = suffix_of(path)
    if suffix == ".npy":
        return parse_npy(path, contents)
    if suffix in _VECS_TYPES:
        return _parse_vecs(path, contents, np.dtype(_VECS_TYPES[suffix]))
    if suffix in _BIN_TYPES:
        return _parse_bin(path, contents, np.dtype(_BIN_TYPES[suffix]))
    # IDX files go by many names, and begin with two zeros, a type and the number of axes.
    if len(contents) >= 4 and not contents[:2].any() and int(contents[2]) in _IDX_TYPES and contents[3]:
        return _parse_idx(path, contents)
    raise ValueError(
        f"{path} is not a .npy, .npz, .safetensors, .h5, .parquet, .arrow, .feather, .csv, .tsv, .jsonl, "
        ".json, .txt, .vec, .mtx, .h5ad, .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, IDX or binary "
        "word2vec file. Save it as one of those or, if it is a text table, give --delimiter"
    )


def values_of(path: Path, body: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    expected = prod(shape) * dtype.itemsize
    if len(body) != expected or not dtype.itemsize:
        raise OSError(
            f"{path} is {'truncated' if len(body) < expected else 'damaged'}: its header promises "
            f"{expected:,} bytes of shape {shape}, but {len(body):,} follow"
        )
    with parsing(path, "of a shape that an array can have"):
        return body.view(dtype).reshape(shape)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type. Version 3 differs from 2 in fields' names."""
    npy = np.lib.format
    if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its format version is {version}")
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)


def parse_npy(path: Path, contents: np.ndarray) -> np.ndarray:
    header = io.BytesIO(contents[: 1 << 16].tobytes())
    with parsing(path, "a .npy file"):
        shape, fortran_order, dtype = npy_header(header)
    if dtype.hasobject:
        raise ValueError(f"{path} holds pickled objects, which are unsafe to load: save numbers or strings")
    values = values_of(path, contents[header.tell() :], dtype, shape[::-1] if fortran_order else shape)
    return values.T if fortran_order else values


def _parse_vecs(path: Path, contents: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Each row is its width as an int32, then its values."""
    width = int.from_bytes(contents[:4].tobytes(), "little", signed=True)
    row_bytes = 4 + width * dtype.itemsize
    if width < 1:
        raise OSError(f"{path} is damaged: its first row has width {width}")
    if len(contents) % row_bytes:
        raise OSError(
            f"{path} is truncated or damaged: {len(contents):,} bytes are not whole rows of width {width}"
        )
    rows = contents.reshape(-1, row_bytes)
    widths = rows[:, :4].view("<i4").ravel()
    if len(odd := np.flatnonzero(widths != width)):
        raise OSError(f"{path} is damaged: row {odd[0]} has width {widths[odd[0]]}, but row 0 has {width}")
    return rows[:, 4:].view(dtype)


def idx_image_shape(path: Path) -> tuple[int, ...] | None:
    """What `_parse_idx` flattens to a row, if the file is IDX with three axes or more."""
    with opened(path) as file:
        head = file.read(4)
        if len(head) < 4 or any(head[:2]) or head[2] not in _IDX_TYPES or head[3] < 3:
            return None
        return tuple(np.frombuffer(file.read(4 * head[3]), ">u4")[1:].tolist())


def _parse_idx(path: Path, contents: np.ndarray) -> np.ndarray:
    """After the magic come the axes' lengths and the values, all big-endian. Each image becomes a row."""
    start = 4 + 4 * int(contents[3])
    if len(contents) < start:
        raise OSError(f"{path} is truncated inside its header")
    shape = tuple(contents[4:start].view(">u4").tolist())
    shape = (shape[0], prod(shape[1:])) if len(shape) > 2 else shape
    return values_of(path, contents[start:], np.dtype(_IDX_TYPES[int(contents[2])]), shape)


def _parse_bin(path: Path, contents: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The numbers of rows and of columns as uint32, then the values."""
    if len(contents) < 8:
        raise OSError(f"{path} is truncated inside its header")
    return values_of(path, contents[8:], dtype, tuple(contents[:8].view("<u4").tolist()))
