"""Packs the columns of the page's rows as texts, classes or quantities, for assets/columns.js."""

import re
from typing import Any

import numpy as np

from nearfield._report.colors import (
    as_numbers,
    borrowed_color,
    distinct,
    largest_classes,
    span_of,
    tally_of,
)
from nearfield._report.data import MapData
from nearfield._report.page.blocks import CHUNK_ROWS, Block, Blocks, numbers, strings
from nearfield._report.palette import PALETTE
from nearfield._report.rows import row_blocks, sample
from nearfield._report.text import as_text, shortened

# For each of the most rows that a page may draw. A smaller page has room for more in each row.
_CELLS, _CHARACTERS = 12, 64
_SHORTEST_CUT = 40


def packed_columns(blocks: Blocks, data: MapData, rows: np.ndarray, most_rows: int) -> dict[str, Any]:
    """The text, the colours and the ids come first, and then as many others as there is room for."""
    columns = data.all_columns
    names = sorted(columns, key=lambda name: (name != data.text, name != data.color, not _is_id(name)))
    room = _CELLS * most_rows // len(rows)
    described: dict[str, dict[str, Any]] = {}
    texts: dict[str, np.ndarray] = {}
    for name in names[:room]:
        values = columns[name]
        span = span_of(values, data.holds_classes(name))
        if name != data.color and (name == data.text or _tells_rows_apart(data, name, span)):
            texts[name] = values
        elif span and not _is_beyond_doubles(values):
            described[name] = _quantity(blocks, values[rows], span)
        else:
            described[name] = _classes(blocks, values[rows])

    prose = [values for name, values in texts.items() if not _is_id(name)]
    longest = _longest(prose, rows, _CHARACTERS * most_rows)
    for name, values in texts.items():
        cut = None if _is_id(name) else longest
        chunks = [blocks.add(_texts, values, rows[chunk], cut) for chunk in row_blocks(len(rows), CHUNK_ROWS)]
        described[name] = {"kind": "text", "chunks": chunks}
    return {
        "columns": [
            {"name": name, "isId": _is_id(name), **described[name]} for name in columns if name in described
        ],
        "cutAt": longest,
        "leftOut": names[room:],
    }


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(?i:(.*[\W_])?(uu|gu)?id|key)|.*[a-z](Id|ID)", name))


def _is_beyond_doubles(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and np.abs(np.ma.filled(values, 0).astype(np.float64)).max() >= 2**53


def _tells_rows_apart(data: MapData, name: str, span: tuple[float, float] | None) -> bool:
    values = data.all_columns[name]
    if data.holds_classes(name) or (span and not _is_id(name) and not _is_beyond_doubles(values)):
        return False
    some = values[sample(len(values), 20_000)]
    tally = tally_of(*distinct(some))
    is_wordy = max(map(len, tally), default=0) > 200
    return is_wordy or len(tally) > max(tally.total() / 2, min(len(PALETTE), tally.total() - 1))


def _quantity(blocks: Blocks, values: np.ndarray, span: tuple[float, float]) -> dict[str, Any]:
    exact = as_numbers(values).astype(np.float32 if values.dtype == np.float32 else np.float64)
    return {
        "kind": "quantity",
        "span": span,
        "isTime": values.dtype.kind == "M",
        "block": blocks.add_numbers(exact),
    }


def _classes(blocks: Blocks, values: np.ndarray) -> dict[str, Any]:
    """The names in the legend's order, each one's colour, and each row's class. The last is for no value."""
    names, which = distinct(values)
    tally = tally_of(names, which)
    color_of = {name: color for color, name in enumerate(largest_classes(tally))}
    color_of |= {name: borrowed_color(name) for name in tally if name not in color_of}
    code_of = {name: code for code, name in enumerate(color_of)}
    codes = np.array([code_of.get(name, len(code_of)) for name in names])[which]
    colors = np.array(list(color_of.values()), int)
    return {
        "kind": "classes",
        "block": blocks.add(lambda: [strings([*color_of, ""]), numbers(colors), numbers(codes)]),
    }


def _as_texts(values: np.ndarray) -> list[str]:
    return [value if type(value) is str else as_text(value) for value in values.tolist()]


def _longest(columns: list[np.ndarray], rows: np.ndarray, room: int) -> int | None:
    """The length at which texts must be cut for all of them to fit, judged by a sample; or None."""
    some = rows[sample(len(rows), 20_000)]
    lengths = np.sort([len(text) for values in columns for text in _as_texts(values[some])])
    totals = (np.cumsum(lengths) + lengths * np.arange(len(lengths))[::-1]) * (len(rows) / len(some))
    n_whole = int(np.searchsorted(totals, room, "right"))
    if n_whole == len(lengths):
        return None
    left = room * len(some) / len(rows) - lengths[:n_whole].sum()
    return max(_SHORTEST_CUT, int(left / (len(lengths) - n_whole)))


def _texts(values: np.ndarray, rows: np.ndarray, longest: int | None) -> list[Block]:
    texts = _as_texts(values[rows])
    return [strings([shortened(text, longest) for text in texts] if longest else texts)]
