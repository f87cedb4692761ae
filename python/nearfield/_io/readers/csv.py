"""Opens CSV and TSV files as people save them.

Python's `csv` reads them, strictly. Of the few dialects in use, the one is taken in which all rows agree.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearfield._io.readers.choice import is_number
from nearfield._io.readers.files import TABLE_FORMATS, Request, lines_of, suffix_of
from nearfield._io.readers.headings import HEAD_ROWS, NUMBERS, Row, find_headings, is_value
from nearfield._io.readers.parsed_file import NoRowsError, refuse_empty
from nearfield._io.readers.source import BATCH_VALUES, CELL_END, Batch, Grid, Source, stored

_LONG_LINE = 200
_INK = re.compile(rb"[!-~]")
_Packed = tuple[int, bytes]  # a `Row`, with CELL_END after each cell


class Dialect(NamedTuple):
    delimiter: str
    quoting: str = "doubled"  # or "backslash", as Spark and R write a quote within quotes, or "none"
    is_padded: bool = False  # a space follows each delimiter


class InconsistentError(ValueError):
    def __init__(self, path: Path, line: int, fault: str) -> None:
        super().__init__(f"{path}, line {line}: {fault}")
        self.line = line

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ValueError, (str(self),)


def dialects(delimiter: str, is_padded: bool = False) -> list[Dialect]:
    """TSV has no quoting, though pandas and R add CSV's."""
    last = Dialect(delimiter, "none") if delimiter == "\t" else Dialect(delimiter, is_padded=True)
    return [Dialect(delimiter, "doubled", is_padded), Dialect(delimiter, "backslash", is_padded), last]


def _doubled(lines: Iterable[str]) -> Iterator[str]:
    """The `escapechar` of `csv` would also swallow the backslashes outside quotes, which are text."""
    is_quoted = False

    def replacement(found: re.Match[str]) -> str:
        nonlocal is_quoted
        is_quoted ^= found[0] == '"'
        return {'\\"': '""', "\\\\": "\\"}.get(found[0], '"') if is_quoted else found[0]

    return (re.sub(r'\\[\\"]|"', replacement, line) for line in lines)


def _packed(cells: list[str]) -> bytes:
    return CELL_END.join([*map(str.encode, cells), b""])


def _unpacked(row: bytes) -> list[str]:
    return list(map(bytes.decode, row.split(CELL_END)[:-1]))


def _packed_records(path: Path, request: Request, dialect: Dialect) -> Iterator[_Packed]:
    """What follows a long line's last quote needs no parser, so its numbers never become Python's strings."""
    delimiter, lines = dialect.delimiter, lines_of(path, request)
    skips_spaces = dialect.is_padded or delimiter == " "
    last, held = request.skip or 0, []

    def pieces() -> Iterator[str]:
        nonlocal last
        for text in _doubled(lines) if dialect.quoting == "backslash" else lines:
            last += 1
            text = text.removeprefix("\ufeff")  # files that were joined keep their byte-order marks
            is_long = len(text) > _LONG_LINE and not skips_spaces
            if is_long and (cut := text.find(delimiter, text.rfind('"') + 1) + 1):
                held.append(text[cut:])
                text = text[:cut]
            yield text
            if held:  # the parser asks for more, as a quote is open
                yield held.pop()

    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    reader = csv.reader(
        pieces(),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=skips_spaces,
        strict=True,
    )
    line = last + 1
    try:
        for cells in reader:
            encoded = [*map(str.encode, cells), b""]
            if held:
                encoded[-2] = held.pop().rstrip("\r\n").encode().replace(delimiter.encode(), CELL_END)
            row = CELL_END.join(encoded)
            if last > line and delimiter == "\t" and len(cells := _unpacked(row)) > 1:
                tabs = {text.count("\t") for text in re.split("[\r\n]+", "\t".join(cells))}
                if tabs <= {len(cells) - 1}:
                    raise csv.Error("it would join lines that are each a whole row")
            yield line, row
            line = last + 1
    except csv.Error as error:
        raise InconsistentError(path, line, f"a quote is unclosed or out of place ({error})") from None


def records(path: Path, request: Request, dialect: Dialect) -> Iterator[Row]:
    return ((line, _unpacked(row)) for line, row in _packed_records(path, request, dialect))


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def head_of(path: Path, request: Request, dialect: Dialect) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(InconsistentError):
        rows.extend(cells for _, cells in islice(_filled(records(path, request, dialect)), 2 * HEAD_ROWS))
    return rows


def delimiter_of(path: Path, request: Request) -> str:
    """The one that splits most of the first rows alike, and then leaves most numbers in one piece."""

    def merit(dialect: Dialect) -> tuple[int, int]:
        rows = head_of(path, request, dialect)
        width, alike = max(Counter(map(len, rows or [[]])).items(), key=lambda pair: pair[::-1])
        ends = chain(*(cells[:40] + cells[40:][-40:] for cells in rows))
        return (
            (alike, -sum(len(cell) for cell in ends if not NUMBERS.fullmatch(cell))) if width > 1 else (0, 0)
        )

    if request.delimiter:
        return request.delimiter
    usual, text = "\t" if suffix_of(path) == ".tsv" else ",", "".join(islice(lines_of(path, request), 50))
    marks = [mark for mark in "\t;|," if mark in text] or [usual]
    if len(marks) == 1:
        return marks[0]
    best = max(chain(*map(dialects, marks)), key=merit)
    return best.delimiter if merit(best)[0] else usual


@contextmanager
def _opened(path: Path, request: Request, dialect: Dialect) -> Iterator[Source]:
    head = list(islice(_filled(records(path, request, dialect)), 2 * HEAD_ROWS))
    if not head:
        refuse_empty(path)
    top, names, notes = find_headings(path, request, head)
    if top == len(head):
        may_be_row = request.header is None and is_value(names[0])  # 0,1,2,3
        raise (ValueError if may_be_row else NoRowsError)(f"{path} has no rows of numbers")
    header = head[top - 1][1] if any(names) else None
    header_end, above = _packed(header[-1:] if header else []), head[top - 1][0] if top else 0
    width, lines = len(names), []
    del head[top + 1 :]

    def checked() -> Iterator[_Packed]:
        for line, row in _packed_records(path, request, dialect):
            if line <= above:
                continue
            if (
                row.count(CELL_END) == width
                and _INK.search(row)
                and not (header and row.endswith(header_end))
            ):
                yield line, row
                continue
            cells = _unpacked(row)
            if not any(map(str.strip, cells)) and not (request.empty_rows and len(cells) == width):
                continue
            if header and cells == header:
                if all(map(is_number, header)) and all(map(str.isdecimal, head[top][1])):
                    raise ValueError(f"{path}, line {line}: this may be the header again, or a row")
                notes.extend(
                    [f"line {line} and any like it repeat the header"] * ("repeat" not in str(notes))
                )
            elif len(cells) < width or any(cells[width:]):
                fault = f"{len(cells):,} cell{'s' * (len(cells) != 1)}, but the table has {width:,}"
                fault += f" column{'s' * (width != 1)}, with the delimiter {dialect.delimiter!r}"
                raise InconsistentError(path, line, fault)
            else:
                yield line, _packed(cells[:width])

    def parsed() -> Iterator[tuple[bytes, int]]:
        """The first row's length sets how many go in a batch."""
        most = min(max(BATCH_VALUES // width, 8), (1 << 23) // len(str(head[top])))
        sound = checked()
        while batch := list(islice(sound, max(1, most))):
            lines.append(np.array([line for line, _ in batch]))
            yield b"".join(row for _, row in batch), len(batch)

    def batches(places: list[int]) -> Iterator[Batch]:
        chosen = np.array(places)
        return (Grid(text, rows, chosen) for text, rows in replay())

    with stored(parsed()) as replay:
        yield Source(path, "csv", names, batches, None, notes, lambda n: f"line {np.concatenate(lines)[n]}")


@contextmanager
def open_csv(path: Path, request: Request) -> Iterator[Source]:
    delimiter, faults = delimiter_of(path, request), []
    head = re.sub('"[^"]*"?', '"', "".join(islice(lines_of(path, request), HEAD_ROWS))).splitlines()
    rows = [line.rstrip(f"{delimiter} ").split(delimiter)[1:] for line in head]
    starts = [{cell[:1] for cell in cells} - {""} for cells in rows if cells]
    is_padded = delimiter != "\t" and bool(starts) and all(found - {'"'} == {" "} for found in starts)
    with ExitStack() as stack:
        for dialect in dialects(delimiter, is_padded):
            try:
                source = stack.enter_context(_opened(path, request, dialect))
                break
            except InconsistentError as fault:
                faults.append(fault)
        else:
            raise max(faults, key=lambda fault: fault.line)
        yield source


def is_prose(path: Path, request: Request) -> bool:
    """Whether no cell of the first rows is a number or a list of them."""
    rows = head_of(path, request, Dialect(delimiter_of(path, request)))
    return not any(map(is_value, chain(*rows)))


def lone_column(path: Path, request: Request, rows: int) -> list[str] | None:
    """The cells of a text file of one column, blank ones too. None for any other file."""
    if TABLE_FORMATS.get(suffix_of(path)) != "csv":
        return None
    lines = [line.rstrip("\r\n") for line in lines_of(path, request)]
    usual = request.delimiter or ("," if suffix_of(path) == ".csv" else "\t")
    # A semicolon or a tab that most lines lack is part of a label.
    filled, marks = list(filter(str.strip, lines)), re.escape(request.delimiter or "\t")
    marks += ";" * (not request.delimiter and suffix_of(path) != ".txt")
    parted = [
        text for text in (re.sub('"[^"]*"', "q", line) for line in filled) if re.search(f"[{marks}]", text)
    ]
    if 2 * len(parted) > len(filled) and any(re.search(f"[{marks}].", text) for text in parted):
        return None
    end = ";" * all(line.endswith(";") for line in filled)
    if suffix_of(path) == ".txt":
        return lines
    for dialect in dialects(usual)[:2]:
        with suppress(InconsistentError):
            found = [cells for _, cells in records(path, request, dialect)]
            if any(any(cells[1:]) for cells in found):
                return None
            if len(found) == len(lines) or len(lines) - rows not in (0, 1):  # or else the quotes are text
                return [cells[0].removesuffix(end) if cells else "" for cells in found]
    return None if 2 * sum(usual in line for line in filled) > len(filled) else lines
