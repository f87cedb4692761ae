"""Turns a column into colours, for the picture and the page alike."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearfield._report.palette import MISSING, MOST_CLASS_COLORS, PALETTE, as_hex, class_colors
from nearfield._report.rows import BLOCK_ROWS, row_blocks, sample
from nearfield._report.text import as_text

_SHADES = 64
_MOST_TALLIED = 100_000  # beyond this many classes the rare ones are forgotten, which bounds the memory


@dataclass(frozen=True)
class Coloring:
    """Row i has colors[codes[i]]. A column's last colour is for missing values."""

    codes: np.ndarray
    colors: list[str]
    classes: tuple[str, ...] = ()  # the names of the first colours
    span: tuple[float, float] | None = None  # a quantity's values at its first and last shade

    def counts(self) -> np.ndarray:
        parts = (
            np.bincount(self.codes[rows], minlength=len(self.colors)) for rows in row_blocks(len(self.codes))
        )
        return sum(parts, np.zeros(len(self.colors), np.int64))


def color_by(values: np.ndarray, as_classes: bool = False) -> Coloring:
    span = span_of(values, as_classes)
    return _quantity(values, span) if span else _classes(values)


def as_numbers(values: np.ndarray) -> np.ndarray:
    """NaN where missing. Times become milliseconds since 1970."""
    data, is_missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    if data.dtype.kind == "M":
        whole = data.astype("M8[ms]")
        data = whole.astype(np.float64) + (data - whole) / np.timedelta64(1, "ms")
    return np.where(is_missing, np.nan, data.astype(np.float64))


def span_of(values: np.ndarray, as_classes: bool) -> tuple[float, float] | None:
    """The ends of a quantity's colour bar, or None for classes.

    Numbers are a quantity if some are fractions or, unless `as_classes`, they outnumber the palette.
    """
    if values.dtype.kind not in "iufM":
        return None
    numbers = as_numbers(values[sample(len(values), 100_000)])
    numbers = numbers[np.isfinite(numbers)]
    if not (numbers % 1).any() and (as_classes or len(np.unique(numbers)) <= len(PALETTE)):
        return None
    low, high = np.quantile(numbers, [0.01, 0.99])  # so that a few extremes do not take all the shades
    if low == high:
        low, high = (numbers.min(), numbers.max()) if np.ptp(numbers) else (low - 0.5, high + 0.5)
    return float(low), float(high)


def shades() -> list[str]:
    from matplotlib import colormaps

    return as_hex(
        colormaps["viridis"](np.linspace(0, 0.94, _SHADES), bytes=True)[:, :3]
    )  # yellow is too pale


def _quantity(values: np.ndarray, span: tuple[float, float]) -> Coloring:
    low, high = span
    codes = np.empty(len(values), np.uint8)
    for rows in row_blocks(len(values)):
        share = (as_numbers(values[rows]).clip(low, high) - low) / (high - low)
        codes[rows] = np.nan_to_num(np.rint(share * (_SHADES - 1)), nan=_SHADES)
    return Coloring(codes, [*shades(), MISSING], span=span)


def distinct(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Names, which are empty for missing values, and each row's place among them."""
    data = np.ma.getdata(values)
    if data.dtype.kind in "iu" and len(data) and 0 <= data.min() <= data.max() < 4096:  # saves a sort
        kinds, which = list(range(int(data.max()) + 1)), data.astype(np.intp)
    elif data.dtype.kind in "biufmM":
        unique, which = np.unique(data, return_inverse=True)
        kinds = list(unique.astype(str)) if data.dtype.kind == "M" else unique.tolist()
        kinds = [None if kind == "NaT" else kind for kind in kinds]  # type: ignore[misc]
    else:
        texts = [value if type(value) is str else as_text(value) for value in data.tolist()]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        kinds, which = list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))  # type: ignore[arg-type]
    which[np.ma.getmaskarray(values)] = len(kinds)
    return [*map(as_text, kinds), ""], which


def _natural_order(name: str) -> list[Any]:
    """Puts "2" before "10"."""
    parts = re.split(r"(\d{1,18})", name)
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)]


def tally_of(names: list[str], which: np.ndarray) -> Counter[str]:
    counts = np.bincount(which).tolist()
    return Counter({name: count for name, count in zip(names, counts, strict=False) if name and count})


def largest_classes(tally: Counter[str]) -> list[str]:
    """Those that have the first of `class_colors` to themselves, in that order."""
    return sorted((name for name, _ in tally.most_common(MOST_CLASS_COLORS)), key=_natural_order)


def borrowed_color(name: str) -> int:
    """Which of `class_colors` a class gets that is not among the largest."""
    return zlib.crc32(name.encode(errors="replace")) % MOST_CLASS_COLORS


def _classes(values: np.ndarray) -> Coloring:
    tally: Counter[str] = Counter()
    for rows in row_blocks(len(values)):
        if len(tally) > _MOST_TALLIED:
            tally = Counter(dict(tally.most_common(_MOST_TALLIED // 2)))
        names, which = distinct(values[rows])
        tally.update(tally_of(names, which))
    listed = largest_classes(tally)
    colors = [*class_colors()[: len(listed)], *class_colors(), MISSING]
    code_of = {name: code for code, name in enumerate(listed)} | {"": len(colors) - 1}
    codes = np.empty(len(values), np.uint8)
    for rows in row_blocks(len(values)):
        if len(values) > BLOCK_ROWS:  # with one block, those from above still hold
            names, which = distinct(values[rows])
        known = [code_of[name] if name in code_of else len(listed) + borrowed_color(name) for name in names]
        codes[rows] = np.array(known, np.uint8)[which]
    return Coloring(codes, colors, tuple(listed))
