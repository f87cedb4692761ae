"""Reads word vectors: word2vec's binary format, and lines of a word, or none, and then numbers."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import NoReturn

import numpy as np

from nearfield._io.readers.choice import DECIMAL_COMMA, is_name_of_id, is_number
from nearfield._io.readers.files import TABLE_FORMATS, Request, lines_of, suffix_of
from nearfield._io.readers.headings import has_header
from nearfield._io.readers.names import listed, refuse_column
from nearfield._io.readers.parsed_file import ParsedFile, refuse_empty
from nearfield._io.readers.totals import without_totals

SUFFIXES = (".txt", ".vec", ".emb")
_SAMPLE_LINES = 200
_BLOCK_VALUES = 1 << 19
_GREATEST = 2.0**128 - 2.0**103 - 2.0**75  # the last that rounds to a finite float32
_FIELD = re.compile(r"[^ \t]+")  # a word may hold, or be, any other kind of space
_WHOLE = re.compile(r"[-+]?\d+")
_FRACTION = re.compile(r"\.0*[1-9]")

_Line = tuple[int, str]


def _lines(path: Path, request: Request) -> Iterator[_Line]:
    for number, line in enumerate(lines_of(path, request), 1 + (request.skip or 0)):
        if line := line.strip(" \t\r\n"):
            yield number, line


def is_spaced_table(path: Path, request: Request) -> bool:
    """Whether spaces separate named columns, not all of them coordinates. R's `write.table` saves them so,
    with no heading for the rows' names. A .txt file of a word and then numbers is left to `read_words`."""
    suffix = suffix_of(path)
    if suffix not in (".txt", ".csv") or request.delimiter or request.header is False:
        return False
    head = [line.rstrip("\r\n") for line in islice(lines_of(path, request), 20) if line.strip()]
    lines = [re.sub('"[^"]*"', '"', line) for line in head]
    if len(lines) < 2 or any(re.search("[\t,;|]| $", line) for line in lines):
        return False
    names, *rows = map(str.split, lines)
    widths = set(map(len, rows))
    if len(names) < 2 or widths not in ({len(names)}, {len(names) + 1}):
        return False
    is_plain = all(is_number(field) for line in head[1:] for field in line.split()[1:])
    if set(names) == {'"'}:
        return any(map(is_number, rows[0])) and not (suffix == ".txt" and is_plain)
    has_ids = all(
        not is_number(first) or (first.isdecimal() if widths == {len(names)} else first == str(place))
        for place, (first, *_) in enumerate(rows, 1)
    )
    return suffix == ".csv" and has_ids and is_plain and names[0] != "#" and not any(map(is_number, names))


def is_spaced(path: Path, request: Request) -> bool:
    """Whether spaces separate the file's numbers, as `numpy.savetxt`'s do whatever the file's name."""
    suffix = suffix_of(path)
    if suffix not in (*SUFFIXES, ".csv") or request.delimiter:
        return suffix in SUFFIXES and suffix not in TABLE_FORMATS and request.delimiter == " "
    head = list(islice(_lines(path, request), _SAMPLE_LINES if suffix != ".csv" else 20))
    lines = [line for _, line in head]
    if suffix == ".csv":
        rows = [line.split(" ") for line in lines if not line.startswith("#")]
        return bool(rows) and all(len(fields) > 2 and all(map(is_number, fields)) for fields in rows)
    sample, has_tabs = list(map(_FIELD.findall, lines)), any("\t" in line for line in lines)
    if head and not has_tabs and all(len(f) > 1 and DECIMAL_COMMA.fullmatch(f[-1]) for f in sample[-3:]):
        _refuse_decimal_commas(path, head[-1][0], sample[-1])
    has_marks = all(re.search(r"\d[,;|]", line) for line in lines[1:] or lines)
    return suffix != ".txt" or (not has_tabs and not has_marks and any(is_number(f[-1]) for f in sample))


def read_words(path: Path, request: Request) -> ParsedFile:
    lines = _lines(path, request)
    head = list(islice(lines, _SAMPLE_LINES))
    if not head:
        refuse_empty(path)
    refuse_column(path, request.columns)
    sample = [_FIELD.findall(line) for _, line in head]

    notes, promised, fields = [], None, mode(map(len, reversed(sample)))
    heading: list[str] = []
    may_have_counts = request.header is not False and (fields > 2 or suffix_of(path) != ".txt")
    while len(sample) > 1 and request.header is not False:
        if any(map(is_number, sample[0][1:] or sample[0])) and (
            heading
            or (may_have_counts and _are_counts(sample[0]))
            or not has_header(path, request, [(n, row) for (n, _), row in zip(head, sample, strict=True)])
        ):
            break
        notes.append(f"line {head[0][0]} is taken as a heading")
        heading = [name for name in sample[0] if name != "#"]
        del head[0], sample[0]
    if may_have_counts and _are_counts(sample[0]):
        promised, width = map(int, sample[0])
        has_words = True
        del head[0]
    else:
        has_words = _starts_with_words(sample)
        width = fields - has_words
    if width < 1:
        raise ValueError(f"{path} has no numbers after its words, so it holds no vectors")
    features = tuple(heading[has_words:]) if len(heading) == fields and len(set(heading)) == fields else None
    columns = zip(features or (), list(zip(*sample, strict=False))[has_words:], strict=False)
    if ids := [name for name, cells in columns if is_name_of_id(name, any(map(_FRACTION.search, cells)))]:
        _refuse_labels(path, ids)
    if has_words:
        notes.append(
            f"the vectors are the {width:,} numbers after each line's first field, the column 'word'"
        )
    else:
        notes.append(f"the vectors are all {width:,} numbers of each line")

    words: list[str] = []
    rows = _blocks(path, chain(head, lines), width, promised, words if has_words else None)
    if not has_words and suffix_of(path) in TABLE_FORMATS:
        rows = _without_labels(path, rows, [row for row in sample if len(row) == width])
    if promised is None:
        rows = without_totals(rows, lambda row: f"{path}, row {row + 1}")
    return ParsedFile(
        path, rows, (), ["word"] * has_words, lambda: {"word": np.array(words, object)}, notes, features
    )


def read_word2vec(path: Path, contents: np.ndarray, request: Request) -> ParsedFile | None:
    """After a line of counts, each word has a space, its float32 values, and perhaps a line end."""
    data = contents.data
    if not (counts := re.match(rb"(\d{1,12}) ([1-9]\d{0,7})\n(?![^ ]+ [-+.\de ]{3,}\r?\n[ -~]{8})", data)):
        return None
    refuse_column(path, request.columns)
    promised, width = int(counts[1]), int(counts[2])
    words: list[str] = []
    record = re.compile(rb"\n?([^ ]{0,4096}) (.{%d})" % (4 * width), re.DOTALL)

    def blocks(at: int) -> Iterator[np.ndarray]:
        while len(words) < promised:
            rows = []
            for _ in range(min(promised - len(words), max(1, _BLOCK_VALUES // width))):
                if not (found := record.match(data, at)):
                    raise OSError(f"{path} is truncated or damaged, after {len(words):,} of its words")
                # word2vec cuts a long word short, even within a character.
                words.append(found[1].decode(request.encoding, "backslashreplace"))
                rows.append(found[2])
                at = found.end()
            yield np.frombuffer(b"".join(rows), "<f4").reshape(-1, width)
        if bytes(data[at : at + 2]) not in (b"", b"\n"):
            raise OSError(f"{path} is damaged: more follows the {promised:,} words that it promises")

    return ParsedFile(path, blocks(counts.end()), (), ["word"], lambda: {"word": np.array(words, object)})


def _are_counts(fields: list[str]) -> bool:
    """word2vec's first line gives the rows and their width."""
    return len(fields) == 2 and all(field.isdecimal() and len(field) < 19 for field in fields)


def _refuse_labels(path: Path, names: list[str]) -> NoReturn:
    raise ValueError(
        f"{path} seems to have ids or labels among its numbers, in {listed(names)}: "
        "read it as a table, with --delimiter ' ' (in Python, delimiter=)"
    )


def _without_labels(
    path: Path, blocks: Iterator[np.ndarray], sample: list[list[str]]
) -> Iterator[np.ndarray]:
    """As in a table, a column of differing whole numbers among fractions is refused. The sample cannot tell
    whether they differ, since rows are often sorted by class."""
    is_whole = np.array([all(map(_WHOLE.fullmatch, cells)) for cells in zip(*sample, strict=True)])
    places = np.flatnonzero(is_whole & ~is_whole.all())
    low, high = np.full(len(places), np.inf), np.full(len(places), -np.inf)
    for block in blocks:
        values = block[:, places]
        low = np.minimum(low, np.where(values % 1, np.nan, values).min(axis=0))
        high = np.maximum(high, values.max(axis=0))
        yield block
    if len(labels := places[low < high]):
        _refuse_labels(path, [f"column{place}" for place in labels])


def _refuse_decimal_commas(path: Path, number: int, fields: list[str]) -> None:
    if all(is_number(field.replace(",", ".")) for field in fields[1:]) and not re.search(r"[,;]$", fields[0]):
        raise ValueError(
            f"{path}, line {number}: {fields[-1]!r} may have a decimal comma: "
            "write points, or part the numbers with semicolons or tabs"
        )


def _starts_with_words(sample: list[list[str]]) -> bool:
    """Whole numbers in front of fractions are ids, as in the embeddings of a graph's nodes."""
    firsts = {fields[0] for fields in sample}
    if 2 * sum(map(is_number, firsts)) <= len(firsts):
        return True
    are_ids = len(firsts) == len(sample) and all(map(str.isdecimal, firsts))
    return are_ids and any("." in field for fields in sample for field in fields)


def _blocks(
    path: Path, lines: Iterator[_Line], width: int, promised: int | None, words: list[str] | None
) -> Iterator[np.ndarray]:
    rows = 0
    while batch := list(islice(lines, max(1, _BLOCK_VALUES // width))):
        if words is None:
            names, texts = [], [line for _, line in batch]
        else:
            pieces = [line.partition(" ") for _, line in batch]
            names, texts = [piece[0] for piece in pieces], [piece[2] or "?" for piece in pieces]
        try:
            block = np.loadtxt(texts, np.float32, comments=None, ndmin=2)
        except ValueError:
            block = np.empty(0, np.float32)
        if block.shape != (len(batch), width) or not np.isfinite(block).all():
            parsed = [_parse_line(path, *line, width, words is not None) for line in batch]
            names, block = [word for word, _ in parsed], np.array([row for _, row in parsed], np.float32)
        if words is not None:
            words += names
        rows += len(batch)
        yield block
    if promised not in (None, rows):
        raise ValueError(f"{path} has {rows:,} rows, but its first line promises {promised:,}")


def _parse_line(path: Path, number: int, line: str, width: int, has_word: bool) -> tuple[str, list[float]]:
    """The slow way, which names a fault, and allows the spaces that a few of GloVe's words have."""
    fields = _FIELD.findall(line)
    word, values = fields[:-width], fields[-width:]
    if len(fields) < width + has_word or (len(word) > has_word and (not has_word or is_number(word[-1]))):
        raise ValueError(
            f"{path}, line {number}: {len(fields) - has_word:,} values, but the other rows have {width:,}"
        )
    for value in values:
        if not is_number(value) or not abs(float(value)) <= _GREATEST:
            raise ValueError(f"{path}, line {number}: {value[:40]!r} is not a finite number in float32")
    return " ".join(word), [float(value) for value in values]
