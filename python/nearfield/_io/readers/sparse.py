"""Reads files of sparse matrices and graphs."""

import codecs
import io
import itertools
import re
import warnings
import zipfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfield._binding import limits
from nearfield._binding.arguments import FilePath
from nearfield._io.readers.archives import npz_header
from nearfield._io.readers.files import Request, contents_of, parsing, suffix_of
from nearfield._io.readers.names import listed
from nearfield._io.readers.parsed_file import check_vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_MAX_ID = limits.ROWS - 1
_MANY_ROWS, _MAX_ROWS_PER_ENTRY = 10**8, 10**4  # even an empty row takes memory
_MAX_HEADINGS = 2  # a title, and the columns' names
# The names of columns that number, date or classify the edges
_NO_WEIGHT = re.compile(r"|edge|index|(edge[ _]?)?(type|label|relation)|ts|year|.*(time|timestamp|date)")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.eE+-]*")
_HAS_FIELDS = re.compile(r'[\s,;"]*[^\s,;"#%]')  # neither an empty row nor a comment
_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))
_MARKET_HEADER = re.compile(rb"(?:\s*+%.*)*+\s*+.+")  # the banner, comments and the sizes
_FORTRAN_EXPONENTS = bytes.maketrans(b"Dd", b"ee")
_NETWORKX_DATA = re.compile(rb"\{(?:'weight': ([^,}]+))?\}")


def read_sparse(path: FilePath) -> "csr_matrix":
    """Reads Matrix Market, scipy's .npz or an edge list such as SNAP's, or any of them gzipped as .gz.

    Each line of an edge list is a source, a target and perhaps a weight. Node i is row and column i, so an id
    that no edge names is an empty row. Repeated entries add up.

    Raises OSError for a file that is missing or damaged, and ValueError for one that holds no real matrix.
    """
    from scipy.sparse import csr_matrix

    path = Path(path)
    contents = contents_of(path, maps=False).tobytes().removeprefix(codecs.BOM_UTF8)
    if suffix_of(path) in (".tar", ".tgz", ".zip"):
        raise ValueError(f"{path} is an archive: unpack it, and give the file that holds the matrix")
    if suffix_of(path) == ".npz":
        matrix = _parse_npz(path, contents)
    elif suffix_of(path) == ".mtx" or re.match(rb"\s*%+MatrixMarket", contents, re.IGNORECASE):
        matrix = _parse_matrix_market(path, contents)
    else:
        matrix = _parse_edges(path, contents)
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds values of type {matrix.dtype}, but they must be real numbers")
    if matrix.ndim != 2:
        raise ValueError(f"{path} holds an array of shape {matrix.shape}, but a matrix must be 2-D")
    entries = matrix.data.size
    if matrix.shape[0] > max(_MANY_ROWS, _MAX_ROWS_PER_ENTRY * entries):
        raise ValueError(
            f"{path} has only {entries:,} entries in {matrix.shape[0]:,} rows: number the nodes from 0"
        )
    with parsing(path, "a sparse matrix"):
        matrix = csr_matrix(matrix)
    matrix.sum_duplicates()
    return matrix


def read_sparse_rows(path: Path, request: Request) -> "csr_matrix":
    """Matrix Market has no type of its own, so its values are float32 where that changes none."""
    if request.columns:
        raise ValueError(
            f"{path} holds one matrix of sparse rows, so {listed(request.columns)} cannot be chosen"
        )
    matrix = read_sparse(path)
    check_vectors(path, matrix)
    if suffix_of(path) == ".mtx":
        with np.errstate(over="ignore"):
            narrow = matrix.data.astype(np.float32)
        matrix.data = narrow if np.array_equal(narrow, matrix.data) else matrix.data
    return matrix


def _parse_npz(path: Path, contents: bytes) -> Any:
    from scipy.sparse import load_npz

    with parsing(path, "a .npz file"), zipfile.ZipFile(io.BytesIO(contents)) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if "format" in names:
            for entry in archive.infolist():
                npz_header(archive, entry)
            matrix = load_npz(io.BytesIO(contents))
            if hasattr(matrix, "check_format"):
                matrix.check_format()  # scipy would follow a bad id out of bounds
            return matrix
    raise ValueError(f"{path} holds the arrays {names}, but must be a matrix from scipy.sparse.save_npz")


def _parse_matrix_market(path: Path, contents: bytes) -> Any:
    """scipy reads only the header. In the entries it takes 1,5 for 1 and 1D3 for 1, and crashes at a null."""
    from scipy.io import mminfo
    from scipy.sparse import coo_matrix

    checked = partial(parsing, path, "a Matrix Market file")
    with checked():
        if not (header := _MARKET_HEADER.match(contents)):
            raise ValueError("it has no line of sizes")
        rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(header[0].strip() + b"\n"))
        if symmetry != "general" and rows != columns:
            raise ValueError(f"it is {symmetry}, but not square")
    if field == "complex":
        raise ValueError(f"{path} holds values of type complex, but they must be real numbers")
    is_skew = symmetry == "skew-symmetric"
    if layout == "array":  # by columns; of a symmetric one, the lower triangle
        entries = rows * columns if symmetry == "general" else rows * (rows + 1) // 2 - is_skew * rows
    fields = [("row", "i8"), ("column", "i8")] * (layout != "array")
    fields += [("value", "i8" if "integer" in field else "f8")] * (field != "pattern")
    with checked(), warnings.catch_warnings(action="ignore", category=UserWarning):  # of no entries
        body = io.BytesIO(contents[header.end() :].translate(_FORTRAN_EXPONENTS))
        table = np.loadtxt(body, fields, comments="%", ndmin=1, encoding="latin-1")
        if len(table) != entries:
            raise ValueError(f"its header promises {entries:,} entries, but {len(table):,} follow")
        values = np.ones(entries) if field == "pattern" else table["value"]
        if layout != "array":
            row, column = table["row"] - 1, table["column"] - 1
        elif symmetry == "general":
            column, row = np.divmod(np.arange(entries), rows)
        else:
            column, row = np.triu_indices(rows, is_skew)
        if symmetry != "general":
            off = row != column
            values = np.r_[values, -values[off] if is_skew else values[off]]
            row, column = np.r_[row, column[off]], np.r_[column, row[off]]
        matrix = coo_matrix((values, (row, column)), shape=(rows, columns))
    if layout == "array":
        matrix.eliminate_zeros()
    return matrix


def _fields(line: str) -> list[str]:
    """Spaces separate the fields only where nothing else does, so a column's name may have some."""
    line = line.partition("#")[0].strip(" ")
    fields = re.split("[,;\t]", line) if re.search("[,;\t]", line) else line.split()
    return [field.strip(' "').lower() for field in fields]


def _is_heading(line: str) -> bool:
    first, *others = [field.partition(" ")[0] for field in _fields(line)]
    if not first and others == [str(number) for number in range(len(others))] and "," in line:
        return True  # pandas numbers the columns that have no names
    return not any(map(_NUMBER.fullmatch, [first, *others[:1]]))


def _columns(heading: str, first: str) -> list[int] | None:
    """Where the source, the target and any weight are, if the line above the first edge says."""
    names, fields = _fields(heading.rstrip("\t ")), _fields(first.rstrip("\t "))
    if heading[:1] == first[:1] == '"' and first.count('"') == 2 and len(names) == len(fields) - 1:
        names.insert(0, "")  # R's write.table has no name at all above its row names
    if len(names) != len(fields):
        return None  # a title
    places = [place for place, name in enumerate(names) if name]  # pandas saves its index unnamed
    words = [re.sub(r"[ _]?(node|id)$", "", name) for name in names]
    ends = next(([words.index(end) for end in pair] for pair in _ENDS if set(pair) <= set(words)), [])
    weight = [names.index("weight")] if "weight" in names else []
    others = [place for place in places if place not in ends + weight]
    unnamed_ends = 0 if ends else 2
    others[unnamed_ends:] = [at for at in others[unnamed_ends:] if not _NO_WEIGHT.fullmatch(words[at])]
    if ends:
        places = ends + (weight or others)
    elif len(others) == 2:
        places = others + weight
    return None if places == list(range(len(names))) else places  # so that a longer line is refused


def _read_edge_table(path: Path, contents: bytes) -> np.ndarray:
    rule = 'each line must be a source, a target and perhaps a weight, all numbers, like "3 7 0.5"'
    text = io.TextIOWrapper(io.BytesIO(_NETWORKX_DATA.sub(rb"\1", contents)), "utf-8")
    try:
        lines, heading = filter(_HAS_FIELDS.match, text), ""
        for _ in range(_MAX_HEADINGS + 1):
            first = next(lines, "").rstrip("\n")
            if not first or not _is_heading(first):
                break
            heading = first
        if not first:
            raise ValueError("it has no line of numbers")
        return np.loadtxt(
            itertools.chain([first], lines),
            comments="#",
            delimiter=next((mark for mark in ";," if mark in first.partition("#")[0]), None),
            usecols=_columns(heading, first),
            quotechar='"',
            ndmin=2,
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not .npz, Matrix Market or an edge list in UTF-8: {error}") from None
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0].rstrip(".")
        raise ValueError(f"{path} is not an edge list ({cause}): {rule}") from None


def _parse_edges(path: Path, contents: bytes) -> Any:
    from scipy.sparse import coo_matrix

    table = _read_edge_table(path, contents)
    if table.shape[1] not in (2, 3):
        raise ValueError(
            f"{path} has {table.shape[1]} columns, but an edge list must have a source, a target and at most "
            'a weight, or a header that names "source", "target" and "weight"'
        )
    ids = table[:, :2]
    if len(bad := ids[(ids != np.floor(ids)) | (ids < 0) | (ids > _MAX_ID)]):
        raise ValueError(
            f"{path} names the node {bad[0]:.16g}, but ids must be whole numbers from 0 to {_MAX_ID:,}"
        )
    nodes = int(ids.max()) + 1
    weights = table[:, 2] if table.shape[1] == 3 else np.ones(len(table))
    return coo_matrix((weights, tuple(ids.T.astype(np.int32))), shape=(nodes, nodes))
