"""Refuses a row of totals, as a spreadsheet has above or below its numbers."""

from collections.abc import Callable, Iterator

import numpy as np

_LAST_ROWS = 3  # an average or a count may follow the total
_LEAST_SUMMED = 3
_CHANCE = 1e-8  # about how often rows that are no total pass for one
_MOST_ROUNDING = 0.1


def without_totals(blocks: Iterator[np.ndarray], where: Callable[[int], str]) -> Iterator[np.ndarray]:
    """The same blocks, and an error at their end if there was a total. `where` names a row."""
    count, sums = 0, np.zeros(())
    first: list[np.ndarray] = []
    last: list[np.ndarray] = []
    for block in blocks:
        with np.errstate(all="ignore"):
            sums = sums + block.sum(axis=0, dtype=np.float64)
        count += len(block)
        first, last = first or [*block[:1].copy()], [*last, *block[-_LAST_ROWS:].copy()][-_LAST_ROWS:]
        yield block
    with np.errstate(all="ignore"):
        suspects = [(0, row, sums - row) for row in first if count > _LEAST_SUMMED]
        for place, row in zip(range(count - 1, _LEAST_SUMMED - 1, -1), reversed(last), strict=False):
            sums = sums - row
            suspects.append((place, row, sums))
        for place, row, summed in suspects:
            if _is_total(row, summed):
                raise ValueError(f"{where(place)}: this row is the total of the others: remove it")


def _is_total(row: np.ndarray, sums: np.ndarray) -> bool:
    """The saved cells may be rounded. The more columns there are, the less closely they need agree."""
    errors = np.abs(sums / row - 1)[(row != 0) | (sums != 0)]
    if len(errors) < 2:
        return False
    allowed = min(_CHANCE ** (1 / len(errors)), _MOST_ROUNDING)
    return bool(4 * np.count_nonzero(errors <= allowed) > 3 * len(errors))
