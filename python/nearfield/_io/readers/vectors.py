"""Reads one file of vectors, or several as one set."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from io import IOBase
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.arguments import FilePath
from nearfield._binding.call import describe_device
from nearfield._binding.sparse_rows import is_sparse
from nearfield._io.readers import archives, binary, tenx, words
from nearfield._io.readers.changes import ChangeDetector
from nearfield._io.readers.choice import OR_EMBED, stem_of
from nearfield._io.readers.files import (
    TABLE_FORMATS,
    Request,
    contents_of,
    delimiter_named,
    spilled,
    suffix_of,
)
from nearfield._io.readers.folders import files_in_order
from nearfield._io.readers.lazy_columns import Columns
from nearfield._io.readers.names import HOW, abbreviated, listed, refuse_column
from nearfield._io.readers.parsed_file import NoRowsError, ParsedFile, blocks_of, check_vectors
from nearfield._io.readers.sparse import read_sparse_rows


@dataclass(frozen=True, eq=False)
class Dataset:
    """The `vectors`, one a row, any other `columns` by name, and `notes` that say what was taken for what.

    `feature_names` are those of the columns that make up the vectors, where each value has a named column.
    """

    vectors: Any  # NumPy's array, or SciPy's csr_matrix
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    feature_names: tuple[str, ...] | None = None


def read(
    path: FilePath | Iterable[FilePath],
    column: str | Iterable[str] | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    encoding: str = "utf-8",
) -> Dataset:
    """Reads a file of vectors, or a folder or list of them as one set.

    The formats are .npy, .npz, safetensors, HDF5, .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, IDX,
    Parquet, Arrow, Feather, CSV, TSV, JSON, JSON Lines, word2vec's, GloVe's and AnnData's .h5ad. Matrix
    Market, SciPy's .npz and 10x folders give sparse rows. `column` names the array or the list column that
    holds the vectors, or several numeric columns: ["x", "y"], "x,y" or "first:last".
    For text, `delimiter` separates the cells, `header` says whether the first row names the columns, and
    `skip` is the number of lines above that row. None leaves each to the file.

    The vectors are in memory if they fit there easily, and are mapped otherwise. Raises OSError for a file
    that is missing or damaged, and ValueError for one whose vectors are absent, ambiguous or incomplete.
    """
    if isinstance(path, IOBase) or hasattr(path, "columns"):  # their lines or columns would pass for names
        raise ValueError(f"path is a {type(path).__name__}, but must be a file's name, or a list of them")
    if column is not None and not isinstance(column, Iterable):
        raise ValueError(f"column is {column!r}, but must be a name, or a list of them")
    sources = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(p) for p in path]
    wanted = [] if column is None else [column] if isinstance(column, str) else [str(c) for c in column]
    size = sum(file.stat().st_size for file in files_in_order(sources)[0])
    is_small = fits_easily(size)
    delimiter = delimiter and delimiter_named(delimiter)
    request = Request(wanted, delimiter, header, skip, encoding, maps=not is_small, loads_others=is_small)
    found = read_set(sources, request)
    if is_sparse(vectors := found.vectors):
        return found
    if (isinstance(vectors, np.memmap) or 2 * vectors.nbytes < size) and fits_easily(vectors.nbytes):
        return replace(found, vectors=np.array(vectors))
    return found


def fits_easily(n_bytes: int) -> bool:
    return bool(4 * n_bytes <= describe_device("cpu")["free_memory"])


def read_set(sources: list[Path], request: Request) -> Dataset:
    paths, notes = files_in_order(sources)
    with ChangeDetector(paths) as detector:
        remaining = _parse_files(paths, request, notes)
        first = next(remaining)
        if is_sparse(first.rows):
            vectors, files, counts = _stack_sparse_rows([first, *remaining])
        elif len(paths) == 1 and isinstance(first.rows, np.ndarray):
            vectors, files, counts = first.rows, [first], [len(first.rows)]
        else:
            vectors, files, counts = _concatenate_rows(chain([first], remaining))
        if not request.columns:
            _refuse_others_choice(files)
        columns = Columns.of_files(files, counts, sources, detector, request.ids)
        if request.loads_others:
            columns.load()
    notes += [f"{first.path}: {note}" for note in first.notes]
    notes += [
        f"{parsed.path}: {note}" for parsed in files[1:] for note in parsed.notes if note not in first.notes
    ]
    return Dataset(vectors, columns, tuple(notes), first.features)


def has_columns(path: Path) -> bool:
    return path.is_dir() or suffix_of(path) in (*TABLE_FORMATS, *archives.OPENERS, ".h5ad")


def _read_file(path: Path, request: Request) -> ParsedFile:
    if (sample := tenx.sample_of(path)) is not None:
        return tenx.read_tenx(path, sample, request)
    if suffix_of(path) == ".mtx" or archives.is_scipys(path):
        return ParsedFile(path, read_sparse_rows(path, request))
    if suffix_of(path) == ".h5ad":
        from nearfield._io.readers.h5ad import read_h5ad

        return read_h5ad(path, request)
    if suffix_of(path) in archives.OPENERS:
        return archives.read_archive(path, request)
    if words.is_spaced_table(path, request):
        request = replace(request, delimiter=" ", header=True)
    elif words.is_spaced(path, request):
        return words.read_words(path, request)
    is_binary = suffix_of(path) in binary.SUFFIXES
    if suffix_of(path) in TABLE_FORMATS or (request.delimiter and not is_binary):
        from nearfield._io.readers.csv import InconsistentError, is_prose
        from nearfield._io.readers.table import read_table

        try:
            return read_table(path, request)
        except InconsistentError as fault:
            if is_prose(path, request):
                raise ValueError(f"{fault}. It begins with text, not vectors{OR_EMBED}") from None
            raise
    contents = contents_of(path, request.maps)
    if not is_binary and (parsed := words.read_word2vec(path, contents, request)):
        return parsed
    vectors = binary.parse_array(path, contents)
    refuse_column(path, request.columns)
    if vectors.shape == (request.width,):
        vectors = vectors[None]
    check_vectors(path, vectors)
    return ParsedFile(path, vectors)


def _parse_files(paths: list[Path], request: Request, notes: list[str]) -> Iterator[ParsedFile]:
    """The files that have rows, of which there is at least one. The first one's choice holds for the rest."""
    empty: list[str] = []
    for place, path in enumerate(paths):
        try:
            parsed = _read_file(path, request)
        except NoRowsError:
            empty.append(path.name)
            if len(empty) == len(paths):
                raise
            continue
        if place == len(empty):
            request, first = replace(request, columns=parsed.chosen), replace(parsed, rows=iter(()))
            has_sparse_rows = is_sparse(parsed.rows)
        elif is_sparse(parsed.rows) != has_sparse_rows:
            raise ValueError(f"of {first.path} and {path}, only one has sparse rows: they cannot be one set")
        elif parsed.features != first.features and (has_sparse_rows or suffix_of(path) == ".h5ad"):
            raise ValueError(f"{path} has other features than {first.path}, or has them in another order")
        yield parsed
    if empty:
        notes.append(f"left out, as they have no rows: {abbreviated(empty)}")


def _refuse_others_choice(files: list[ParsedFile]) -> None:
    """The first file's choice must be one that the later files would have led to."""
    first = files[0]
    series = set(map(stem_of, first.chosen)) if len(first.chosen) > 1 else set()
    for parsed in files[1:]:
        if extra := [name for name in parsed.others if stem_of(name) in series and name not in first.others]:
            raise ValueError(f"{parsed.path} has longer rows than {first.path}, which lacks {listed(extra)}")
        if extra := [name for name in parsed.candidates if name not in first.candidates]:
            raise ValueError(
                f"{parsed.path} has longer rows than {first.path}, or other vectors: it also has numbers in "
                f"{listed(extra)}. Choose the vectors {HOW}"
            )


def _stack_sparse_rows(files: list[ParsedFile]) -> tuple[Any, list[ParsedFile], list[int]]:
    from scipy.sparse import vstack

    parts: list[Any] = [parsed.rows for parsed in files]
    for parsed, part in zip(files, parts, strict=True):
        if part.shape[1] != parts[0].shape[1]:
            raise ValueError(
                f"{parsed.path} has rows of {part.shape[1]:,} values, but {files[0].path} has rows of "
                f"{parts[0].shape[1]:,}"
            )
    rows = vstack(parts, "csr") if len(parts) > 1 else parts[0]
    return rows, [replace(parsed, rows=iter(())) for parsed in files], [part.shape[0] for part in parts]


def _concatenate_rows(files: Iterable[ParsedFile]) -> tuple[np.ndarray, list[ParsedFile], list[int]]:
    """Streams the files' rows into one mapped file, with one of them open at a time, and counts them."""
    done: list[ParsedFile] = []
    counts: list[int] = []
    layouts: list[tuple[int, np.dtype]] = []

    def blocks() -> Iterator[np.ndarray]:
        for parsed in files:
            done.append(replace(parsed, rows=iter(())))
            counts.append(0)
            for block in blocks_of(parsed.rows) if isinstance(parsed.rows, np.ndarray) else parsed.rows:
                layout = block.shape[1], block.dtype.newbyteorder("=")
                if not layouts:
                    layouts.append(layout)
                elif layout != layouts[0]:
                    raise ValueError(
                        f"{parsed.path} has rows of {layout[0]:,} {layout[1]} values, "
                        f"but {done[0].path} has rows of {layouts[0][0]:,} {layouts[0][1]} values"
                    )
                counts[-1] += len(block)
                yield np.ascontiguousarray(block, layout[1]).reshape(-1).view(np.uint8)

    contents = spilled(blocks())
    if not layouts:
        raise ValueError(f"{done[0].path} has no rows")
    width, dtype = layouts[0]
    return contents.view(dtype).reshape(-1, width), done, counts
