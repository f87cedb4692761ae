"""Reads AnnData's .h5ad: X or an entry of obsm, with the columns of obs."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix, issparse

from nearfield._io.readers.archives import choose_array
from nearfield._io.readers.files import Request, is_gzipped, parsing
from nearfield._io.readers.hdf5 import check_strings, check_written
from nearfield._io.readers.names import HOW, listed
from nearfield._io.readers.parsed_file import ParsedFile, blocks_of, check_vectors, is_real


def _opened(path: Path) -> Any:
    try:
        import anndata
    except ImportError:
        raise RuntimeError(f"reading {path} needs anndata: pip install 'nearfield[anndata]'") from None
    if is_gzipped(path):
        raise ValueError(f"{path} cannot be read while it is gzipped: unpack it")
    # Its warnings are of old layouts and repeated names, which do no harm here.
    with parsing(path, "an AnnData file"), warnings.catch_warnings(action="ignore"):
        check_strings(path)
        return anndata.read_h5ad(path, backed="r")


def _columns(obs: Any) -> dict[str, Any]:
    """Categories keep their names. No column can be called "_index", which is the file's own word."""
    index = obs.index.name or ("_index" if "obs_names" in obs else "obs_names")
    columns = {index: obs.index, **dict(obs.items())}
    return {str(name): pa.chunked_array([pa.array(v, from_pandas=True)]) for name, v in columns.items()}


def _values_of(frame: Any) -> Any:
    """pandas would make objects of booleans beside numbers."""
    are_real = frame.size and all(isinstance(kind, np.dtype) and is_real(kind) for kind in frame.dtypes)
    return frame.to_numpy(np.result_type(*set(frame.dtypes)) if are_real else None)


def _streamed(path: Path, name: str) -> Iterator[np.ndarray]:
    import h5py

    with parsing(path, "an AnnData file"), h5py.File(path, "r", locking=False) as file:
        check_written(file[name])
        yield from blocks_of(file[name])


def read_h5ad(path: Path, request: Request) -> ParsedFile:
    data, checked = _opened(path), partial(parsing, path, "an AnnData file")
    with closing(data.file):
        with checked():
            arrays = ({"X": data.X} if "X" in data.file else {}) | dict(data.obsm)
            columns, genes = _columns(data.obs), tuple(map(str, data.var_names))
        wanted = [name.removeprefix("obsm/") for name in request.columns]
        name = choose_array(path, arrays, ["X"] if "X" in arrays else list(arrays), wanted, "vectors")
        rows, features = arrays[name], genes if name == "X" else None
        if hasattr(rows, "iloc"):
            rows, features = _values_of(rows), tuple(map(str, rows.columns))
        check_vectors(f"{name!r} of {path}", rows)
        if rows.shape[0] != len(data.obs):
            raise OSError(f"{path} is damaged: {name} has {rows.shape[0]:,} rows, but obs {len(data.obs):,}")
        with checked():
            rows = rows.to_memory() if hasattr(rows, "to_memory") else rows
            if issparse(rows):
                rows.check_format()  # scipy would follow a bad id out of bounds
                rows = csr_matrix(rows)
            elif not isinstance(rows, np.ndarray):
                rows = _streamed(path, name)
    notes = [] if wanted else [f"the vectors are {name}"]
    if notes and (others := [other for other in arrays if other != name]):
        notes[0] += f"; it also has {listed(others)}, to choose {HOW}"
    return ParsedFile(path, rows, [name], list(columns), columns.copy, notes, features)
