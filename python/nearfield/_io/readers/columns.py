"""A table's other columns, which keep Arrow's types until NumPy's are asked for."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearfield._io.readers.cells import MISSING, is_text_type, matches, plain, to_floats
from nearfield._io.readers.choice import NUMBER, is_name_of_id
from nearfield._io.readers.parsed_file import Cells

_CANNOT = (pa.ArrowException, OverflowError, UnicodeError, RecursionError)


def _as_text(values: list[Any]) -> Any:
    def text(value: Any) -> bytes:
        is_json = isinstance(value, bool | list | dict)
        spelt = json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)
        return spelt.encode(errors="backslashreplace")

    return pa.array([None if value is None else text(value) for value in values], pa.large_string())


def as_arrow(values: list[Any]) -> Any:
    """JSON's values in their own type or, if no one type of Parquet's holds them all, as text."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 or kinds == {int, float}:
        for kind in (None, pa.uint64(), pa.decimal128(38)) if kinds == {int} else (None,):
            with suppress(*_CANNOT):
                if "struct<>" not in str((array := pa.array(values, kind)).type):
                    return array
    return _as_text(values)


def concatenated(pieces: list[Any]) -> Any:
    """In a type that holds all of the pieces' values, which may be text."""
    if not pieces or all(piece.type == pieces[0].type for piece in pieces):
        chunks = [chunk for piece in pieces for chunk in getattr(piece, "chunks", [piece])]
        return pa.chunked_array(chunks, pieces[0].type if pieces else pa.null())
    with suppress(*_CANNOT):
        tables = [pa.table([piece], ["cells"]) for piece in pieces]
        return pa.concat_tables(tables, promote_options="permissive").column(0)
    return pa.chunked_array([as_arrow([value for piece in pieces for value in piece.to_pylist()])])


def join_pieces(name: str, pieces: list[Any], are_ids: bool = False) -> Any:
    """One column from each file's piece of it. A file that lacks the column gives its number of rows."""
    cells = [piece for piece in pieces if isinstance(piece, Cells)]
    is_untyped = all(isinstance(piece, Cells | int) for piece in pieces)

    def with_type(cells: Cells) -> Any:
        return _typed_ids(cells) if are_ids else typed(cells, _is_as_typed(name))

    def arrow(piece: Any) -> Any:
        if isinstance(piece, Cells):
            return piece.text if is_untyped else with_type(piece)
        if isinstance(piece, np.ndarray):
            return pa.array(piece.astype(object) if piece.dtype.kind == "U" else piece)
        return pa.nulls(piece) if isinstance(piece, int) else piece

    arrays = list(map(arrow, pieces))
    if are_ids and len({array.type for array in arrays}) > 1:
        arrays = list(map(_whole_ids, arrays))
    column = concatenated(arrays)
    if is_untyped:
        return with_type(Cells(column, any(piece.has_decimal_commas for piece in cells)))
    return column


def _whole_ids(array: Any) -> Any:
    """Ids that a data frame made floats must not round another file's, nor be spelt as 40.0 beside text."""
    with suppress(pa.ArrowInvalid):
        return array.cast(pa.int64()) if pa.types.is_floating(array.type) else array
    return array


def _typed_ids(cells: Cells) -> Any:
    """Integers if all are plain digits with no leading zero, and otherwise the text as it was typed."""
    digits = pc.utf8_trim_whitespace(cells.text)
    if matches(digits, r"0|[1-9]\d*").all():
        with suppress(pa.ArrowInvalid):
            return digits.cast(pa.int64())
    return pc.if_else(pc.equal(cells.text, ""), None, cells.text)


def _is_as_typed(name: str) -> bool:
    return is_name_of_id(name) or bool(re.search("version|code|section|arxiv", name, re.IGNORECASE))


def typed(cells: Cells, as_typed: bool) -> Any:
    """Numbers, unless that would lose something: a word, a leading zero, an id's digits, or the difference
    between 3.1 and 3.10. With `as_typed`, the 0 of 3.10 is kept even where there is no 3.1."""
    text = pc.if_else(pc.equal(cells.text, ""), None, cells.text)
    digits = pc.utf8_trim_whitespace(pc.if_else(matches(text, MISSING), None, text))
    if cells.has_decimal_commas:
        digits = pc.replace_substring(pc.replace_substring(digits, ".", "?"), ",", ".")
    filled = digits.drop_null()
    if (
        not len(filled)
        or not matches(filled, f"{NUMBER}|-?inf").all()
        or matches(filled, r"(\+|-?0\d).*").any()
    ):
        return text
    is_whole = matches(filled, r"-?\d+")
    if is_whole.all():
        with suppress(pa.ArrowInvalid):
            return digits.cast(pa.int64())
    if matches(filled, r"-?\d{16,}").any() or (as_typed and matches(filled, r".*\.\d+0|\d+[eE]\d+").any()):
        return text
    spellings = pc.unique(pc.replace_substring_regex(filled, r"^-?(0)(?:\.0)?$|\.0$", r"\1"))
    return digits.cast(pa.float64()) if len(np.unique(to_floats(spellings))) == len(spellings) else text


def as_numpy(column: Any) -> np.ndarray:
    """Missing numbers and times are masked. What NumPy has no type for becomes Python's objects."""
    if pa.types.is_dictionary(column.type) or column.type == pa.string_view():
        column = pa.chunked_array(list(map(plain, column.chunks)))
    kind, types = column.type, pa.types
    if is_text_type(kind):
        return np.asarray(column)
    is_time = types.is_date(kind) or types.is_duration(kind) or (types.is_timestamp(kind) and not kind.tz)
    if not (is_time or types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        return np.fromiter(column.to_pylist(), object, len(column))
    if not column.null_count:
        return np.array(column)
    present = np.asarray(column.drop_null())
    values = np.ma.masked_array(np.zeros(len(column), present.dtype), True)
    values[np.asarray(column.is_valid())] = present
    return values
