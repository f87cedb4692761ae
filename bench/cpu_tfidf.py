"""Sparse rows on the CPU: the tf-idf of WordNet's glosses."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import nearfield as nf
import numpy as np

from bench import texts
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.judges import K
from bench.peers import Peer

QUERIES = 1000


@cache
def glosses() -> Any:
    """117,659 unit rows of 55,366 columns, with 11 entries each."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    every = texts.wordnet()[0]
    return TfidfVectorizer(dtype=np.float32).fit_transform(every[: int(len(every) * settings.scale)])


def _recall(x: Any, indices: np.ndarray) -> Figures:
    """On the first rows. Of a peer's longer lists, the first K other rows count."""
    hits = 0
    for row, found in enumerate(indices[:QUERIES]):
        cosines = (x @ x[row].toarray().astype(np.float64).T).ravel()
        cosines[row] = -1
        others = found[(found != row) & (found >= 0)][:K]
        hits += int((cosines[others] >= np.partition(cosines, -K)[-K] - 1e-6).sum())
    return {"recall": hits / (K * len(indices[:QUERIES]))}


def _descent(pynndescent: Any, x: Any) -> np.ndarray:
    return pynndescent.NNDescent(x, metric="cosine", n_neighbors=2 * (K + 1), n_jobs=-1).neighbor_graph[0]


def _inertia(x: Any, model: Any) -> Figures:
    centres = model.cluster_centers_.astype(np.float64)
    scores = (centres**2).sum(1) - 2 * (x @ centres.T)
    return {
        "inertia": float(x.multiply(x).sum(dtype=np.float64) + scores.min(1).sum()),
        "iterations": model.n_iter_,
    }


def _variance(_: Any, scores: np.ndarray) -> Figures:
    return {"variance": float(scores.var(0, dtype=np.float64).sum())}


CPU_TFIDF = Table(
    "CPU, the tf-idf of WordNet's glosses: seconds",
    f"pynndescent keeps {2 * (K + 1)} neighbours a row. With {K + 1}, its recall is only 0.61.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        Row(
            "graph",
            "Cosine graph at recall 0.95",
            glosses,
            lambda x: nf.knn_graph(x, K, metric="cosine", recall=0.95, device="cpu").indices,
            _recall,
            [Peer("pynndescent", "pynndescent", _descent)],
            mark=3,
            goal=10,
            at_least={"recall": 0.95},
        ),
        Row(
            "kmeans",
            "Default k-means, K = 100",
            glosses,
            lambda x: nf.KMeans(100, device="cpu").fit(x),
            _inertia,
            [
                Peer(
                    "scikit-learn",
                    "sklearn.cluster",
                    lambda cluster, x: cluster.KMeans(100, random_state=0).fit(x),
                )
            ],
            mark=3,
            goal=10,
        ),
        Row(
            "pca",
            "PCA(50).fit_transform",
            glosses,
            lambda x: nf.PCA(50, device="cpu").fit_transform(x),
            _variance,
            [
                Peer(
                    "scikit-learn", "sklearn.decomposition", lambda module, x: module.PCA(50).fit_transform(x)
                )
            ],
        ),
    ],
    partial(race, unit=1),
)
