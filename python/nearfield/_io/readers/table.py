"""Gathers statistics of a whole table, streams the vectors out of it, and loads its other columns."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearfield._io.readers.cells import (
    THOUSANDS,
    Cell,
    classified,
    element_type,
    is_text_type,
    lists,
    nested_cell,
    plain,
    to_floats,
)
from nearfield._io.readers.choice import Column, Kind, choose_vectors, marking_ids, other_candidates
from nearfield._io.readers.columns import concatenated
from nearfield._io.readers.csv import open_csv
from nearfield._io.readers.files import TABLE_FORMATS, Request, spilled, suffix_of
from nearfield._io.readers.json import open_json
from nearfield._io.readers.parsed_file import Cells, NoRowsError, ParsedFile
from nearfield._io.readers.source import Batch, Grid, Source, open_arrow, open_parquet, rows_in
from nearfield._io.readers.totals import without_totals

_OPENERS = {"parquet": open_parquet, "arrow": open_arrow, "json": open_json, "csv": open_csv}
_KEPT_TYPES = {"halffloat": np.float32, "float": np.float32, "int8": np.int8, "uint8": np.uint8}


def open_table(path: Path, request: Request) -> AbstractContextManager[Source]:
    return _OPENERS[TABLE_FORMATS.get(suffix_of(path), "csv")](path, request)


def _by_type(batch: Batch, apart: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """Groups of columns of one type, each as one array. Those marked `apart` have groups of their own."""
    if isinstance(batch, Grid):
        yield from ((group, batch[group]) for group in map(np.flatnonzero, (apart, ~apart)) if len(group))
        return
    groups, arrays = defaultdict(list), list(map(plain, batch))
    for i, array in enumerate(arrays):
        groups[i if array.type.num_fields else array.type, apart[i]].append(i)
    for group in groups.values():
        yield group, pa.concat_arrays([arrays[i] for i in group]) if len(group) > 1 else arrays[group[0]]


def _by_column(batch: Batch, values: np.ndarray) -> np.ndarray:
    """What was found in an array of `_by_type`, with a row for each column."""
    rows = rows_in(batch)
    return values.reshape(rows, -1).T if isinstance(batch, Grid) else values.reshape(-1, rows)


class _TableStats(NamedTuple):
    """Arrays with an entry for each column."""

    counts: np.ndarray  # of each `Cell`
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray  # of whole numbers
    is_text: np.ndarray
    counts_rows: bool  # of the first column
    numbers: np.ndarray  # of all of a CSV file's cells, so that its text is converted once


class Table:
    def __init__(self, source: Source) -> None:
        self.source, self.names = source, _distinct(source.names)

    def _batches(self, places: list[int]) -> Iterator[Batch]:
        return (batch for batch in (self.source.batches(places) if places else ()) if rows_in(batch))

    @cached_property
    def _stats(self) -> _TableStats:
        width, rows, counts_rows = len(self.names), 0, True
        counts, is_text, sums = np.zeros((width, len(Cell)), np.int64), np.zeros(width, bool), np.zeros(width)
        low, high = np.full((2, width), np.nan)
        for place, kind in enumerate(self.source.types or ()):  # these need not be read
            if getattr(kind, "storage_type", kind).num_fields or "binary" in str(kind):
                counts[place, nested_cell(kind)] = 1
        places = np.flatnonzero(counts.sum(axis=1) == 0)
        has_others = np.zeros(width, bool)

        def scanned() -> Iterator[np.ndarray]:
            nonlocal rows, counts_rows
            for batch in self._batches(places.tolist()):
                numbers = np.empty((rows_in(batch), width * isinstance(batch, Grid)))
                # Apart from the rest, the columns that have held only numbers convert in one quick call.
                for group, array in _by_type(batch, has_others[places]):
                    at = places[group]
                    cells, values = (_by_column(batch, found) for found in classified(array))
                    if at[0] == 0:
                        counts_rows &= bool((np.diff(np.r_[high[:1][: rows > 0], values[0]]) == 1).all())
                    for cell in range(cells.min(), cells.max() + 1):
                        counts[at, cell] += (cells == cell).sum(axis=1)
                    low[at] = np.fmin(low[at], np.fmin.reduce(values, axis=1))
                    high[at] = np.fmax(high[at], np.fmax.reduce(values, axis=1))
                    sums[at] += values.sum(axis=1, where=cells == Cell.WHOLE.value)
                    is_text[at] |= is_text_type(array.type)
                    has_others[at] |= np.isnan(values).any(axis=1)
                    if numbers.size:
                        numbers[:, at] = values.T
                rows += len(numbers)
                yield numbers.ravel().view(np.uint8)

        numbers = spilled(scanned()).view(np.float64).reshape(-1, width)
        return _TableStats(counts, low, high, sums / max(rows, 1), is_text, counts_rows and rows > 2, numbers)

    @cached_property
    def has_decimal_commas(self) -> bool:
        """1,234 could be either, and a few cells such as 1,2 among numbers with points are text."""
        if self.source.format != "csv":
            return False
        total = self._stats.counts.sum(axis=0)
        return bool(total[Cell.COMMA] >= max(1, total[Cell.ROUND] + total[Cell.FRACTION]))

    @cached_property
    def columns(self) -> list[Column]:
        return [self._column(place, counts) for place, counts in enumerate(self._stats.counts.tolist())]

    def _column(self, place: int, counts: list[int]) -> Column:
        """Most cells decide, so that a faulty one is reported and does not hide its column."""
        (_, low, high, mean, is_text, counts_rows, _), is_named = self._stats, bool(self.source.names[place])
        filled = sum(counts) - counts[Cell.BLANK]
        fractions = counts[Cell.FRACTION] + counts[Cell.COMMA] + counts[Cell.MARKED]
        numbers = counts[Cell.WHOLE] + counts[Cell.ROUND] + fractions
        kind: Kind = "other"
        if (place == 0 and not is_named and any(self.source.names)) or self.names[
            place
        ] in self.source.indexes:
            pass  # the index of pandas or R
        elif not filled:
            kind = "blank"
        elif 2 * (counts[Cell.WHOLE_LIST] + counts[Cell.REAL_LIST]) > filled:
            is_whole = not counts[Cell.REAL_LIST]
            return Column(self.names[place], "list", is_named, is_whole, not is_whole)
        elif counts[Cell.UNREAD] or 20 * counts[Cell.REAL_LIST] > filled or 2 * counts[Cell.ENCODED] > filled:
            kind = "unread"
        elif 2 * numbers > filled or (fractions > 2 and 5 * fractions > filled):
            kind = "other" if is_text[place] and self.source.types else "number"
        elif 2 * counts[Cell.JOINED] > filled and not is_named:
            kind = "joined"
        return Column(
            self.names[place],
            kind,
            is_named,
            is_whole=numbers == counts[Cell.WHOLE],
            has_fractions=kind == "number" and fractions > 0,
            low=low[place],
            high=high[place],
            mean=mean[place],
            counts_rows=counts_rows,
            is_quoted=self.source.format == "json" and is_text[place] and numbers == sum(counts),
        )

    def lengths(self, place: int, of_all: bool) -> Counter[int]:
        tally: Counter[int] = Counter()
        for batch in self._batches([place]):
            tally.update(filter(None, lists(batch[0])[0].tolist()))
            if tally and not of_all:
                break
        return tally

    def _dtype(self, places: list[int]) -> Any:
        types = self.source.types
        if self.columns[places[0]].kind == "list" and (not types or self._stats.is_text[places[0]]):
            return np.float32
        kept = {_KEPT_TYPES.get(str(element_type(types[p]))) for p in places} if types else {None}
        return (kept.pop() if len(kept) == 1 else None) or np.float64

    def blocks(self, places: list[int]) -> Iterator[np.ndarray]:
        blocks, source = self._blocks(places), self.source
        if len(places) == 1:
            return blocks
        return without_totals(blocks, lambda row: f"{source.path}, {source.where(row)}")

    def _blocks(self, places: list[int]) -> Iterator[np.ndarray]:
        is_list, dtype, done = (
            self.columns[places[0]].kind in ("list", "unread") and len(places) == 1,
            self._dtype(places),
            0,
        )
        width = 0 if is_list else len(places)
        for batch in self._batches(places):
            if is_list:
                lengths, values = lists(batch[0])
                width = (
                    width
                    or Counter(filter(None, lengths.tolist()) if lengths.any() else [1]).most_common(1)[0][0]
                )
                sound = int(np.append(lengths != width, True).argmax())
                block = values[: sound * width].reshape(sound, width)
            elif isinstance(batch, Grid) and not self.has_decimal_commas:
                block = np.asarray(self._stats.numbers[done : done + batch.rows]).take(batch.places, axis=1)
            else:
                block = np.empty((rows_in(batch), width))
                for group, array in _by_type(batch, np.zeros(width, bool)):
                    block[:, group] = _by_column(batch, to_floats(array, self.has_decimal_commas)).T
            if dtype == np.float32:
                with np.errstate(over="ignore"):
                    block = block.astype(dtype, copy=False)
            if not np.isfinite(block).all():
                row, at = np.argwhere(~np.isfinite(block))[0].tolist()
                fault = f"has something other than a finite number as value {at + 1} of its list" * is_list
                at *= not is_list
                raise self._fault(done + row, places[at], batch[at][row], fault)
            if (row := len(block)) < rows_in(batch):
                fault = f"has {lengths[row]:,} values, but the other rows have {width:,}" * bool(lengths[row])
                raise self._fault(done + row, places[0], batch[0][row], fault)
            done += len(block)
            yield block.astype(dtype, copy=False)

    def mapped(self, places: list[int]) -> np.ndarray | None:
        """Adjacent columns of a CSV file need no further copy, once they have been checked."""
        is_range = len(places) > 1 and places == list(range(places[0], places[-1] + 1))
        if self.source.format != "csv" or self.has_decimal_commas or not is_range:
            return None
        deque(self.blocks(places), 0)
        return self._stats.numbers[:, places[0] : places[-1] + 1]

    def _fault(self, row: int, place: int, value: Any, fault: str) -> ValueError:
        cell, is_list = str(value) if value.is_valid else "", self.columns[place].kind == "list"
        if not cell.strip("[] "):
            fault = "is empty"
        elif is_list and "..." in cell:
            fault = "has '...' in place of most of its values: save lists, as NumPy shortens a long array"
        elif re.fullmatch(THOUSANDS, cell.strip()):
            fault = f"holds {cell!r}, which is ambiguous: save numbers with no mark between thousands"
        elif not fault or not re.search(r"\d", cell):
            fault = (
                f"holds {cell[:40]!r}, which is not {'one list of numbers' if is_list else 'a finite number'}"
            )
        return ValueError(
            f"{self.source.path}, {self.source.where(row)}: column {self.names[place]!r} {fault}"
        )

    def others(self, places: list[int]) -> list[int]:
        """All but these, and but the column that a delimiter at the end of each line makes."""
        taken = set(places)
        return [p for p, c in enumerate(self.columns) if p not in taken and (c.is_named or c.kind != "blank")]

    def load(self, places: list[int], has_decimal_commas: bool | None = None) -> dict[str, Any]:
        pieces: list[list[Any]] = [[] for _ in places]
        for batch in self._batches(places):
            for i, column in enumerate(pieces):
                column.append(batch[i])
        columns = {self.names[p]: concatenated(column) for p, column in zip(places, pieces, strict=True)}
        if self.source.format != "csv":
            return columns
        commas = self.has_decimal_commas if has_decimal_commas is None else has_decimal_commas
        return {name: Cells(text, commas) for name, text in columns.items()}


def _distinct(names: list[str]) -> list[str]:
    seen: dict[str, None] = {}
    for place, name in enumerate(names):
        name = name.encode(errors="backslashreplace").decode() or f"column{place}"
        while name in seen:
            name += f"_{place}"
        seen[name] = None
    return list(seen)


def read_table(path: Path, request: Request) -> ParsedFile:
    whole_path = path.absolute()

    def steps() -> Generator[Any, None, None]:
        """Yields the parsed file and then its blocks, so that the file is closed however the reading ends."""
        with open_table(path, request) as source:
            table = Table(source)
            if not source.names or not any(map(rows_in, source.batches([0]))):
                raise NoRowsError(f"{path} has no rows")
            columns = marking_ids(table.columns, request.ids)
            places, notes = choose_vectors(path, columns, request.columns, table.lengths)
            others, chosen = table.others(places), [table.names[place] for place in places]
            is_named = table.columns[places[0]].kind != "list" and all(source.names[p] for p in places)
            mapped = table.mapped(places)
            yield ParsedFile(
                path,
                blocks if mapped is None else mapped,
                chosen,
                [table.names[place] for place in others],
                table.load(others).copy
                if request.loads_others or not others
                else partial(_load, whole_path, request, others, table.has_decimal_commas),
                source.notes + notes,
                tuple(chosen) if is_named else None,
                other_candidates(columns, places),
            )
            yield from table.blocks(places)

    blocks = steps()
    parsed: ParsedFile = next(blocks)
    if parsed.rows is not blocks:
        blocks.close()
    return parsed


def _load(path: Path, request: Request, places: list[int], has_decimal_commas: bool) -> dict[str, Any]:
    with open_table(path, request) as source:
        return Table(source).load(places, has_decimal_commas)
