"""HDBSCAN on 5-D maps beside cuML and fast_hdbscan, and near-duplicates among real text embeddings."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import nearfield as nf
import numpy as np

from bench import inputs, search
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.peers import Peer

MIN_CLUSTER_SIZE, MIN_SAMPLES = 50, 10
DISTANCE, RECALL = 0.05, 0.99
COLUMNS = [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"]


def _device(gpu: bool) -> str:
    return settings.device if gpu else "cpu"


# ---- HDBSCAN ----


def _hdbscan(x: Any, gpu: bool) -> Any:
    return nf.HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES, device=_device(gpu)).fit_predict(x)


def _cuml(cluster: Any, x: Any) -> Any:
    import cupy

    model = cluster.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MIN_SAMPLES)
    return model.fit_predict(cupy.asarray(x))


def _fast_hdbscan(library: Any, x: np.ndarray) -> Any:
    return library.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MIN_SAMPLES).fit_predict(x)


def _judge_clusters(_: Any, labels: Any) -> Figures:
    found = labels.get() if hasattr(labels, "get") else search.on_host(labels)
    return {"clusters": float(found.max() + 1), "noise": float((found < 0).mean())}


def _clusters(name: str, rows: Callable[[], Any], recorded: float, gpu: bool) -> Row:
    @cache
    def layout() -> Any:
        return nf.UMAP(n_components=5, min_dist=0, device=_device(gpu)).fit_transform(rows())

    peer = ("cuML", "cuml.cluster", _cuml) if gpu else ("fast_hdbscan", "fast_hdbscan", _fast_hdbscan)
    return Row(
        f"hdbscan-{name}",
        f"`HDBSCAN({MIN_CLUSTER_SIZE}, {MIN_SAMPLES})` on the 5-D UMAP of `{name}`",
        layout,
        partial(_hdbscan, gpu=gpu),
        _judge_clusters,
        [Peer(*peer, recorded)],
        *((10, 50) if gpu else (2, 5)),
    )


# ---- Duplicates ----


def _duplicates(x: Any, gpu: bool) -> nf.Duplicates:
    return nf.duplicates(x, DISTANCE, metric="cosine", recall=RECALL, device=_device(gpu))


def _judge_duplicates(x: Any, found: nf.Duplicates, gpu: bool) -> Figures:
    """Against every row's exact nearest neighbour."""
    nearest = nf.knn_graph(x, 1, metric="cosine", recall=1, device=_device(gpu)).distances
    true, first = search.on_host(nearest)[:, 0] <= DISTANCE, search.on_host(found.first)
    marked = np.bincount(first)[first] > 1
    return {
        "recall": float(marked[true].mean()),
        "reported": found.recall,
        "wrong": float((marked & ~true).sum()),
    }


def _copies(name: str, rows: Callable[[], Any], gpu: bool) -> Row:
    return Row(
        f"duplicates-{name}",
        f"`duplicates` of `{name}` within cosine {DISTANCE}",
        rows,
        partial(_duplicates, gpu=gpu),
        partial(_judge_duplicates, gpu=gpu),
        mark=0.1 if gpu else None,
        goal=0.04 if gpu else None,
        at_least={"recall": RECALL},
        at_most={"wrong": 0},
    )


def _text() -> Any:
    return inputs.text()[0]


def _wordnet() -> np.ndarray:
    return inputs.wordnet_on_host()[0]


NOTE = "The peers' `min_samples` leaves out the row itself, so their clusters differ a little."

DENSITY = Table(
    "Duplicates and HDBSCAN: milliseconds",
    NOTE,
    COLUMNS,
    [
        _copies("text", _text, gpu=True),
        _clusters("text", _text, 5.3, gpu=True),
        _clusters("manifold", inputs.embeddings, 30, gpu=True),
    ],
    partial(race, unit=1e-3),
)

CPU_DENSITY = Table(
    "CPU, duplicates and HDBSCAN: seconds",
    NOTE,
    COLUMNS,
    [
        _copies("wordnet", _wordnet, gpu=False),
        _clusters("fashion", inputs.fashion_on_host, 1.6, gpu=False),
        _clusters("wordnet", _wordnet, 3.2, gpu=False),
    ],
    partial(race, unit=1),
)
