"""Goes through many rows a block at a time, or samples them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

BLOCK_ROWS = 1 << 20


class Named(NamedTuple):
    """A column of text in which row i holds names[numbers[i]]."""

    numbers: np.ndarray
    names: Sequence[str]


def row_blocks(n_rows: int, length: int = BLOCK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length))


def sample(n_rows: int, most: int) -> np.ndarray:
    """Row numbers in order: all, or one from each of `most` equal ranges, the same every time."""
    if n_rows <= most:
        return np.arange(n_rows)
    edges = np.arange(most + 1) * n_rows // most
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
