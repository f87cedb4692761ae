"""Reads tables whose rows are texts to embed, and so have no vectors yet."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from nearfield._io.readers.csv import InconsistentError, delimiter_of, dialects, records
from nearfield._io.readers.files import TABLE_FORMATS, Request, lines_of, suffix_of
from nearfield._io.readers.folders import files_in_order, folder_columns
from nearfield._io.readers.lazy_columns import joined_columns
from nearfield._io.readers.names import listed, place_of
from nearfield._io.readers.parsed_file import Cells
from nearfield._io.readers.table import Table, open_table


def read_texts(sources: list[Path], column: str, request: Request) -> tuple[dict[str, Any], list[str]]:
    """All the columns, of which every file must have `column`, and notes."""
    paths, notes = files_in_order(sources)
    files, counts, name = [], [], None
    for path in paths:
        columns = _lone_column(path, column, request) or _table(path, request, notes)
        if (place := place_of(column, list(columns))) is None:
            raise ValueError(f"{path} has no column {column!r}. Its columns are {listed(list(columns))}")
        texts, name = list(columns.values())[place], name or list(columns)[place]
        files.append({name if i == place else key: v for i, (key, v) in enumerate(columns.items())})
        counts.append(len(texts.text if isinstance(texts, Cells) else texts))
    if not any(counts):
        raise ValueError(f"{paths[0]} has no rows")
    return joined_columns(files, counts, folder_columns(paths, sources)), notes


def _table(path: Path, request: Request, notes: list[str]) -> dict[str, Any]:
    if suffix_of(path) not in TABLE_FORMATS and not request.delimiter:
        raise ValueError(f"{path} is not a table, so it has no text to embed: give Parquet, CSV or the like")
    with open_table(path, request) as source:
        table = Table(source)
        columns = table.load(table.others([]))
    notes += [f"{path}: {note}" for note in source.notes]
    return columns


def _lone_column(path: Path, column: str, request: Request) -> dict[str, Any]:
    """A file whose header is that one name, or a .txt file with a text on each line. People type commas and
    quotes into these freely, so they are CSV only where that gives a cell a row."""
    if TABLE_FORMATS.get(suffix_of(path)) != "csv":
        return {}
    lines = (line.rstrip("\r\n") for line in lines_of(path, request) if line.strip())
    first = next(lines, "")
    if place_of(column, [name := first.strip().strip('"')]) is not None and request.header is not False:
        texts = list(lines)
        for dialect in dialects(request.delimiter or ("\t" if suffix_of(path) == ".tsv" else ","))[:2]:
            with suppress(InconsistentError):
                rows = [cells for _, cells in records(path, request, dialect) if "".join(cells).strip()][1:]
                if all(len(cells) == 2 and cells[0].isdecimal() for cells in rows):
                    return {}  # R gives the rows' names no heading
                if suffix_of(path) != ".txt":
                    texts = [dialect.delimiter.join(cells) for cells in rows]
                break
    elif suffix_of(path) == ".txt" and not (request.delimiter or request.header):
        names = [cell.strip().strip('"') for cell in first.split(delimiter_of(path, request))]
        if len(names) > 1 and place_of(column, names) is not None:
            return {}
        name, texts = column, [first, *lines] if first else []
    else:
        return {}
    return {name: Cells(pa.array(texts, pa.large_string()))}
