"""A file's bytes or text, and the temporary file through which rows stream."""

import codecs
import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

BLOCK_BYTES = 1 << 24
TABLE_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
}


@dataclass(frozen=True)
class Request:
    """What to read from a file, and how. None means that it is detected."""

    columns: Sequence[str] = ()
    delimiter: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8"
    maps: bool = True  # or else a binary file is read into memory
    loads_others: bool = False  # the other columns, at once and not on first use
    empty_rows: bool = False  # a line of nothing but delimiters is a row
    width: int | None = None  # where it is known, a 1-D array of this length is one vector
    ids: str | None = (
        None  # a column that is kept as typed and is no part of the vectors, whatever it looks like
    )

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"delimiter is {self.delimiter!r}, but must be one character, such as ';'")
        if self.header is not None and not isinstance(self.header, bool | np.bool_):
            raise ValueError(f"header is {self.header!r}, but must be True, False or None")
        if self.skip is not None and not (isinstance(self.skip, int | np.integer) and self.skip >= 0):
            raise ValueError(f"skip is {self.skip!r}, but must be a number of lines")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"encoding is {self.encoding!r}, but must be one such as cp1252") from None


def delimiter_named(text: str) -> str:
    return "\t" if text.lower() in ("tab", "\\t") else text


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def suffix_of(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def is_text(path: Path) -> bool:
    return TABLE_FORMATS.get(suffix_of(path)) == "csv" or suffix_of(path) in (".vec", ".emb")


@contextmanager
def opened(path: Path, mode: str = "rb", **how: Any) -> Iterator[Any]:
    try:
        with (gzip.open if is_gzipped(path) else open)(path, mode, **how) as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise OSError(f"{path} is truncated or damaged: {error}") from None


def lines_of(path: Path, request: Request) -> Iterator[str]:
    """With their ends, and without those that are to be skipped."""
    name = codecs.lookup(request.encoding).name
    text = partial(opened, path, "rt", encoding="utf-8-sig" if name == "utf-8" else name, newline="")
    try:
        with text() as file:
            first = file.readline().removeprefix("\ufeff")
            if "\0" in first[:2]:  # UTF-16 with no byte-order mark passes for UTF-8
                raise UnicodeError
            yield from islice(chain([first], file), request.skip, None)
    except UnicodeError:
        line = 1
        with suppress(UnicodeError), text(errors="replace") as file:
            line = next((n for n, found in enumerate(file, 1) if re.search("[\0\ufffd]", found)), 1)
        raise ValueError(
            f"{path}, line {line}: the text is not {name.upper()}. Name its encoding, such as cp1252 or "
            "utf-16, with --encoding (in Python, encoding=)"
        ) from None


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Wraps another library's parser, which may raise anything at a damaged file."""
    try:
        yield
    except MemoryError as error:  # a damaged length looks the same
        raise MemoryError(f"{path} does not fit in memory, or is damaged: {error}") from error
    except Exception as error:
        cause = error.__cause__ or error
        raise OSError(f"{path} is truncated or damaged, or is not {kind}: {cause!s:.300}") from cause


def unpacked(path: Path) -> Iterator[bytes]:
    with opened(path) as file:
        yield from iter(partial(file.read, BLOCK_BYTES), b"")


def contents_of(path: Path, maps: bool = True) -> np.ndarray:
    if is_gzipped(path):
        contents = spilled(unpacked(path))
    elif maps and path.stat().st_size:
        contents = np.memmap(path, np.uint8, "r")
    else:
        contents = np.fromfile(path, np.uint8)
    if not len(contents):
        raise OSError(f"{path} is empty")
    return contents


@contextmanager
def temporary(blocks: Iterable[Any]) -> Iterator[IO[bytes]]:
    """A file of the blocks' bytes. It has no name, so it goes however the process ends."""
    # /tmp is often held in memory. /var/tmp outlives a reboot, so it is on a disk.
    folder = os.environ.get("TMPDIR") or "/var/tmp"
    if not os.access(folder, os.W_OK):
        folder = tempfile.gettempdir()

    def write(block: Any) -> None:
        rest = memoryview(block)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            advice = f"{error.strerror} for a temporary copy of the input: set TMPDIR to another folder"
            raise OSError(error.errno, advice, folder) from None

    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        with ThreadPoolExecutor(1) as writer:  # writing a block takes as long as decoding the next
            writing = writer.submit(write, b"")
            for block in blocks:
                writing.result()
                writing = writer.submit(write, block)
            writing.result()
        yield file


def spilled(blocks: Iterable[Any]) -> np.ndarray:
    """The blocks' bytes, mapped from a temporary file."""
    with temporary(blocks) as file:
        return np.memmap(file, np.uint8, "r") if file.tell() else np.empty(0, np.uint8)
