"""What a reader returns for one file, and the checks that all readers make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nearfield._io.readers.files import BLOCK_BYTES

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class NoRowsError(ValueError):
    """A sound file with nothing in it, which a set of files can do without."""


@dataclass
class ParsedFile:
    """One file of a set."""

    path: Path
    rows: "np.ndarray | Iterator[np.ndarray] | csr_matrix"  # mapped, blocks yet to be read, or sparse
    chosen: Sequence[str] = ()  # the columns, or the array, that the rows come from
    others: Sequence[str] = ()
    load_others: Callable[[], dict[str, Any]] = dict  # NumPy or Arrow arrays, or `Cells`
    notes: list[str] = field(default_factory=list)
    features: tuple[str, ...] | None = None  # the file's names for the vectors' values
    candidates: Sequence[str] = ()  # other columns that could be, or be among, the vectors


class Cells(NamedTuple):
    """A column of a format that has no types. It gets one once the files of a set are joined."""

    text: Any  # Arrow's strings
    has_decimal_commas: bool = False


def refuse_empty(path: Path) -> NoReturn:
    """Spark leaves an empty file for a partition with no rows, and marks the job as finished."""
    raise (NoRowsError if (path.parent / "_SUCCESS").exists() else OSError)(f"{path} is empty")


def blocks_of(array: Any) -> Iterator[np.ndarray]:
    step = max(1, BLOCK_BYTES // (array.shape[1] * array.dtype.itemsize))
    return (array[start : start + step] for start in range(0, len(array), step))


def check_vectors(what: Path | str, array: Any) -> None:
    if len(array.shape) != 2 or 0 in array.shape:
        error = NoRowsError if len(array.shape) == 2 and array.shape[0] == 0 else ValueError
        raise error(f"{what} holds an array of shape {array.shape}, but vectors must be (rows, columns)")
    if not is_real(array.dtype):
        raise ValueError(f"{what} holds values of type {array.dtype}, but vectors must be real numbers")


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"
