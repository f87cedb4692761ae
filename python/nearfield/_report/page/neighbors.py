"""Packs the neighbours of the page's rows, for assets/neighbors.js."""

from typing import Any

import numpy as np

from nearfield._report.data import MapData
from nearfield._report.page.blocks import CHUNK_ROWS, Block, Blocks, numbers, zigzag
from nearfield._report.rows import row_blocks

_MOST_LISTED = 15  # for each of the most rows that a page may draw; a smaller page may list more
_MOST_OUTSIDE = 8  # of those, outside a sample: each costs three times as much
_GRID = 1 << 14  # steps across the map, to which their positions are rounded


def packed_neighbors(
    blocks: Blocks, data: MapData, rows: np.ndarray, places: np.ndarray, most_rows: int
) -> dict[str, Any]:
    """`rows` are the page's, and `places` gives each row's place among them, or -1."""
    k = min(data.graph.indices.shape[1], max(_MOST_LISTED, most_rows // len(rows)))
    if share_outside := 1 - len(rows) / len(places):
        k = min(k, int(_MOST_OUTSIDE / share_outside))
    n_units = 1000 if len(rows) <= 200_000 else 30
    step = float((data.viewport.high - data.viewport.low).max() / _GRID)

    def pack(chunk: slice) -> list[Block]:
        own = rows[chunk]
        others = data.graph.indices[own, :k]
        found = places[others]
        is_outside = (found < 0) | (others < 0)
        # Rows are in the order of their topics, so a neighbour is seldom far. 0 marks one from outside.
        offsets = found - np.arange(chunk.start, chunk.stop, dtype=np.int32)[:, None]
        offsets[is_outside] = 0
        outside = others[is_outside].astype(np.int64)
        moves = (data.layout[outside] - data.layout[own[np.nonzero(is_outside)[0]]]) / step
        moves = np.rint(moves.clip(-(1 << 30), 1 << 30)).astype(np.int64)
        distances = _rounded(data.graph.distances[own, :k], n_units)
        return list(map(numbers, (zigzag(offsets), *distances, outside + 1, zigzag(moves))))

    chunks = [blocks.add(pack, chunk) for chunk in row_blocks(len(rows), CHUNK_ROWS)]
    return {"k": k, "metric": data.graph.metric, "step": step, "chunks": chunks}


def _rounded(distances: np.ndarray, n_units: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit, as a power of ten, and its steps from one distance to the next in that unit.

    The largest distance comes to between `n_units` and ten times as many.
    """
    distances = np.where(np.isfinite(distances), distances, 0)
    largest = np.maximum(np.abs(distances[:, 0]), np.abs(distances[:, -1])).astype(np.float64)
    powers = np.floor(np.log10(np.where(largest, largest, 1) / n_units)).astype(np.int32)
    whole = np.rint(distances * 10.0 ** -powers[:, None]).astype(np.int32)
    return zigzag(powers), zigzag(np.diff(whole, axis=1, prepend=np.int32(0)))
