"""Turns files into vectors, labels and sparse matrices.

`vectors` joins what the readers of the formats return: `binary`, `archives`, `words` and `table`. A table is
opened by `source`, `csv` or `json`. `cells` tells what it holds, `choice` picks its vectors, and `columns`
keeps the rest. The modules that import PyArrow or h5py are imported only where they are used.
"""

from nearfield._io.readers.archives import open_npz
from nearfield._io.readers.changes import ChangeDetector
from nearfield._io.readers.choice import is_number
from nearfield._io.readers.files import Request, delimiter_named, is_text, parsing
from nearfield._io.readers.folders import files_of
from nearfield._io.readers.labels import read_labels, read_metadata
from nearfield._io.readers.lazy_columns import Columns, as_numpy
from nearfield._io.readers.names import abbreviated, listed
from nearfield._io.readers.sparse import read_sparse
from nearfield._io.readers.vectors import Dataset, fits_easily, has_columns, read, read_set

__all__ = [
    "ChangeDetector",
    "Columns",
    "Dataset",
    "Request",
    "abbreviated",
    "as_numpy",
    "delimiter_named",
    "files_of",
    "fits_easily",
    "has_columns",
    "is_number",
    "is_text",
    "listed",
    "open_npz",
    "parsing",
    "read",
    "read_labels",
    "read_metadata",
    "read_set",
    "read_sparse",
]
