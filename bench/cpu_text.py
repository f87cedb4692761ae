"""`fashion` and real text embeddings on the CPU, beside the strongest peers."""

from __future__ import annotations

from functools import partial
from typing import Any

import nearfield as nf
import numpy as np

from bench import cpu, inputs, judges
from bench.harness import OURS, Row, Table, race
from bench.peers import Peer

CLUSTERS, ITERATIONS = 1024, 20


def _lloyd(x: np.ndarray) -> np.ndarray:
    model = nf.KMeans(CLUSTERS, init="random", max_iter=ITERATIONS, tol=0, random_state=0, device="cpu")
    return model.fit(x).cluster_centers_


def _superkmeans(superkmeans: Any, x: np.ndarray) -> np.ndarray:
    how = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
    return superkmeans.SuperKMeans(CLUSTERS, x.shape[1], iters=ITERATIONS, **how).train(x)


def _rows(
    name: str, recorded: tuple[float, ...], targets: list[tuple[float, float]], floors: tuple[float, ...]
) -> list[Row]:
    """`recorded` and `targets` are for k-means, the graph and the map."""
    jobs: list[tuple[str, str, Any, Any, tuple[str, str, Any], dict[str, float]]] = [
        (
            "kmeans",
            f"k-means, K = {CLUSTERS:,}, {ITERATIONS} iterations",
            _lloyd,
            cpu.inertia,
            ("SuperKMeans", "superkmeans", _superkmeans),
            {},
        ),
        (
            "graph",
            "graph at recall 0.98",
            lambda x: nf.knn_graph(x, judges.K, device="cpu").indices,
            judges.graph,
            ("pynndescent", "pynndescent", cpu.descent),
            {"recall": 0.98},
        ),
        (
            "umap",
            "UMAP",
            lambda x: nf.UMAP(device="cpu").fit_transform(x),
            judges.layout,
            ("umap-learn", "umap", lambda umap, x: umap.UMAP(compatibility_layout=False).fit_transform(x)),
            dict(zip(("trust", "kept", "spearman"), floors, strict=True)),
        ),
    ]
    return [
        Row(
            f"{name}-{key}",
            f"`{name}`: {title}",
            lambda: inputs.ON_HOST[name]()[0],
            ours,
            judge,
            [Peer(*peer, seconds)],
            *target,
            floor,
        )
        for (key, title, ours, judge, peer, floor), seconds, target in zip(
            jobs, recorded, targets, strict=True
        )
    ]


CPU_TEXT = Table(
    "CPU, `fashion` and `wordnet` as float32: seconds",
    "SuperKMeans's labels are inexact. umap-learn has `compatibility_layout=False`.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        *_rows("fashion", (3.3, 4.7, 5.8), [(1.5, 3), (4.5, 8), (4, 8)], (0.976, 0.16, 0.64)),
        *_rows("wordnet", (6.4, 7, 8.7), [(1.5, 3), (3.5, 6), (3, 6)], (0.89, 0.17, 0.28)),
    ],
    partial(race, unit=1),
)
