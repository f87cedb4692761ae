"""Real text embeddings on the GPU, beside cuVS and cuML."""

from __future__ import annotations

from functools import partial
from typing import Any

import nearfield as nf
import numpy as np
import torch

from bench import inputs, judges, search
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.peers import Peer

MS = 1e-3


def _rows() -> torch.Tensor:
    return inputs.text()[0]


def _graph(x: torch.Tensor, k: int = judges.K) -> torch.Tensor:
    return nf.knn_graph(x, k, metric="cosine", device=settings.device).indices


def _cuvs_graph(nn_descent: Any, x: torch.Tensor) -> np.ndarray:
    return nn_descent.build(nn_descent.IndexParams(graph_degree=32, intermediate_graph_degree=64), x).graph


def _judge_graph(x: torch.Tensor, indices: Any, k: int = judges.K) -> Figures:
    from bench import quality

    rows, found = inputs.on_host(x), search.on_host(indices[: judges.QUERIES])
    if k == judges.K:
        return judges.graph(rows, found[:, : k + 1], settings.device)
    return {"recall": quality.recall(rows, rows[: len(found)], found, skip_self=True, device=settings.device)}


def _judge_map(x: torch.Tensor, layout: Any) -> Figures:
    return judges.layout(inputs.on_host(x), torch.as_tensor(layout).cpu().numpy(), settings.device)


def _cuml_map(cuml: Any, x: torch.Tensor) -> Any:
    import cupy

    return cuml.UMAP().fit_transform(cupy.asarray(x))


TEXT = Table(
    "`text`, float32 input, cosine: ms",
    "The `search` table has the index on this input.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        Row(
            "graph",
            "Graph at recall 0.98, k = 15",
            _rows,
            _graph,
            _judge_graph,
            (),
            0.15,
            0.08,
            {"recall": 0.98},
        ),
        Row(
            "graph-cuvs",
            "The same, beside cuVS",
            _rows,
            _graph,
            _judge_graph,
            [Peer("cuVS NN-descent", "cuvs.neighbors.nn_descent", _cuvs_graph, 3.169)],
        ),
        Row(
            "long",
            "The same at k = 100",
            _rows,
            partial(_graph, k=100),
            partial(_judge_graph, k=100),
            (),
            0.33,
            0.2,
            {"recall": 0.98},
        ),
        Row(
            "umap",
            "UMAP",
            _rows,
            lambda x: nf.UMAP(metric="cosine", device=settings.device).fit_transform(x),
            _judge_map,
            [Peer("cuML", "cuml.manifold", _cuml_map, 5.048)],
            25,
            40,
            {"trust": 0.825, "kept": 0.12, "spearman": 0.22},
        ),
        Row(
            "kmeans",
            "Default k-means, K = 4,096",
            _rows,
            lambda x: nf.KMeans(4096, random_state=0, device=settings.device).fit(x).inertia_,
            lambda _, inertia: {"inertia": inertia},
            (),
            0.2,
            0.11,
        ),
    ],
    partial(race, unit=MS),
)
