"""Reads tables whose rows are texts to embed, and so have no vectors yet."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from nearfield._io.readers.choice import is_number
from nearfield._io.readers.csv import (
    Dialect,
    InconsistentError,
    delimiter_of,
    dialects,
    head_of,
    lone_column,
    records,
)
from nearfield._io.readers.files import TABLE_FORMATS, Request, lines_of, suffix_of
from nearfield._io.readers.folders import files_in_order, folder_columns
from nearfield._io.readers.lazy_columns import joined_columns
from nearfield._io.readers.names import listed, place_of
from nearfield._io.readers.parsed_file import Cells
from nearfield._io.readers.table import Table, open_table

_HEAD_LINES = 5  # a title may come above the header
_VECTOR_NUMBERS = 8  # more than a sentence has, and fewer than any model's vectors


def read_texts(sources: list[Path], column: str, request: Request) -> tuple[dict[str, Any], list[str]]:
    """All the columns, of which every file must have `column`, and notes."""
    paths, notes = files_in_order(sources)
    files, counts, name = [], [], None
    for path in paths:
        columns = _columns(path, column, request, notes)
        if (place := place_of(column, list(columns))) is None:
            raise ValueError(f"{path} has no column {column!r}. Its columns are {listed(list(columns))}")
        texts, name = list(columns.values())[place], name or list(columns)[place]
        files.append({name if i == place else key: v for i, (key, v) in enumerate(columns.items())})
        counts.append(len(texts.text if isinstance(texts, Cells) else texts))
    if not any(counts):
        raise ValueError(f"{paths[0]} has no rows")
    return joined_columns(files, counts, folder_columns(paths, sources), request.ids), notes


def holds_lines_of_text(path: Path, request: Request) -> bool:
    """Whether it is a .txt file none of whose first lines could be a vector."""
    if suffix_of(path) != ".txt":
        return False
    head = islice(filter(str.strip, lines_of(path, request)), _HEAD_LINES + 1)
    return all(sum(map(is_number, re.split(r"[\s,;|]+", line))) < _VECTOR_NUMBERS for line in head)


def _table(path: Path, request: Request, notes: list[str]) -> dict[str, Any]:
    if suffix_of(path) not in TABLE_FORMATS and not request.delimiter:
        raise ValueError(f"{path} is not a table, so it has no text to embed: give Parquet, CSV or the like")
    with open_table(path, request) as source:
        table = Table(source)
        columns = table.load(table.others([]))
    notes += [f"{path}: {note}" for note in source.notes]
    return columns


def _columns(path: Path, column: str, request: Request, notes: list[str]) -> dict[str, Any]:
    """Those of a table, of a file whose header is that one name, or of a .txt file of a text a line."""
    if TABLE_FORMATS.get(suffix_of(path)) != "csv":
        return _table(path, request, notes)
    lines = list(islice(lines_of(path, request), 0 if request.header is False else _HEAD_LINES))
    if not request.delimiter and (mark := _r_delimiter(column, lines)):
        return _table(path, replace(request, delimiter=mark, header=True), notes)
    is_txt, delimiter = suffix_of(path) == ".txt", delimiter_of(path, request)
    head = [[cell.strip().strip('"').strip() for cell in line.split(delimiter)] for line in lines]
    may_be_lines = is_txt and not (request.delimiter or request.header)
    place = _header_place(column, head)
    is_tabbed = place is not None and delimiter == "\t" and len(head[place]) > 1
    if place and may_be_lines and not is_tabbed and not _begins_table(path, request, delimiter, place):
        place = None  # prose has commas, and may have that word on a line
    if place is None and may_be_lines:
        return {column: Cells(pa.array(_lines(path, request), pa.large_string()))}
    if place is None:
        return _table(path, request, notes)
    skip = request.skip or 0
    notes += [f"{path}: line {skip + i + 1} is taken as a title" for i in range(place) if any(head[i])]
    if len(head[place]) == 1:
        below = replace(request, skip=skip + place + 1)
        if (texts := _lines(path, below) if is_txt else _lone_cells(path, below)) is not None:
            name, *kept = _without_repeats([head[place][0], *texts])
            notes += [f"{path}: the lines that repeat the header are left out"] * (len(kept) < len(texts))
            return {name: Cells(pa.array(kept, pa.large_string()))}
    return _table(path, replace(request, skip=skip + place, header=True), notes)


def _r_delimiter(column: str, lines: list[str]) -> str | None:
    """R's `write.table` quotes the columns' names and the rows', and has no heading for those."""
    if not lines or not re.fullmatch(r'("[^"]*"[ ;|]?)+\s*', lines[0]):
        return None
    names = re.findall('"([^"]*)"', lines[0])
    starts = [re.match(r'"[^"]*"([ ;|])"', line) for line in (lines[:1] if len(names) > 1 else lines[1:])]
    marks = {start and start[1] for start in starts}
    return marks.pop() if len(marks) == 1 and place_of(column, names) is not None else None


def _begins_table(path: Path, request: Request, delimiter: str, place: int) -> bool:
    """Whether the lines from there on all have the same several cells."""
    below = replace(request, skip=(request.skip or 0) + place)
    widths = [len(cells) for cells in head_of(path, below, Dialect(delimiter))]
    return len(widths) > 2 and min(widths) == max(widths) > 1


def _without_repeats(cells: list[str]) -> list[str]:
    """Of the header, in a column of sentences. In a list of words, it may be one of them."""
    name, *texts = cells
    are_sentences = 2 * sum(" " in text.strip() for text in texts) > len(texts)
    return [name, *(text for text in texts if text != name)] if are_sentences and " " not in name else cells


def _header_place(column: str, head: list[list[str]]) -> int | None:
    """The first line that names the column, unless it is a title of that one word above the header."""
    filled = [place for place, cells in enumerate(head) if any(cells)]
    naming = [place for place in filled if place_of(column, head[place]) is not None]
    if len(naming) > 1 and filled.index(naming[1]) == filled.index(naming[0]) + 1:
        is_title = not any(head[naming[0]][1:]) and any(head[naming[1]][1:])
        return naming[is_title]
    return naming[0] if naming else None


def lone_texts(path: Path, request: Request, rows: int) -> list[str] | None:
    """As `lone_column`, but also a header and a text for each row, whose commas were typed without quotes."""
    cells = lone_column(path, request, rows)
    if cells and len(cells) > rows + 1:
        return _without_repeats(cells)
    if cells is not None or suffix_of(path) != ".csv":
        return cells
    delimiter, lines = delimiter_of(path, request), filter(str.strip, lines_of(path, request))
    if delimiter in next(lines, delimiter):
        return None
    below = list(lines)
    may_be_texts = any(delimiter not in line for line in below) or (
        delimiter == "," and all(re.match(r'\d+,|[^",]*, ', line) for line in below)
    )
    if may_be_texts and len(cells := _lone_cells(path, request, top=1) or []) == rows + 1:
        return cells
    return None


def _lines(path: Path, request: Request) -> list[str]:
    return [line.rstrip("\r\n") for line in lines_of(path, request) if line.strip()]


def _lone_cells(path: Path, request: Request, top: int = 0) -> list[str] | None:
    """Below a header of one name, people type commas and quotes freely. None if the rows after the `top` ones
    are numbered."""
    for dialect in dialects(request.delimiter or ("\t" if suffix_of(path) == ".tsv" else ","))[:2]:
        with suppress(InconsistentError):
            rows = [cells for _, cells in records(path, request, dialect) if "".join(cells).strip()]
            if _are_numbered(path, request, dialect.delimiter, rows[top:]):
                return None
            return [dialect.delimiter.join(cells) for cells in rows]
    return _lines(path, request)


def _are_numbered(path: Path, request: Request, delimiter: str, rows: list[list[str]]) -> bool:
    """R puts a row's number before its text, and gives those no heading. But a text may begin "1,000" too."""
    if not rows or not all(len(cells) == 2 and cells[0].isdecimal() for cells in rows):
        return False
    numbers, texts = zip(*rows, strict=True)
    is_quoted = (re.match(r'"\d+"|\d+."', line) for line in lines_of(path, request))
    if delimiter == "\t" or any(is_quoted) or all(is_number(text) or text == "NA" for text in texts):
        return True
    is_unlike_r = len(set(numbers)) < len(rows) or any(re.match(r"0\d", number) for number in numbers)
    if is_unlike_r or all(text.startswith(" ") for text in texts):
        return False
    raise ValueError(
        f"{path} names one column, but each row begins with digits and {delimiter!r}, as in "
        f"{delimiter.join(rows[0])[:40]!r}. If those are part of the texts, put each text in double quotes. "
        f"If they number the rows, begin the header with {'row' + delimiter!r}"
    )
