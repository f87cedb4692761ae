"""Packs the columns of the page's rows as texts, classes or quantities, for assets/columns.js."""

import os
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
from nearfield._report.statistics import names_ids
from nearfield._report.text import as_text, shortened

# For each of the most rows that a page may draw. A smaller page has room for more in each row.
_CELLS, _CHARACTERS = 12, 64
_SHORTEST_CUT = 30
_MOST_TEXT_CLASSES = 1000  # a main text with more values is prose, however often they repeat


def packed_columns(blocks: Blocks, data: MapData, rows: np.ndarray, most_rows: int) -> dict[str, Any]:
    """The text, the colours and the ids come first, and then as many others as there is room for."""
    columns = data.all_columns
    if data.images and data.images.column in columns:
        columns[data.images.column] = _without_own_folders(columns[data.images.column], rows)
    names = sorted(columns, key=lambda name: (name != data.text, name != data.color, not names_ids(name)))
    room = _CELLS * most_rows // len(rows)
    described: dict[str, dict[str, Any]] = {}
    texts: dict[str, np.ndarray] = {}
    for name in names[:room]:
        values = columns[name]
        span = span_of(values, data.holds_classes(name))
        if name != data.color and ((name == data.text and span) or _tells_rows_apart(data, name)):
            texts[name] = values
        elif span and not _is_beyond_doubles(values):
            described[name] = _quantity(blocks, values[rows], span)
        else:
            described[name] = _classes(blocks, values[rows])

    for name, cut in _cuts(texts, data.text, rows, _CHARACTERS * most_rows).items():
        parts = row_blocks(len(rows), CHUNK_ROWS)
        chunks = [blocks.add(_texts, texts[name], rows[chunk], cut) for chunk in parts]
        described[name] = {"kind": "text", "chunks": chunks, "cutAt": cut}
    return {
        "columns": [
            {"name": name, "isId": names_ids(name), **described[name]}
            for name in columns
            if name in described
        ],
        "leftOut": [name for name in columns if name not in described],
    }


def _without_own_folders(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A page is shared, so its full paths lose the folder that they have in common, and the user's home."""
    texts = _as_texts(cells[rows])
    folders = {os.path.dirname(text) for text in texts if os.path.isabs(text)}
    if not folders:
        return cells
    shared, home = (os.path.join(path, "") for path in (os.path.commonpath(folders), os.path.expanduser("~")))
    hidden = sorted((shared, home), key=len, reverse=True)
    shown = np.empty(len(cells), object)
    shown[rows] = [text.removeprefix(hidden[not text.startswith(hidden[0])]) for text in texts]
    return shown


def _is_beyond_doubles(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and np.abs(np.ma.filled(values, 0).astype(np.float64)).max() >= 2**53


def _tells_rows_apart(data: MapData, name: str) -> bool:
    values = data.all_columns[name]
    is_number = values.dtype.kind in "biufM" and not names_ids(name) and not _is_beyond_doubles(values)
    if is_number or name in data.classes:
        return False
    some = values[sample(len(values), 20_000)]
    tally = tally_of(*distinct(some))
    is_wordy = max(map(len, tally), default=0) > 200
    most = max(tally.total() / 2, min(len(PALETTE), tally.total() - 1))
    return is_wordy or len(tally) > (min(most, _MOST_TEXT_CLASSES) if name == data.text else most)


def _quantity(blocks: Blocks, values: np.ndarray, span: tuple[float, float]) -> dict[str, Any]:
    exact = as_numbers(values).astype(np.float32 if values.dtype in (np.float16, np.float32) else np.float64)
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
    values = values.astype(str) if values.dtype.kind == "M" else values
    return [value if type(value) is str else as_text(value) for value in values.tolist()]


def _cuts(
    texts: dict[str, np.ndarray], main: str | None, rows: np.ndarray, room: int
) -> dict[str, int | None]:
    """The length at which each column is cut, if it is. Ids never are.

    The main text has `room` characters. The others share half as many, and the last are left out while too
    little would remain of each. All of this is judged by a sample.
    """
    some = rows[sample(len(rows), 20_000)]
    lengths = {name: list(map(len, _as_texts(values[some]))) for name, values in texts.items()}
    share = room * len(some) / len(rows)
    cuts = {
        name: _longest(lengths[name], share) if name == main else None
        for name in texts
        if name == main or names_ids(name)
    }
    others = [name for name in texts if name not in cuts]
    while others:
        cut = _longest(np.concatenate([lengths[name] for name in others]), share / 2)
        if cut is None or cut >= _SHORTEST_CUT:
            return cuts | {name: cut if cut and max(lengths[name]) > cut else None for name in others}
        others.pop()
    return cuts


def _longest(lengths: Any, room: float) -> int | None:
    """The greatest length at which all fit, or None if they fit whole."""
    lengths = np.sort(lengths)
    totals = np.cumsum(lengths) + lengths * np.arange(len(lengths))[::-1]  # if cut at each length
    n_whole = int(np.searchsorted(totals, room, "right"))
    return (
        int((room - lengths[:n_whole].sum()) / (len(lengths) - n_whole)) if n_whole < len(lengths) else None
    )


def _texts(values: np.ndarray, rows: np.ndarray, longest: int | None) -> list[Block]:
    texts = _as_texts(values[rows])
    return [strings([shortened(text, longest) for text in texts] if longest else texts)]
