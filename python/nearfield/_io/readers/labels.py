"""Reads what goes with the vectors row by row, from files of its own: labels, and a table of metadata."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._io.readers import archives
from nearfield._io.readers.binary import parse_array
from nearfield._io.readers.choice import find_columns, is_name_of_id, is_number
from nearfield._io.readers.files import TABLE_FORMATS, Request, contents_of, is_text, lines_of, suffix_of
from nearfield._io.readers.folders import files_of, folder_columns
from nearfield._io.readers.lazy_columns import as_numpy, joined_columns
from nearfield._io.readers.names import listed, place_of, refuse_column
from nearfield._io.readers.parsed_file import Cells

_MOST_CLASSES = 100  # more different numbers than these are a quantity, whose spelling is of no account
_MOST_TITLE_LINES = 5


def read_labels(path: Path, rows: int, blanks: bool = False, request: Request | None = None) -> np.ndarray:
    """Numbers or strings. With `blanks`, a blank line is a row's label, unless there are enough without."""
    request, suffix = request or Request(), suffix_of(path)
    if suffix == ".txt" and not request.delimiter:
        refuse_column(path, request.columns)
        lines = [line.rstrip() for line in lines_of(path, request)][bool(request.header) :]
        labels = _without_blanks(path, lines, rows, blanks)
        is_name = labels.size == rows > 2 and is_name_of_id(labels[0]) and labels[0] not in labels[1:]
        if is_name and request.header is None:
            raise ValueError(f"{path} holds a header and {rows - 1:,} labels, but there are {rows:,} rows")
    elif suffix in TABLE_FORMATS:
        labels = _filled(_from_table(path, rows, blanks, request))
    elif suffix in archives.OPENERS:
        with archives.open_archive(path) as catalog:
            fitting = [
                n for n, m in catalog.items() if m.shape and m.shape[1:] in ((), (1,)) and not m.is_alias
            ]
            item = catalog[archives.choose_array(path, catalog, fitting, request.columns, "labels")]
            _check_shape(path, item.shape, item.dtype, rows)  # before memory is allocated for it
            labels = archives.as_column(item.load())
    else:
        labels = parse_array(path, contents_of(path))
        refuse_column(path, request.columns)
        _check_shape(path, labels.shape, labels.dtype, rows)
        labels = archives.as_column(labels)
    _check_shape(path, labels.shape, np.dtype(str) if labels.dtype == object else labels.dtype, rows)
    if labels.dtype != object:
        return labels
    return np.array(["" if label is None else str(label) for label in labels], object)


def _check_shape(path: Path, shape: tuple[int, ...], dtype: np.dtype, rows: int) -> None:
    if shape[1:] not in ((), (1,)) or dtype.kind not in "biufSU":
        raise ValueError(f"{path} holds {dtype} of shape {shape}, but labels must be one column")
    if (count := prod(shape)) != rows:
        is_csv = TABLE_FORMATS.get(suffix_of(path)) == "csv"
        hint = ": remove any header or title, or give --header or --skip" * (count > rows and is_csv)
        raise ValueError(f"{path} holds {count:,} labels, but there are {rows:,} rows{hint}")


def _without_blanks(path: Path, lines: list[str], rows: int, blanks: bool) -> np.ndarray:
    filled = [line for line in lines if line]
    if not blanks or len(filled) == rows:
        return np.array(filled, object)
    if len(lines) != rows:
        raise ValueError(
            f"{path} has {len(lines):,} lines, but there are {rows:,} rows: "
            "give one line for each, blank or -1 where unknown, and no header"
        )
    return np.array(lines, object)


def _from_table(path: Path, rows: int, blanks: bool, request: Request) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    from nearfield._io.readers.columns import typed
    from nearfield._io.readers.csv import lone_column
    from nearfield._io.readers.table import Table, open_table

    if (cells := lone_column(path, request, rows)) is not None:
        cells = _below_header(path, [cell.rstrip() for cell in cells], rows, request)
        kept = cells if len(cells) == rows else _without_blanks(path, cells, rows, blanks).tolist()
        column = Cells(pa.array(kept, pa.large_string()))
    else:
        with open_table(path, request) as source:
            table = Table(source)
            wanted = request.columns
            places = find_columns(path, table.names, wanted) if wanted else _candidates(table)
            if len(places) != 1:
                raise ValueError(
                    f"{path} has the columns {listed(table.names)}, but labels must be one column "
                    "(propagate picks one with --column, and map takes them all with --metadata)"
                )
            (column,) = table.load(places).values()
    if not isinstance(column, Cells):
        return as_numpy(column)
    text = pc.utf8_rtrim_whitespace(column.text)
    return as_numpy(typed(column._replace(text=text), len(pc.unique(text)) <= _MOST_CLASSES))


def _candidates(table: Any) -> list[int]:
    """All but an index. Ids that do not count the rows may mean that the labels are in another order."""
    from nearfield._io.readers.columns import join_pieces

    places = [place for place, column in enumerate(table.columns) if column.kind != "blank"]
    if len(places) != 2 or not any(table.source.names):
        return places or [0][: len(table.names)]
    if not table.source.names[places[0]]:
        return places[1:]
    columns = (as_numpy(join_pieces(name, [column])).tolist() for name, column in table.load(places).items())
    counts = [any(cells == list(range(start, start + len(cells))) for start in (0, 1)) for cells in columns]
    return [places[counts.index(False)]] if sum(counts) == 1 else places


def _below_header(path: Path, cells: list[str], rows: int, request: Request) -> list[str]:
    """A lone column's header is a usual name, a word above numbers, or one line too many above classes."""
    first, *rest = [cell for cell in cells if cell] or [""]
    is_extra = (
        rows + 1 in (len(cells), len(rest) + 1) and len(rest) + 1 != rows and 2 * len(set(rest)) <= len(rest)
    )
    is_word = not is_number(first) and first not in rest
    is_name = is_word and (is_extra or is_name_of_id(first) or (rest and all(map(is_number, rest))))
    if cells and (request.columns or is_name if request.header is None else request.header):
        find_columns(path, [first], request.columns)
        return cells[cells.index(first) + 1 :]
    if first == "0" and len(rest) == rows:
        raise ValueError(
            f"{path} holds {rows + 1:,} labels, but there are {rows:,} rows: "
            "if the 0 on its first line is pandas' name for the column, remove it or give --header"
        )
    return cells


def _filled(labels: np.ndarray) -> np.ndarray:
    """A missing number becomes -1 among classes, and NaN among fractions."""
    if not np.ma.is_masked(labels) or labels.dtype.kind not in "biuf":
        return np.asarray(labels)
    is_real = labels.dtype.kind == "f"
    return np.asarray(np.ma.filled(labels if is_real else labels.astype(np.int64), np.nan if is_real else -1))


def read_metadata(path: Path, rows: int, request: Request) -> dict[str, Any]:
    """Columns in NumPy's arrays or Arrow's. A lone one with no name gets the file's."""
    paths = files_of(path)
    if suffix_of(paths[0]) in archives.OPENERS:
        with archives.open_archive(paths[0]) as catalog:
            fitting = {name: m for name, m in catalog.items() if archives.is_column(m) and m.shape[0] == rows}
            columns = {name: archives.as_column(item.load()) for name, item in fitting.items()}
    elif suffix_of(paths[0]) not in TABLE_FORMATS:
        columns = {path.name.partition(".")[0]: read_labels(path, rows)}
    else:
        columns = _lone_metadata(path, rows, request) or _metadata(path, request, rows)
        if (
            _length(columns) < rows
            and _length(more := _metadata(path, replace(request, empty_rows=True), rows)) == rows
        ):
            columns = more
    if (count := _length(columns)) != rows:
        hint = ". Say whether it has a header with --header or --no-header" * (abs(count - rows) == 1)
        hint += ". If it has a title, give --skip" * (is_text(path) and 1 < count - rows <= _MOST_TITLE_LINES)
        raise ValueError(f"{path} holds {count:,} rows, but there are {rows:,} vectors{hint}")
    return columns


def _length(columns: dict[str, Any]) -> int:
    return len(next(iter(columns.values()), ()))


def _lone_metadata(path: Path, rows: int, request: Request) -> dict[str, Any]:
    """As for TensorBoard's projector, it needs no header. Any line may be a token, even a blank one."""
    import pyarrow as pa

    from nearfield._io.readers.columns import join_pieces
    from nearfield._io.readers.texts import lone_texts

    if (cells := lone_texts(path, request, rows)) is None:
        return {}
    filled = [cell for cell in cells if cell]
    if len(cells) != rows and (len(filled) == rows or len(cells) != rows + 1):
        cells = filled
    has_header = request.header
    if has_header is None and cells:
        is_name = is_name_of_id(cells[0]) or cells[0].lower() in ("text", "title", "word", "name")
        has_header = len(cells) == rows + 1 or (is_name and len(cells) == rows)
    name = cells.pop(0) if has_header and cells else path.name.partition(".")[0]
    are_ids = request.ids is not None and place_of(request.ids, [name]) is not None
    return {name: join_pieces("label", [Cells(pa.array(cells, pa.large_string()))], are_ids)}


def _metadata(root: Path, request: Request, rows: int) -> dict[str, Any]:
    from nearfield._io.readers.table import Table, open_table

    paths, files = files_of(root), []
    for path in paths:
        with open_table(path, request) as source:
            table = Table(source)
            columns = table.load(table.others([]))
        if source.format == "csv" and not any(
            cell for c in columns.values() for cell in c.text[rows:].to_pylist()
        ):
            columns = {
                name: c._replace(text=c.text[:rows]) for name, c in columns.items()
            }  # Excel's empty last rows
        files.append(columns)
    counts = [
        len(c.text if isinstance(c := next(iter(parsed.values()), ()), Cells) else c) for parsed in files
    ]
    return joined_columns(files, counts, folder_columns(paths, [root]), request.ids)
