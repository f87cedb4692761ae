"""Tells the titles and the header at the top of a text table from its rows."""

import re
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import mode

from nearfield._io.readers.choice import is_number
from nearfield._io.readers.files import Request

HEAD_ROWS = 12
NUMBERS = re.compile(r"[\s\[({]*[-+]?\.?\d[-+.\deE\s,;|]*[\])}\s]*")
_NO_VALUE = ("", "NA", "N/A", "#N/A", "NULL", "null", "None")

Row = tuple[int, list[str]]  # the number of its first line, and its cells


def is_value(cell: str) -> bool:
    return is_number(cell.replace(",", ".")) or bool(
        re.match(r"\s*[\[({]+\s*(np\.\w+\()?[-+.\d]+[^a-z]", cell)
        or ("." in cell and NUMBERS.fullmatch(cell))
    )


def _is_empty_row(cells: list[str]) -> bool:
    """A row's name at most, and no values."""
    return len(cells) > 1 and all(cell.strip() in _NO_VALUE for cell in cells[1:])


def _is_numbered_column(rows: list[list[str]]) -> bool:
    """R numbers rows from 1, and a subset keeps its numbers. But two columns of values may be vectors."""
    if not all(len(cells) == 2 and re.fullmatch(r"[1-9]\d*", cells[0]) for cells in rows):
        return False
    numbers, cells = zip(*rows, strict=True)
    has_text = not all(is_value(cell) or cell in _NO_VALUE for cell in cells)
    is_count = all(number == str(place) for place, number in enumerate(numbers, 1))
    return is_count or (has_text and len(set(numbers)) == len(rows))


def _is_title(cells: list[str], rest: list[list[str]], width: int) -> bool:
    if len(cells) == 1 and _is_numbered_column(rest):
        return False  # R gives the rows' numbers no heading
    filled, below = [cell for cell in cells if cell.strip()], rest[0]
    is_above_header = len(below) == width and not any(map(is_value, below))
    if is_above_header and any(below[1:]) and _is_empty_row(below):
        return False
    if len(cells) == width == len(below) and not is_value(below[0]) and not _is_header(below, []):
        return False  # a row that lacks its values, above others that begin with their names
    if len(filled) < width and is_above_header and not all(map(is_value, filled)):
        return len(filled) == 1 or not width - 1 <= len(cells) <= len(filled) + 1 or width < 3
    return len(filled) == 1 and not is_value(filled[0]) and (width > 2 or len(cells) < width)


def _is_header(first: list[str], rest: list[list[str]]) -> bool | None:
    """None where the first row is as likely names as values."""
    numbers = [cell.strip() for cell in first if is_value(cell)]
    if not numbers:
        return not (_is_empty_row(first) and any(is_value(cell) for cells in rest for cell in cells[1:]))
    below = [cell for cells in rest for cell in cells[:200] if is_number(cell.replace(",", "."))]
    fractions = sum("." in cell or "," in cell for cell in below)
    if numbers == [str(i) for i in range(len(numbers))]:
        goes_on = bool(first[0] and rest) and rest[0] == [str(len(first) + i) for i in range(len(first))]
        is_long = len(numbers) > 1 and (fractions > 0 or len(numbers) > 3 or not first[0])
        return first == ["", "0"] or (is_long and not goes_on)
    # Years, wavelengths or the places of some columns, above rows of fractions.
    steps = _steps(first)
    if len(steps) < 2 or 2 * fractions <= len(below):
        return False
    if not _are_whole(first):
        return None if len(steps) > 7 and _is_ordered(first) and not any(map(_is_ordered, rest)) else False
    if _is_ordered(first):
        return len(set(steps)) == 1 or None
    is_varied = len(set(numbers)) > max(2, len(numbers) // 4)  # unlike a row of zeros, or a one-hot one
    return None if is_varied and not any(map(_are_whole, rest)) else False


def _are_whole(cells: list[str]) -> bool:
    return all(cell.strip().isdecimal() for cell in cells if is_value(cell))


def _is_ordered(cells: list[str]) -> bool:
    steps = _steps(cells) or [0]
    return min(steps) > 0 or max(steps) < 0


def _steps(cells: list[str]) -> list[float]:
    numbers = [float(cell) for cell in (cell.replace(",", ".") for cell in cells) if is_number(cell)]
    return [b - a for a, b in pairwise(numbers)]


def has_header(path: Path, request: Request, head: list[Row]) -> bool:
    """Whether the first of these rows names the columns."""
    first, *rest = (cells for _, cells in head[: 1 + HEAD_ROWS])
    found = _is_header(first, rest) if request.header is None else request.header
    if found is None:
        raise ValueError(
            f"{path}, line {head[0][0]}: these numbers may be the columns' names, or a row. "
            "Say which with --header or --no-header (in Python, header=)"
        )
    return found


def _count_titles(rows: list[list[str]], width: int) -> int:
    """Above a header, any short lines are titles, even those with numbers, such as "Rows,200"."""
    top = len(list(takewhile(lambda cells: 3 * sum(map(bool, cells)) <= width, rows[:-2])))
    header, rest = rows[top], rows[top + 1 :][:HEAD_ROWS]
    is_full = width - 1 <= sum(map(bool, header)) <= width
    if not (top and is_full and any(map(is_value, rest[0])) and _is_header(header, rest)):
        top = 0
    while top + 1 < len(rows) and _is_title(rows[top], rows[top + 1 :], width):
        top += 1
    return top


def _has_two_levels(names: list[str], below: list[list[str]]) -> bool:
    """pandas writes a MultiIndex as repeated names, above others that may be whole numbers."""
    repeated = [place for place in range(1, len(names)) if names[place - 1] == names[place] != ""]
    cells = [[row[place] for place in repeated if place < len(row)] for row in below]
    if len(repeated) < 2 or len(cells) < 2 or not all(map(str.isdecimal, cells[0])):
        return False
    return len(set(cells[0])) > 1 and any("." in cell for row in cells[1:] for cell in row)


def find_headings(path: Path, request: Request, head: list[Row]) -> tuple[int, list[str], list[str]]:
    """The number of rows above the data, the columns' names, and notes."""
    rows = [cells for _, cells in head]
    width = mode(map(len, rows[1:] or rows))
    top = _count_titles(rows, width) if request.skip is None and request.header is not False else 0
    notes = [f"line {line} is taken as a title" for line, _ in head[:top]]
    if not has_header(path, request, head[top:]):
        return top, [""] * width, notes
    names = [cell.strip() for cell in rows[top]]
    if len(names) == width - 1:  # R gives the rows' names no heading
        names.insert(0, "")
    if request.header is None and _has_two_levels(names, rows[top + 1 : top + 4]):
        raise ValueError(
            f"{path}, line {head[top + 1][0]}: these may be a second level of the columns' names, or a row. "
            f"Give --header, with --skip {head[top][0]} if they are names (in Python, header= and skip=)"
        )
    if request.header is None and any(map(is_value, names)):
        notes.append(f"line {head[top][0]} is taken as the columns' names")
    return top + 1, names, notes
