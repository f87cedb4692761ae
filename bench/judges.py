"""Quality figures that the CPU's and the GPU's tables share. Arrays are NumPy's."""

from __future__ import annotations

import numpy as np

from bench.harness import Figures

K = 15
QUERIES = 2000


def graph(x: np.ndarray, indices: np.ndarray, device: str | None = None) -> Figures:
    """Recall on the first rows. Of a peer's K + 1 neighbours, the row itself goes, or else the last."""
    from bench import quality

    found = indices[:QUERIES].astype(np.int64)
    self_last = np.argsort(found == np.arange(len(found))[:, None], axis=1, kind="stable")
    others = np.take_along_axis(found, self_last, 1)[:, :K]
    return {"recall": quality.recall(x, x[:QUERIES], others, skip_self=True, device=device)}


def layout(x: np.ndarray, positions: np.ndarray, device: str | None = None) -> Figures:
    from bench import quality

    return quality.map_quality(x, positions, device)
