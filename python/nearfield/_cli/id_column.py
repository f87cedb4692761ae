"""A column of a file as the ids of an index."""

from typing import Any

import numpy as np

from nearfield._io.readers import as_numpy
from nearfield._report.text import as_text


def _are_whole(values: np.ndarray) -> bool:
    """Whole numbers that went through a data frame may have become floats."""
    if values.dtype.kind == "f":
        exact = 2 ** (np.finfo(values.dtype).nmant + 1)
        return bool(((values >= 0) & (values < exact) & (values == np.floor(values))).all())
    return values.dtype.kind in "iu" and bool(((values >= 0) & (values <= 2**63 - 1)).all())


def ids_in(name: str, column: Any, as_strings: bool = False) -> np.ndarray:
    """Integers if an index takes them all as such, and otherwise strings. Each row must have its own."""
    values = as_numpy(column)
    if not as_strings and not np.ma.is_masked(values) and _are_whole(values):
        ids = np.asarray(values, np.int64)
    else:
        cells = values.tolist()
        if any(
            isinstance(cell, list | dict) or (isinstance(cell, bytes) and not cell.isascii())
            for cell in cells
        ):
            raise ValueError(f"the column {name!r} must hold whole numbers or text, to serve as ids")
        ids = np.array(list(map(as_text, cells)), object)
        if (blank := ids == "").any():
            raise ValueError(
                f"the column {name!r} is empty in row {blank.argmax():,}, but every row needs an id"
            )
    first: dict[Any, int] = {}
    if ids.dtype == object or len(np.unique(ids)) < len(ids):
        for row, each in enumerate(ids.tolist()):
            if first.setdefault(each, row) != row:
                raise ValueError(
                    f"the column {name!r} has {each!r} in rows {first[each]:,} and {row:,}: ids must differ"
                )
    return ids
