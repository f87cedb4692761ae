"""Nested layers of topics."""

from ctypes import pointer, sizeof
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, RandomState, metric_code, metric_name
from nearfield._binding.call import collective_call
from nearfield._binding.frameworks import Array
from nearfield._binding.owned import OwnedArrays
from nearfield._cluster import names
from nearfield._neighbors.graph import NeighborGraph, view_neighbors


@dataclass(frozen=True, eq=False)
class Topics:
    """Nested layers of topics, the coarsest first. A layer numbers its topics from 0 for the largest.

    `labels` is layers x rows, and `layer` is the one to show first. The rest have an item for each layer, in
    which each topic has its parent in the layer before (-1 in the first), its number of rows, its name, and
    five example rows, the most central first and padded with -1.
    """

    labels: Array = field(repr=False)
    layer: int
    parents: list[np.ndarray] = field(repr=False)
    sizes: list[np.ndarray] = field(repr=False)
    names: list[list[str]] = field(repr=False)
    examples: list[np.ndarray] = field(repr=False)

    def __repr__(self) -> str:
        return f"Topics(counts={[len(sizes) for sizes in self.sizes]}, layer={self.layer})"


def topics(
    data: Array,
    *,
    graph: Any = None,
    texts: Any = None,
    classes: Any = None,
    metric: str | None = None,
    random_state: RandomState = 0,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Topics:
    """Finds what the rows are about, in layers from about ten topics down to some tens of rows each.

    `graph` is from `knn_graph`, or the pair (indices, distances), and spares finding the neighbours again.
    `metric` is by default the graph's, or else "euclidean". Topics are named by the words of their `texts`,
    or by their `classes`, of which each has one for every row, or else by number.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        limits.check_size("data", data, limits.DIVIDED)
        rows = call.view_rows("data", data)
        options = abi.TopicsOptions(sizeof(abi.TopicsOptions), seed=call.seed(random_state))
        if graph is not None:
            indices, distances = view_neighbors(call, graph)
            options.knn_indices, options.knn_distances = pointer(indices.matrix), pointer(distances.matrix)
        options.metric = metric_code(_metric_of(graph, metric), abi.GRAPH_DISTANCES)
        texts = names.as_column("texts", texts, rows.shape[0])
        classes = names.as_column("classes", classes, rows.shape[0])
        made = OwnedArrays()
        call.run("nf_topics", rows.matrix, options, made.handle)
        found = made.arrays()
        labels, cuts = found["labels"], found["offsets"][1:-1, 0]
        parents, sizes = (np.split(found[name][:, 0].copy(), cuts) for name in ("parents", "sizes"))
        return Topics(
            labels=rows.framework.from_host(rows.array, labels),
            layer=found["layer"].item(),
            parents=parents,
            sizes=sizes,
            names=names.name_topics(labels[-1], parents, texts, classes),
            examples=np.split(found["examples"].copy(), cuts),
        )


def _metric_of(graph: Any, metric: str | None) -> str:
    if not isinstance(graph, NeighborGraph):
        return "euclidean" if metric is None else metric
    if metric_name(metric) not in (None, graph.metric):
        raise ValueError(f"metric is {metric!r}, but the graph was found by {graph.metric!r}")
    return graph.metric
