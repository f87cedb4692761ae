"""The commands' results as a printed table, or as one file that other programs read."""

import csv
import re
import sys
import zipfile
from argparse import Namespace
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._cli.job import inputs
from nearfield._io.output import refuse_to_replace, save_npz
from nearfield._io.readers import is_number
from nearfield._neighbors.exact import Neighbors
from nearfield._propagate.spreading import Propagation
from nearfield._report.text import as_text

SUFFIXES = (".npz", ".parquet")
_NPZ_FORMAT = 1


def output_file(arguments: Namespace, suffixes: Collection[str]) -> Path:
    path: Path = arguments.output
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ValueError(
            f"the output is {path}, but must be a file whose name ends in {' or '.join(suffixes)}"
        )
    refuse_to_replace(inputs(arguments), [path])
    return path


def _has_strings(found: Neighbors) -> bool:
    return bool(found.indices.dtype == object)


def neighbor_columns(found: Neighbors) -> dict[str, Any]:
    """A row for each neighbour that was found. Queries count from 0, as rows do, and ranks from 1."""
    query, place = np.nonzero(found.indices.astype(bool) if _has_strings(found) else found.indices >= 0)
    return {
        "query": query,
        "rank": place + 1,
        "id": found.indices[query, place],
        "distance": found.distances[query, place],
    }


def _as_cell(text: str) -> str:
    """Text that keeps to its cell and its line, and that neither a terminal nor a spreadsheet acts on."""
    unsafe = r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
    cell = re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)
    return f"'{cell}" if re.match(r"\s*[-+=@]", cell) and not is_number(cell) else cell


def print_columns(columns: dict[str, np.ndarray]) -> None:
    as_cell = lru_cache(1 << 12)(_as_cell)  # labels repeat
    cells = (
        map(str, values)
        if values.dtype.kind in "biuf" and not np.ma.is_masked(values)
        else (as_cell(as_text(value)) for value in values.tolist())
        for values in columns.values()
    )
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    table.writerow(map(as_cell, columns))
    table.writerows(zip(*cells, strict=True))


def _save_columns(path: Path, columns: dict[str, np.ndarray]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import write_table

    with path.open("wb") as file:
        write_table(pa.table(columns), file)


def write_duplicates(
    path: Path,
    table: dict[str, np.ndarray],
    n_rows: int,
    recall: float,
    metric: str,
    vectors: np.ndarray | None,
) -> None:
    if path.suffix.lower() == ".parquet":
        _save_columns(path, table)
        return
    duplicate_of = np.full(n_rows, -1)
    duplicate_of[table["row"]] = table["duplicate_of"]
    kept = {} if vectors is None else {"vectors": vectors}
    save_npz(path, _NPZ_FORMAT, duplicate_of=duplicate_of, recall=recall, metric=metric, **kept)


def write_neighbors(path: Path, found: Neighbors, table: dict[str, np.ndarray], metric: str) -> None:
    if path.suffix.lower() == ".parquet":
        _save_columns(path, table)
    elif _has_strings(found):
        save_npz(path, _NPZ_FORMAT, distances=found.distances, metric=metric)
        _add_text(path, "indices", np.where(found.indices.astype(bool), found.indices, ""))
    else:
        save_npz(path, _NPZ_FORMAT, indices=found.indices, distances=found.distances, metric=metric)


def _label_columns(found: Propagation) -> dict[str, np.ndarray]:
    return {"row": np.arange(len(found.labels)), "label": found.labels, "confidence": found.confidence}


def print_labels(found: Propagation) -> None:
    print_columns(_label_columns(found))


def write_labels(path: Path, found: Propagation) -> None:
    if path.suffix.lower() == ".parquet":
        _save_columns(path, _label_columns(found))
    elif found.labels.dtype != object:
        save_npz(path, _NPZ_FORMAT, labels=found.labels, confidence=found.confidence)
    else:
        save_npz(path, _NPZ_FORMAT, confidence=found.confidence)
        _add_text(path, "labels", found.labels)


def _add_text(path: Path, name: str, texts: np.ndarray) -> None:
    """NumPy pads each text to the longest, so they are converted a few at a time, and compressed."""
    dtype = np.dtype(f"<U{max(map(len, texts.flat)) or 1}")
    header = {"descr": dtype.str, "fortran_order": False, "shape": texts.shape}
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{name}.npy", "w", force_zip64=True) as file,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        for some in np.array_split(texts, 1 + (texts.size * dtype.itemsize >> 20)):
            file.write(some.astype(dtype).tobytes())
