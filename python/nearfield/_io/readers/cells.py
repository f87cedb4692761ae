"""Tells what the cells of an Arrow array hold, and turns them into numbers or lists of numbers."""

from contextlib import suppress
from enum import IntEnum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearfield._io.readers.choice import DECIMAL_COMMA, NUMBER

MISSING = r"(?i:|na|n/a|#n/a|<na>|null|none|nan|\?|-|\\N|\[\s*\])"
THOUSANDS = r"[-+]?[1-9]\d{0,2}([,. '\xa0" "\u202f" r"]\d{3})+([.,]\d+)?"
# [1, 2], [[1 2]], NumPy's array([1, 2]) and [np.float32(1.0)], PostgreSQL's {1,2}, a tuple, or R's c(1, 2)
_FIRST = rf"""(np\.\w+\()?["']?({NUMBER}|(?i:nan|null|none))"""
_REST = r"""([-+.\deE\s,\[\]"'()]|np\.\w+|(?i:nan|null|none|inf|infinity))*"""
_LIST = rf"(\w+\()?\[[\s\[]*{_FIRST}{_REST}\]((,.*)?\))?|\{{{NUMBER}{_REST}\}}|c?\({_FIRST}\)?,{_REST}\)"
_BARE_LIST = rf"{NUMBER}([\s,;|]+{NUMBER}){{2,}}"
_WRAPPED_LIST = rf"\D{{0,30}}({NUMBER}[\s,;|]+){{7,}}{NUMBER}\D{{0,30}}"  # too long to be anything else
_FEW_WHOLE = r"\d+([\s,;|]+\d+){1,6}"  # more often tags than a vector
_JOINED = "|".join(
    [
        r".*[\s\[({;|:,][-+]?\d*\.\d+([eE][-+]?\d+)?[\])}]*",
        r"[-+]?\d*\.\d+[\s\])};|].*",
        rf".*\d[\t;|]-?\d.*|(.*\[|{NUMBER}\s+){NUMBER}",
    ]
)
# Base64 of 24 or more float32 values. Every 16th character is of an exponent, here one of a usual size.
_ENCODED = r"([A-Za-z\d+/]{15}[2-9+/A-E]){8,}[A-Za-z\d+/=]{0,16}"
_PROSE = r"[^\d\s(\[][^\d\[]{10,}[^\d\s\[]"  # no digits, and too long for a missing value
_SPARK_FIELDS = {"type", "size", "indices", "values"}


class Cell(IntEnum):
    OTHER = 0
    BLANK = auto()
    WHOLE = auto()
    ROUND = auto()  # such as 2.0
    FRACTION = auto()
    COMMA = auto()  # 2,5
    MARKED = auto()  # 2,500 or 2 500
    WHOLE_LIST = auto()
    REAL_LIST = auto()
    UNREAD = auto()
    ENCODED = auto()
    JOINED = auto()


def is_text_type(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_list(kind: Any) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type")


def _is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and {"type", "values"} <= {f.name for f in kind} <= _SPARK_FIELDS


def plain(array: Any) -> Any:
    """Without what only changes how the values are stored."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    array = plain(array.dictionary).take(array.indices) if pa.types.is_dictionary(array.type) else array
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def element_type(kind: Any) -> Any:
    kind = getattr(kind, "storage_type", kind)
    return element_type(kind.value_type) if is_list(kind) else kind


def nested_cell(kind: Any) -> Cell:
    """What a list or a struct holds, by its type."""
    element = element_type(kind)
    if _is_spark_vector(element):
        return Cell.REAL_LIST
    if pa.types.is_struct(element):
        has_lists = any(nested_cell(field.type) in (Cell.REAL_LIST, Cell.UNREAD) for field in element)
        is_numbered = element.num_fields > 2 and all(field.name.isdecimal() for field in element)
        return Cell.UNREAD if has_lists or is_numbered else Cell.OTHER
    if not is_list(getattr(kind, "storage_type", kind)) or not _is_numeric(element):
        return Cell.OTHER
    return Cell.WHOLE_LIST if pa.types.is_integer(element) else Cell.REAL_LIST


def viewed(kind: Any, length: int, *buffers: Any) -> Any:
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])


def taken(array: Any, places: np.ndarray) -> Any:
    return array.take(viewed(pa.int64(), len(places), places))


def _as_numpy(array: Any) -> np.ndarray:
    """Arrow's own conversions, either way, import pandas, which costs more than reading most files."""
    is_plain = isinstance(array, pa.Array) and not array.null_count and len(array)
    return np.from_dlpack(array) if is_plain else np.asarray(array)


def matches(text: Any, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, rf"^\s*(?:{pattern})\s*$")
    return np.asarray(_as_numpy(found.cast(pa.uint8())) == 1)


def to_floats(array: Any, has_decimal_commas: bool = False) -> np.ndarray:
    """float64, with NaN for any cell that is no number."""
    if is_text_type(array.type) and has_decimal_commas:  # a point then separates thousands, or is a mistake
        array = pc.replace_substring(pc.replace_substring(array, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _as_numpy(array.cast(pa.float64(), safe=False))
    if not is_text_type(array.type):
        return np.full(len(array), np.nan)
    array = pc.utf8_trim_whitespace(array)
    return np.asarray(pc.if_else(matches(array, NUMBER), array, None).cast(pa.float64()))


def classified(array: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's `Cell`, and its number or NaN."""
    kind = array.type
    if not is_text_type(kind) and not _is_numeric(kind):
        cell, is_blank = nested_cell(kind), np.asarray(array.is_null())
        if is_list(kind):
            is_blank = np.asarray(pc.list_value_length(array).fill_null(0)) == 0
            if is_text_type(kind.value_type) and np.isfinite(values := to_floats(array.flatten())).all():
                cell = Cell.REAL_LIST if (values % 1).any() else Cell.WHOLE_LIST
        return np.where(is_blank, Cell.BLANK, cell), np.full(len(array), np.nan)
    if is_text_type(kind) and len(array) and matches(array[:8], _PROSE).any():
        rest = np.flatnonzero(~matches(array, _PROSE))  # one pattern spares the others most of the cells
        cells, values = np.full(len(array), Cell.OTHER, np.uint8), np.full(len(array), np.nan)
        if len(rest):
            cells[rest], values[rest] = classified(taken(array, rest))
        return cells, values
    values = to_floats(array)
    cells = np.full(len(values), Cell.FRACTION, np.uint8)
    cells[values == np.rint(values)], cells[np.isnan(values)] = Cell.ROUND, Cell.BLANK
    if not is_text_type(kind):
        if pa.types.is_integer(kind) or getattr(kind, "scale", 1) <= 0:
            cells[cells == Cell.ROUND] = Cell.WHOLE
        return cells, values

    def refine(old: Cell, pattern: str, new: Cell) -> None:
        if len(places := np.flatnonzero(cells == old.value)):
            cells[places[matches(array if len(places) == len(array) else taken(array, places), pattern)]] = (
                new
            )

    refine(Cell.ROUND, r"[-+]?\d+", Cell.WHOLE)
    if not np.isnan(values).any():
        return cells, values
    cells[(cells == Cell.BLANK) & np.asarray(array.is_valid())] = Cell.OTHER
    refine(Cell.OTHER, _LIST, Cell.REAL_LIST)
    refine(Cell.OTHER, MISSING, Cell.BLANK)
    refine(Cell.OTHER, THOUSANDS, Cell.MARKED)
    refine(Cell.OTHER, DECIMAL_COMMA.pattern, Cell.COMMA)
    refine(Cell.OTHER, _FEW_WHOLE, Cell.JOINED)
    refine(Cell.OTHER, _BARE_LIST, Cell.REAL_LIST)
    refine(Cell.OTHER, _WRAPPED_LIST, Cell.REAL_LIST)
    refine(Cell.OTHER, _JOINED, Cell.JOINED)
    refine(Cell.OTHER, _ENCODED, Cell.ENCODED)
    refine(Cell.REAL_LIST, r"[^.]*", Cell.WHOLE_LIST)
    return cells, values


def lists(array: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's length, which is 0 if it holds no one list, and all of their values."""
    array = plain(array)
    if is_text_type(array.type):
        array = _split(array)
    if _is_spark_vector(array.type):
        return _spark_lists(array)
    if not is_list(array.type):
        return np.zeros(len(array), np.int64), np.empty(0)
    lengths, values = np.array(pc.list_value_length(array).fill_null(0), np.int64), plain(array.flatten())
    if is_list(values.type):  # [[...]], as a model gives for a batch of one
        inner, values = lists(values)
        is_lone = np.repeat(lengths == 1, lengths)
        lengths[lengths != 1] = 0
        lengths[lengths == 1] = inner[is_lone]
        return lengths, values[np.repeat(is_lone, inner)]
    if is_text_type(values.type):
        values = pc.ascii_trim(values, " \t\r\n\"'")
    is_native = _is_numeric(values.type) and not pa.types.is_decimal(values.type)
    return lengths, np.asarray(values) if is_native else to_floats(values)


def _split(text: Any) -> Any:
    if pc.any(pc.match_substring(text, "(")).as_py():
        text = pc.replace_substring_regex(
            text, r"np\.\w+\(([^)]*)\)|^\s*\w+\(|,\s*(?:dtype|device)=.*", r"\1"
        )
    text = pc.ascii_trim(text, "[]{}() \t\r\n")
    text = pc.if_else(pc.equal(text, ""), None, text)
    first = next((cell for cell in text[:8].to_pylist() if cell and cell[-1].isdigit()), None)
    first = first or pc.max(pc.filter(text, matches(text, r"(?s)[-+.\d].*"))).as_py() or ","
    mark = next((mark for mark in ";|," if mark in first), None)
    return pc.split_pattern(text, mark) if mark else pc.ascii_split_whitespace(text)


def _spark_lists(array: Any) -> tuple[np.ndarray, np.ndarray]:
    """Spark ML's vectors are dense, of type 1, or sparse, with a size and the indices of their values."""
    fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    counts, values = lists(fields["values"])
    is_sparse = to_floats(fields["type"]) == 0
    if not is_sparse.any() or fields.keys() != _SPARK_FIELDS:
        return np.where(is_sparse, 0, counts), values[~np.repeat(is_sparse, counts)]
    lengths = np.where(is_sparse, np.nan_to_num(to_floats(fields["size"])).clip(0), counts).astype(np.int64)
    given, indices = lists(fields["indices"])
    rows = np.repeat(np.arange(len(array)), counts)
    places = np.arange(len(values)) - (np.cumsum(counts) - counts)[rows]
    is_sound = given == counts * is_sparse
    places[(is_sparse & is_sound)[rows]] = indices[np.repeat(is_sound, given)]
    is_sound[rows[(places < 0) | (places >= lengths[rows])]] = False
    lengths *= is_sound
    dense, kept = np.zeros(lengths.sum()), is_sound[rows]
    dense[((np.cumsum(lengths) - lengths)[rows] + places)[kept]] = values[kept]
    return lengths, dense
