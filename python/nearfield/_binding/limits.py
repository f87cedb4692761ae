"""The library's limits on sizes, which tests/binding/test_abi.py compares with these.

The library checks them too, but only once arrays have been converted for it and results allocated. So an
array is checked as it is viewed, and a call converts its counts before it views its arrays.
"""

from math import inf, prod
from numbers import Integral
from typing import Any, NamedTuple

ROWS = 2**31 - 1
COLUMNS = 2**20
K = 2**24
NODES = 2**30 - 1  # of a graph that Leiden divides
OVERLAP = 2**16
EPOCHS = 10**9
NEGATIVE_SAMPLES = 10**6
DEGREE = 128
SHARDS = 64
SEARCH_K = 1024
EFFORT = 4096


class Size(NamedTuple):
    rows: float
    columns: float


MATRIX = Size(ROWS, COLUMNS)
INDEXED = Size(ROWS, 2**15)
SPARSE = Size(ROWS, ROWS)
DIVIDED = Size(NODES, ROWS)
ENTRIES = Size(2**32 - 2, 1)
ANY = Size(inf, inf)


def shape_of(array: Any) -> tuple[int, ...]:
    """As far as it can be told without reading the values."""
    if isinstance(array, (list, tuple, range)):
        return (len(array), *shape_of(array[0])) if array else (0,)
    return tuple(getattr(array, "shape", ()))


def check_size(name: str, array: Any, most: Size = MATRIX, one_column: bool = False) -> None:
    """The last of several axes is the columns, unless `one_column`, and the others are the rows."""
    shape = shape_of(array)
    whole = (*shape, 1) if one_column or len(shape) < 2 else shape
    if prod(whole[:-1]) > most.rows:
        raise ValueError(f"{name} has shape {shape}, but the limit is {most.rows} rows")
    if whole[-1] > most.columns:
        raise ValueError(f"{name} has shape {shape}, but the limit is {most.columns} columns")


def rows_of(array: Any) -> float:
    """Of each problem of a batch. A shape that is unknown, or that a view would refuse, bounds nothing."""
    shape = shape_of(array)
    return shape[-2] if len(shape) > 1 and all(shape) else inf


def check_at_most_rows(name: str, count: Any, array_name: str, array: Any) -> None:
    """There cannot be more clusters, cells or neighbours than rows."""
    if isinstance(count, Integral) and int(count) > rows_of(array):
        raise ValueError(
            f"{name} is {count}, but must be at most the number of rows "
            f"({array_name} has shape {shape_of(array)})"
        )
