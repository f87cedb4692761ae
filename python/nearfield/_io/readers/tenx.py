"""Finds and reads the three files of 10x Genomics: a matrix of genes x cells, its barcodes and its features.

Cell Ranger 2 calls the features genes.tsv, and later versions gzip all three. GEO puts a sample's name before
each, as in GSM1_matrix.mtx.gz.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nearfield._io.readers.files import Request, lines_of
from nearfield._io.readers.names import listed
from nearfield._io.readers.parsed_file import ParsedFile
from nearfield._io.readers.sparse import read_sparse_rows

_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?", re.IGNORECASE)


def sample_of(matrix: Path) -> str | None:
    """What comes before the three names, or None if this is no matrix of 10x's."""
    found = _MATRIX.fullmatch(matrix.name)
    return found[1] if found and _beside(matrix, found[1], "barcodes|features|genes") else None


def _beside(matrix: Path, sample: str, names: str) -> Path | None:
    pattern = re.compile(rf"{re.escape(sample)}({names})\.tsv(\.gz)?", re.IGNORECASE)
    return min((path for path in matrix.parent.iterdir() if pattern.fullmatch(path.name)), default=None)


def matrices_among(paths: Iterable[Path]) -> list[Path]:
    """One for each sample, although it may be there both packed and unpacked."""
    found = {(path.parent, sample): path for path in paths if (sample := sample_of(path)) is not None}
    return list(found.values())


def _rows_of(path: Path, request: Request) -> list[list[str]]:
    lines = lines_of(path, Request(encoding=request.encoding))
    return [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]


def read_tenx(path: Path, sample: str, request: Request) -> ParsedFile:
    lists = {names: _beside(path, sample, names) for names in ("barcodes", "features|genes")}
    if lacking := [names for names, found in lists.items() if not found]:
        raise FileNotFoundError(
            f"{path} is from 10x, but has no {sample}{lacking[0].split('|')[0]}.tsv beside it"
        )
    cells, genes = (_rows_of(found, request) for found in lists.values() if found)
    matrix = read_sparse_rows(path, request)
    if matrix.shape == (len(genes), len(cells)):
        matrix = matrix.T.tocsr()
    elif matrix.shape != (len(cells), len(genes)):
        raise ValueError(
            f"{path} has shape {matrix.shape}, but the files beside it list {len(genes):,} features and "
            f"{len(cells):,} barcodes"
        )
    notes = ["the rows are the cells"]
    if len(kinds := list(dict.fromkeys(gene[2] for gene in genes if len(gene) > 2))) > 1:
        notes.append(f"the columns are features of all its kinds: {listed(kinds)}")
    columns = {"barcode": np.array([cell[0] for cell in cells], object)}
    symbols = tuple(gene[:2][-1] for gene in genes)
    return ParsedFile(path, matrix, (), list(columns), columns.copy, notes, symbols)
