"""Leiden and topics, beside igraph and EVoC on the CPU, and cuML's UMAP and HDBSCAN on the GPU."""

from __future__ import annotations

import random
from functools import cache, partial
from typing import Any

import nearfield as nf
import numpy as np

from bench import inputs, judges, search, texts, workloads
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.peers import Peer

COLUMNS = [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"]
IGRAPHS_SEEDS, SHORTFALL = range(3), 0.002

# The rows of `wordnet` and `text` have unit length, so the Euclidean metric ranks them as cosine does.
INPUTS = {
    "fashion": (inputs.fashion_on_host, lambda: workloads.fashion()[1]),
    "wordnet": (lambda: inputs.wordnet_on_host()[0], lambda: np.asarray(texts.wordnet()[1])),
    "text": (lambda: inputs.text()[0], None),
}


def _rows(name: str) -> Any:
    return INPUTS[name][0]()


def _device(name: str) -> str:
    return settings.device if name == "text" else "cpu"


@cache
def _graph(name: str) -> nf.NeighborGraph:
    return nf.knn_graph(_rows(name), judges.K, device=_device(name))


# ---- Leiden ----


@cache
def _weights(graph: nf.NeighborGraph) -> Any:
    return graph.to_scipy("fuzzy").astype(np.float64).tocoo()


def _modularity(graph: nf.NeighborGraph, labels: Any) -> float:
    weights, labels = _weights(graph), search.on_host(labels)
    shares = weights.data / weights.data.sum()
    expected = np.square(np.bincount(labels[weights.row], shares)).sum()
    return float(shares[labels[weights.row] == labels[weights.col]].sum() - expected)


@cache
def _as_igraph(igraph: Any, graph: nf.NeighborGraph) -> Any:
    weights = _weights(graph)
    upper = weights.row < weights.col
    edges = np.column_stack([weights.row[upper], weights.col[upper]])
    return igraph.Graph(weights.shape[0], edges, edge_attrs={"weight": weights.data[upper].tolist()})


def _igraphs_leiden(igraph: Any, graph: nf.NeighborGraph, seed: int = 0) -> np.ndarray:
    igraph.set_random_number_generator(random.Random(seed))
    return np.array(_as_igraph(igraph, graph).community_leiden("modularity", "weight").membership)


@cache
def _igraphs_modularity(graph: nf.NeighborGraph) -> float:
    import igraph

    return float(np.mean([_modularity(graph, _igraphs_leiden(igraph, graph, s)) for s in IGRAPHS_SEEDS]))


def _judge_communities(graph: nf.NeighborGraph, labels: Any) -> Figures:
    return {"modularity": _modularity(graph, labels)}


def _judge_beside_igraph(graph: nf.NeighborGraph, labels: Any) -> Figures:
    modularity = _modularity(graph, labels)
    return {"modularity": modularity, "shortfall": _igraphs_modularity(graph) - modularity}


def _leiden(name: str, graph: nf.NeighborGraph) -> Any:
    return nf.leiden(graph, device=_device(name)).labels


# ---- Topics. A result is the layers, with -1 for noise, and the default's index. ----


def _topics(name: str, x: Any) -> tuple[Any, int]:
    found = nf.topics(x, device=_device(name))
    return found.labels, found.layer


def _evoc(evoc: Any, x: np.ndarray) -> tuple[Any, int]:
    model = evoc.EVoC().fit(x)
    return [model.labels_, *model.cluster_layers_], 0


def _cuml(cuml: Any, x: Any) -> tuple[Any, int]:
    import cupy

    reduced = cuml.UMAP(n_components=5, min_dist=0).fit_transform(cupy.asarray(x))
    return [cuml.HDBSCAN(min_cluster_size=50, min_samples=10).fit_predict(reduced).get()], 0


@cache
def _nearest_in_map(name: str) -> np.ndarray:
    layout = nf.UMAP(precomputed_knn=_graph(name), device=_device(name)).fit_transform(_rows(name))
    return search.on_host(nf.knn_graph(layout, judges.K, device=_device(name)).indices)


def _judge_topics(name: str, _: Any, result: tuple[Any, int]) -> Figures:
    from sklearn.metrics import adjusted_mutual_info_score

    layers = [search.on_host(layer) for layer in result[0]]
    default = layers[result[1]]
    agree = (default[_nearest_in_map(name)] == default[:, None]) & (default[:, None] >= 0)
    figures = {"topics": int(default.max()) + 1, "noise": (default < 0).mean(), "in map": agree.mean()}
    if classes := INPUTS[name][1]:
        truth = classes()[: len(default)]
        figures["AMI"] = max(adjusted_mutual_info_score(truth, layer) for layer in layers)
    return {key: float(value) for key, value in figures.items()}


def _cpu_rows(name: str, igraphs_seconds: float, evocs_seconds: float, ami: float) -> list[Row]:
    return [
        Row(
            f"{name}-leiden",
            f"`{name}`: `leiden`",
            partial(_graph, name),
            partial(_leiden, name),
            _judge_beside_igraph,
            [Peer("igraph", "igraph", _igraphs_leiden, igraphs_seconds)],
            5,
            20,
            at_most={"shortfall": SHORTFALL},
        ),
        Row(
            f"{name}-topics",
            f"`{name}`: `topics`, from vectors",
            partial(_rows, name),
            partial(_topics, name),
            partial(_judge_topics, name),
            [Peer("EVoC", "evoc", _evoc, evocs_seconds)],
            3,
            6,
            {"AMI": ami, "in map": 0.75},
        ),
    ]


NOTE = f'"In map" is the share of a row\'s {judges.K} nearest in our map that have its default topic.'

CPU_TOPICS = Table(
    "CPU, communities and topics of `fashion` and `wordnet`: seconds",
    f"Our `leiden` also makes the weights, which igraph is given. The shortfall is from igraph's "
    f"mean modularity over {len(IGRAPHS_SEEDS)} seeds. AMI is the best layer's, noise included. {NOTE}",
    COLUMNS,
    [*_cpu_rows("fashion", 1.0, 7.7, 0.64), *_cpu_rows("wordnet", 2.4, 13.4, 0.28)],
    partial(race, unit=1),
)

TOPICS = Table(
    "Communities and topics of `text`: ms",
    f"cuML runs UMAP to 5 components, and then HDBSCAN(50, 10). {NOTE}",
    COLUMNS,
    [
        Row(
            "leiden",
            "`leiden` on its graph",
            partial(_graph, "text"),
            partial(_leiden, "text"),
            _judge_communities,
            mark=0.1,
            goal=0.03,
        ),
        Row(
            "topics",
            "`topics`, from vectors, unnamed",
            partial(_rows, "text"),
            partial(_topics, "text"),
            partial(_judge_topics, "text"),
            [Peer("cuML", "cuml", _cuml, 10.2)],
            20,
            50,
            {"in map": 0.75},
        ),
    ],
    partial(race, unit=1e-3),
)
