"""Data frames and Arrow tables, whose vectors are chosen as those of a file are."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.frameworks import to_host
from nearfield._io.readers.choice import choose_vectors
from nearfield._io.readers.lazy_columns import Columns
from nearfield._io.readers.vectors import Dataset

_BATCH_ROWS = 1 << 14


def is_frame(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def as_column(name: str, values: Any) -> Any:
    """Arrow's chunked array, or NumPy's of a fixed type, from anything that has a value for each row."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
        return values
    import pyarrow as pa

    from nearfield._binding.missing import is_missing
    from nearfield._io.readers.columns import as_arrow

    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise ValueError(f"{name} is {values!r:.40}, but must have a value for each row")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.chunked_array(values)
    if hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray):
        return as_column(name, to_host(values))
    try:
        array = pa.array(list(values) if getattr(values, "ndim", 1) > 1 else values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):  # of mixed types
        array = as_arrow([None if np.ndim(value) == 0 and is_missing(value) else value for value in values])
    return pa.chunked_array(array)


def columns_of(frame: Any) -> dict[str, Any]:
    """A pandas index is a column too, unless it only counts the rows."""
    if isinstance(frame, Columns):
        return dict(frame.load())
    if isinstance(frame, Mapping):
        items = list(frame.items())
    elif hasattr(frame, "iloc"):
        index = frame.index
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        items = [
            (level.name or "__index_level_0__", level)
            for level in levels
            if (level.name is not None or level.dtype.kind not in "iu") and level.name not in frame.columns
        ]
        items += frame.items()
    else:
        import pyarrow as pa

        table = pa.table(frame)
        items = list(zip(table.column_names, table.columns, strict=True))
    names = [str(name) for name, _ in items]
    if len(set(names)) < len(names):
        raise ValueError(f"two columns are named {max(names, key=names.count)!r}: rename one")
    return {str(name): as_column(f"column {name!r}", values) for name, values in items}


def check_rows(columns: Mapping[str, Any], n_rows: int) -> None:
    for name, values in columns.items():
        if len(values) != n_rows:
            raise ValueError(f"{name!r} has {len(values):,} values, but there are {n_rows:,} rows")


def read_frame(frame: Any, wanted: Sequence[str]) -> Dataset:
    import pyarrow as pa

    from nearfield._io.readers.source import Batch, Source
    from nearfield._io.readers.table import Table

    def batches(places: list[int]) -> Iterator[Batch]:
        return (batch.columns for batch in whole.select(places).to_batches(_BATCH_ROWS))

    columns, title = columns_of(frame), Path("the data frame")
    check_rows(columns, len(next(iter(columns.values()), ())))
    whole = pa.table(columns)
    if not len(whole):
        raise ValueError(f"{title} has no rows")
    indexes = [str(name) for name in frame.index.names] if hasattr(frame, "iloc") else []
    source = Source(title, "arrow", whole.column_names, batches, whole.schema.types, indexes=indexes)
    source.where = lambda row: f"row {row}"
    table = Table(source)
    places, notes = choose_vectors(title, table.columns, wanted, table.lengths)
    vectors, done = np.empty(0), 0
    for block in table.blocks(places):
        if not done:
            vectors = np.empty((len(whole), block.shape[1]), block.dtype)
        vectors[done : done + len(block)] = block
        done += len(block)
    others = {table.names[place]: whole.column(place) for place in table.others(places)}
    features = None if table.columns[places[0]].kind == "list" else tuple(table.names[p] for p in places)
    return Dataset(vectors, Columns(others, others.copy), tuple(notes), features)
