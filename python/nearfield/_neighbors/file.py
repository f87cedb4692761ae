"""neighbors.npz, which the neighbors and map commands write and propagate reads."""

from pathlib import Path

import numpy as np

from nearfield._binding.abi import NEIGHBOR_METRICS
from nearfield._io.output import save_npz
from nearfield._io.readers import open_npz, parsing
from nearfield._neighbors.graph import NeighborGraph

_FORMAT = 1


def holds_graph(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not path.is_file():
        return False
    with open_npz(path) as arrays:
        return {"indices", "distances", "recall", "format_version"} <= arrays.keys()


def load_graph(path: Path) -> NeighborGraph:
    path.stat()  # a missing file is not a damaged one
    with parsing(path, "a graph from the neighbors or map command"), open_npz(path) as arrays:
        if (version := int(arrays["format_version"].load())) <= _FORMAT:
            indices, distances = (np.array(arrays[name].load()) for name in ("indices", "distances"))
            metric, recall = str(arrays["metric"].load()), float(arrays["recall"].load())
            if indices.ndim != 2 or indices.shape != distances.shape or not indices.size:
                raise ValueError(f"indices has shape {indices.shape}, and distances {distances.shape}")
            if indices.dtype.kind not in "iu" or indices.min() < -1 or indices.max() >= len(indices):
                raise ValueError(f"indices must be whole numbers from -1 to {len(indices) - 1}")
            if metric not in NEIGHBOR_METRICS:
                raise ValueError(f"metric is {metric!r}")
            if distances.dtype.kind != "f" or not distances.min() >= (-np.inf if metric == "dot" else 0):
                raise ValueError("distances must be real numbers, and not negative or NaN")
            return NeighborGraph(indices, distances, metric, recall, n_cells=0, overlap=0)
    raise OSError(f"{path} has format version {version}, which needs a newer nearfield")


def save_graph(path: Path, graph: NeighborGraph) -> None:
    save_npz(
        path,
        _FORMAT,
        indices=graph.indices,
        distances=graph.distances,
        metric=graph.metric,
        recall=graph.recall,
    )
