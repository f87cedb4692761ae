"""Writes map.parquet and topics.parquet, a row group at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter, write_table

from nearfield._binding.progress import Progress
from nearfield._neighbors.graph import NeighborGraph
from nearfield._report.rows import Named, row_blocks

_GROUP_ROWS = 1 << 16


def _numbers(values: np.ndarray) -> Any:
    """pa.array would import pandas, which takes longer than writing a million rows."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), data.size, [None, pa.py_buffer(data)])


def _arrow(values: Any, kind: Any = None) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    data = np.ma.getdata(values)
    if data.dtype.kind in "iuf" and not np.ma.is_masked(values):
        return _numbers(data)
    if data.dtype.kind in "SUT":
        data = data.astype(object)
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    return pa.array(data, kind, mask=np.ma.getmask(values) if np.ma.is_masked(values) else None)


def _storable(values: Any) -> Any:
    """The few of Arrow's types that Parquet lacks, such as unions, become text."""
    if not isinstance(values, np.ndarray):
        try:
            write_table(pa.table([values[:1]], ["cells"]), pa.MockOutputStream())
        except pa.ArrowNotImplementedError:
            return pa.array([None if cell is None else str(cell) for cell in values.to_pylist()])
    return values


def _lists(matrix: np.ndarray) -> Any:
    starts = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(_numbers(starts), _numbers(matrix))


def _strings(texts: Sequence[str]) -> Any:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


def _neighbors(graph: NeighborGraph, rows: slice) -> Any:
    """As {ids, distances}, which Embedding Atlas wants."""
    ids = graph.indices[rows].astype(np.int32 if len(graph.indices) <= 1 << 31 else np.int64)
    return pa.StructArray.from_arrays([_lists(ids), _lists(graph.distances[rows])], ["ids", "distances"])


def _slicer(column: Any) -> Callable[[slice], Any]:
    if isinstance(column, NeighborGraph):
        return partial(_neighbors, column)
    if isinstance(column, Named):
        names = _strings(column.names)
        return lambda rows: names.take(_numbers(column.numbers[rows]))
    values = _storable(column)
    # From all of a column, since one group of it may hold nothing but None.
    kind = pa.infer_type(values) if getattr(values, "dtype", None) == "O" else None
    return lambda rows: _arrow(values[rows], kind)


def _row_groups(columns: Mapping[str, Any], n_rows: int) -> Iterator[Any]:
    slicers = list(map(_slicer, columns.values()))
    for rows in row_blocks(n_rows, _GROUP_ROWS):
        yield pa.Table.from_arrays([slicer(rows) for slicer in slicers], list(columns))


class TableWriter:
    """Writes in the background, until it has finished or its block is left.

    A column is NumPy's array, Arrow's, `Named` or a graph.
    """

    def __init__(self, path: Path, columns: Mapping[str, Any], n_rows: int) -> None:
        self._n_rows, self._n_written, self._is_wanted = n_rows, 0, True
        self._worker = ThreadPoolExecutor(1)
        self._writing = self._worker.submit(self._write, path, _row_groups(columns, n_rows))

    def _write(self, path: Path, groups: Iterator[Any]) -> None:
        group = next(groups)
        # Positions, scores and neighbours are noise to a compressor.
        noise = [field.name for field in group.schema if pa.types.is_floating(field.type)]
        packed = [name for name in group.column_names if name not in (*noise, "neighbors")]
        settings = {
            "use_dictionary": packed,
            "compression": dict.fromkeys(packed, "snappy"),
            "write_statistics": [*noise, *packed],
        }
        with pa.OSFile(str(path), "wb") as file, ParquetWriter(file, group.schema, **settings) as writer:
            while group is not None and self._is_wanted:
                writer.write_table(group)
                self._n_written += len(group)
                group = next(groups, None)

    def finish(self, progress: Progress) -> None:
        """Reports the share that is done of what was left at the call."""
        before = self._n_written
        while wait([self._writing], timeout=0.1).not_done:
            progress((self._n_written - before) / max(self._n_rows - before, 1))
        self._writing.result()

    def __enter__(self) -> "TableWriter":
        return self

    def __exit__(self, *failure: object) -> None:
        self._is_wanted = False
        self._worker.shutdown()
