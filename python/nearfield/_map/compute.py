"""From vectors to a map's results. One neighbour graph serves every step."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import FilePath, integer, real
from nearfield._binding.arrays import Operand
from nearfield._binding.call import Call
from nearfield._binding.cuda_driver import may_use_gpu
from nearfield._binding.frameworks import Array, framework_of, to_host
from nearfield._binding.progress import reporter
from nearfield._binding.sparse_rows import is_sparse
from nearfield._cluster.duplicates import graph_duplicates
from nearfield._cluster.layers import topics
from nearfield._cluster.names import name_topics
from nearfield._cluster.outliers import outliers
from nearfield._io.readers import listed
from nearfield._io.readers.frames import check_rows
from nearfield._kmeans.functional import kmeans
from nearfield._map.columns import RowColumns
from nearfield._map.reduction import reduce_rows
from nearfield._map.results import OUTLIER_THRESHOLD, Results
from nearfield._map.topic_files import topics_report
from nearfield._neighbors.graph import NeighborGraph, knn_graph, measured_on
from nearfield._report.outputs import import_writers
from nearfield._umap import functional

NEIGHBORS, MIN_DIST = 15, 0.1
_OF_SCORES = ("euclidean", "cosine", "manhattan", "correlation")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`Map` describes them."""

    metric: str
    n_neighbors: int
    min_dist: float
    n_clusters: int | None
    pca: int | None
    recall: float
    checkpoint: FilePath | None
    seed: int

    def __post_init__(self) -> None:
        """Refuses now what a step would, after the ones before it."""
        integer("n_neighbors", self.n_neighbors, 2, limits.K)
        if not 0 <= real("min_dist", self.min_dist) <= 1:
            raise ValueError(f"min_dist is {self.min_dist}, but must be from 0 to 1")
        functional.Settings(metric=self.metric, recall=self.recall)
        if self.pca is not None:
            integer("pca", self.pca, 1)
            if self.metric not in _OF_SCORES:
                raise ValueError(
                    f"metric is {self.metric!r}, but with pca must be one of {listed(_OF_SCORES)}"
                )
        if self.n_clusters is not None and self.metric not in abi.DISTANCES:
            raise ValueError(
                f"metric is {self.metric!r}, but with k-means clusters must be one of "
                f"{listed(tuple(abi.DISTANCES))}"
            )


def graph_report(graph: NeighborGraph, recall: float) -> dict[str, Any]:
    found = {"recall": graph.recall, "n_cells": graph.n_cells, "overlap": graph.overlap}
    return {"k": graph.indices.shape[1], "recall_asked": float(recall), **found}


def _where_rows_are(call: Call, rows: Operand) -> Call:
    """For light work on rows that may not fit a GPU."""
    return Call("cpu", None, call.threads or None, call.verbose) if rows.matrix.device == abi.HOST else call


def compute(
    call: Call, where: dict[str, Any], vectors: Array, columns: RowColumns, color: str, settings: Settings
) -> Results:
    """`where` holds the arguments that `call` was made from."""
    given = call.view_rows("data", vectors)
    n_rows, width = given.shape
    if n_rows == 1:
        raise ValueError("there is one row, but a map needs at least two")
    check_rows(columns.stored, n_rows)
    shared = {"metric": settings.metric, "random_state": settings.seed, **where}
    n_neighbors = int(min(settings.n_neighbors, n_rows))  # UMAP counts the row itself
    umap = functional.Settings(
        n_neighbors=n_neighbors, metric=settings.metric, min_dist=settings.min_dist, seed=settings.seed
    )

    # The library's calls leave Python free. One thread does its work, as two could deadlock in an import.
    with ThreadPoolExecutor(1) as background:
        writes = not call.ranks or call.ranks.rank == 0
        if writes and may_use_gpu(where["device"]):
            background.submit(import_writers)  # a failure here comes again, where a writer is used
        reduction = None if settings.pca is None else reduce_rows(call, vectors, given.shape, settings.pca)
        mapped, rows = (
            (reduction.scores, call.view("scores", reduction.scores)) if reduction else (vectors, given)
        )
        groups = None if settings.n_clusters is None else kmeans(mapped, settings.n_clusters, **shared)
        k = min(n_neighbors, n_rows - 1)
        graph = knn_graph(mapped, k, recall=settings.recall, checkpoint=settings.checkpoint, **shared)
        if writes:
            background.submit(import_writers)
        found = topics(mapped, graph=graph, **shared)
        finest = to_host(found.labels[-1])
        names = background.submit(name_topics, finest, found.parents, *columns.for_naming(color))
        # Rows that differ only along the components left out are no duplicates.
        unreduced = measured_on(_where_rows_are(call, given), vectors, graph) if reduction else graph
        first, distance = graph_duplicates(call, unreduced)
        scores = outliers(graph, **where)
        layout, fitted, model, _ = functional.fit(call, rows, umap, functional.GraphInputs(graph))
        with reporter(call.verbose).stage("naming"):
            found = replace(found, names=names.result())

    duplicate_of = np.where(to_host(first) == np.arange(n_rows), -1, to_host(first))
    report = {
        "input": {"path": None, "rows": n_rows, "columns": width, "type": given.type, "column": None},
        "settings": {"metric": settings.metric, "seed": settings.seed},
        "clusters": {
            "n_clusters": len(groups.centers if groups else found.sizes[found.layer]),
            "inertia": groups and groups.inertia,
            "n_iter": groups and groups.n_iter,
        },
        "neighbors": graph_report(graph, settings.recall),
        "map": {
            "n_neighbors": n_neighbors,
            "min_dist": float(settings.min_dist),
            "a": fitted.a,
            "b": fitted.b,
            "n_epochs": fitted.n_epochs,
            "init": abi.name_of(fitted.init, abi.UMAP_INITS),
            "fingerprint": model["fingerprint"].astype("<i8").tobytes().hex(),
        },
        "topics": topics_report(found),
        "duplicates": {"count": int((duplicate_of >= 0).sum()), "distance": distance},
        "outliers": {
            "count": int((to_host(scores) > OUTLIER_THRESHOLD).sum()),
            "threshold": OUTLIER_THRESHOLD,
        },
    }
    if reduction:
        report["pca"] = reduction.report()
    return Results(
        title="Map",
        layout=layout,
        graph=graph,
        clusters=groups.labels if groups else found.labels[found.layer],
        topics=found,
        duplicate_of=framework_of(rows.array).from_host(rows.array, duplicate_of),
        outliers=scores,
        columns=columns,
        color=color,
        report=report,
        vectors=vectors if is_sparse(vectors) else given.array,
        reduction=reduction,
    )


def transform(call: Call, results: Results, vectors: Array, queries: Array) -> Array:
    """The positions of new rows."""
    used = results.report["map"]
    settings = functional.Settings(
        metric=results.graph.metric,
        seed=results.report["settings"]["seed"],
        **{name: used[name] for name in ("n_neighbors", "min_dist", "a", "b", "n_epochs")},
    )
    model = {"fingerprint": np.frombuffer(bytes.fromhex(used["fingerprint"]), "<i8").reshape(1, 1)}
    return functional.transform(
        call, vectors, settings, results.layout, model, call.view_rows("rows", queries)
    )
