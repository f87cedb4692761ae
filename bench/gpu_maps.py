"""Neighbour graphs and UMAP on the GPU, and the first call of a fresh process."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import nearfield as nf
import torch

from bench import fresh, gpu_kmeans, inputs, judges
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.judges import K
from bench.peers import TRITON_ONLY, Peer

INPUTS = {
    "fashion": ("`fashion`", inputs.fashion),
    "sift": ("`sift`", inputs.sift),
    "wide": ("`manifold` 1M × 768", inputs.embeddings),
}
TARGETS = ("Speed-up", "Quality", "Mark", "Goal")
race_in_ms = partial(race, unit=1e-3)


# ---- Graphs ----


def _graph(x: torch.Tensor, recall: float) -> Any:
    return nf.knn_graph(x, K, recall=recall, device=settings.device).indices


def _flashlib_graph(flashlib: Any, x: torch.Tensor, dtype: torch.dtype) -> Any:
    x = x.to(dtype)
    return flashlib.flash_knn(x, x, K + 1)[1]


def _judge_graph(x: torch.Tensor, indices: torch.Tensor) -> Figures:
    return judges.graph(inputs.on_host(x), indices[: judges.QUERIES].cpu().numpy(), settings.device)


def _exact(name: str, fp32: float | None, fp16: float, mark: float, goal: float) -> Row:
    peers = [
        Peer(f"flashlib {label}", "flashlib", partial(_flashlib_graph, dtype=dtype), recorded)
        for label, dtype, recorded in (("fp32", torch.float32, fp32), ("fp16", torch.float16, fp16))
        if recorded
    ]
    return Row(name, *INPUTS[name], partial(_graph, recall=1), _judge_graph, peers, mark, goal, {"recall": 1})


def _approximate(name: str, mark: float | None = None, goal: float | None = None) -> Row:
    return Row(
        name, *INPUTS[name], partial(_graph, recall=0.98), _judge_graph, (), mark, goal, {"recall": 0.98}
    )


EXACT = Table(
    f"Exact neighbour graph, k = {K}, float32 input: ms",
    f"Recall is against float64, on {judges.QUERIES:,} rows. {TRITON_ONLY}",
    [OURS, "flashlib fp32", "flashlib fp16", *TARGETS],
    [
        _exact("fashion", 0.162, 0.058, 2, 5),
        _exact("sift", 2.244, 1.455, 1.5, 3),
        _exact("wide", None, 11.761, 2.5, 5),
    ],
    race_in_ms,
    precompile=True,
)

GRAPH = Table(
    f"Neighbour graph at recall 0.98, k = {K}, float32 input: ms",
    f"Recall is against float64, on {judges.QUERIES:,} rows.",
    [OURS, "Quality", "Mark", "Goal"],
    [_approximate("fashion"), _approximate("sift", 0.3, 0.1), _approximate("wide", 0.124, 0.07)],
    race_in_ms,
)


# ---- UMAP ----


def _umap(name: str, recorded: float, floors: tuple[float, float, float], mark: float, goal: float) -> Row:
    return Row(
        name,
        *INPUTS[name],
        lambda x: nf.UMAP(device=settings.device).fit_transform(x),
        lambda x, layout: judges.layout(inputs.on_host(x), layout.cpu().numpy(), settings.device),
        [Peer("flashlib bf16", "flashlib", lambda flashlib, x: flashlib.flash_umap(x.bfloat16()), recorded)],
        mark,
        goal,
        at_least=dict(zip(("trust", "kept", "spearman"), floors, strict=True)),
        at_most={"stray": 4},
    )


UMAP = Table(
    "Whole UMAP fit, defaults, float32 input: ms",
    f"{TRITON_ONLY} Its bisection is changed from `tl.static_range`, which compiles for minutes, to `range`.",
    [OURS, "flashlib bf16", *TARGETS],
    [
        _umap("fashion", 0.082, (0.972, 0.140, 0.58), 1.2, 3),
        _umap("sift", 1.84, (0.850, 0.016, 0.58), 3, 7),
        _umap("wide", 12.15, (0.840, 0.025, 0.15), 12, 35),
    ],
    race_in_ms,
    precompile=True,
)

FIRST = Table(
    "First call of a fresh process: seconds",
    "The library is imported and the data are on the GPU; Triton's cache is empty. "
    "flashlib is changed as in the UMAP table, which spares it minutes.",
    [OURS, "Peers"],
    [
        replace(row, name=name, title=f"{job}, {row.title}", peers=row.peers[-1:])
        for name, job, row in (
            ("kmeans", "k-means", gpu_kmeans.ROWS[0]),
            ("exact", "Exact graph", EXACT.rows[0]),
            ("umap", "UMAP", UMAP.rows[0]),
        )
    ],
    partial(fresh.first_calls, "first"),
)
