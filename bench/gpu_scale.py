"""Graphs and maps against memory: cells and overlap, growth with the rows, and input beyond the limit."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import nearfield as nf
import numpy as np
import torch
from nearfield._binding.internal import peak_bytes
from nearfield._binding.progress import Reporter

from bench import inputs, judges, quality
from bench.harness import (
    OURS,
    Figures,
    Line,
    Row,
    Table,
    Timing,
    clock,
    number,
    race,
    settings,
    timed,
    verdict,
    yes_or_no,
)
from bench.judges import K

MEGABYTE = 1e6
PEAK = "Peak is the most working memory that the library held on the GPU, by its own count."


def _timed_with_peak(call: Callable[[], Any]) -> tuple[Timing, int]:
    with peak_bytes() as peak:
        return timed(call, was_warm=lambda: True), peak.value


def _graph(x: Any, **options: Any) -> nf.NeighborGraph:
    return nf.knn_graph(x, K, device=settings.device, **options)


def _map(x: Any, **options: Any) -> Any:
    return nf.UMAP(device=settings.device, **options).fit(x)


# ---- Cells and overlap ----

SWEPT = {
    "default": ("Our default", {}),
    "paper": ("24 cells, overlap 2, NN-descent", {"n_cells": 24, "overlap": 2, "local": "nn_descent"}),
    "24x2": ("24 cells, overlap 2, exact", {"n_cells": 24, "overlap": 2, "local": "exact"}),
    "24x1": ("24 cells, overlap 1, exact", {"n_cells": 24, "overlap": 1, "local": "exact"}),
    "512x2": ("512 cells, overlap 2, exact", {"n_cells": 512, "overlap": 2, "local": "exact"}),
    "512x4": ("512 cells, overlap 4, exact", {"n_cells": 512, "overlap": 4, "local": "exact"}),
}


def _judge_setting(x: torch.Tensor, graph: nf.NeighborGraph) -> Figures:
    rows = inputs.on_host(x)
    layout = _map(x, precomputed_knn=graph).embedding_
    figures = judges.graph(rows, graph.indices[: judges.QUERIES].cpu().numpy(), settings.device)
    return figures | {"reported": graph.recall, "trust": quality.trust(rows, layout.cpu().numpy())}


def _sweep(row: Row) -> Line:
    timing, peak = _timed_with_peak(partial(row.ours, row.data()))
    cells, record = race(row, 1e-3, timing)
    cells["Cells × overlap"] = f"{timing.last.n_cells:,} × {timing.last.overlap}"
    cells["Peak MB"] = number(peak / MEGABYTE)
    return cells, record | {"peak_bytes": peak}


def _sweep_table(title: str, data: Callable[[], Any]) -> Table:
    return Table(
        f"Cells and overlap on {title}, k = {K}: ms for the graph",
        f"Recall is against float64, on {judges.QUERIES:,} rows; trust is that of the graph's map. {PEAK}",
        [OURS, "Cells × overlap", "Peak MB"],
        [
            Row(name, text, data, partial(_graph, **how), _judge_setting)
            for name, (text, how) in SWEPT.items()
        ],
        _sweep,
    )


SWEEP = _sweep_table("`sift`", inputs.sift)
SWEEP_WIDE = _sweep_table("`manifold` 1M × 768", inputs.embeddings)


# ---- Growth with the rows ----

SIZES = {"100k": 100_000, "1m": 1_000_000, "10m": 10_000_000}
LIMITED = "1m"  # this size runs again under a tenth of its peak


def _bits(result: Any) -> list[bytes]:
    is_graph = isinstance(result, nf.NeighborGraph)
    return [a.tobytes() for a in ((result.indices, result.distances) if is_graph else (result.embedding_,))]


def _judge_reported(x: np.ndarray, result: Any) -> Figures:
    if isinstance(result, nf.NeighborGraph):
        return {"recall": result.recall}
    return {"recall": result.recall_, "trust": quality.trust(x, result.embedding_)}


def _growth(row: Row) -> Line:
    x = row.data()
    timing, peak = _timed_with_peak(partial(row.ours, x))
    cells, record = race(row, 1, timing)
    cells["µs a row"] = number(timing.seconds / len(x) * 1e6)
    cells["Peak MB"] = number(peak / MEGABYTE)
    cells["Bytes a row"] = number(peak / len(x))
    return cells, record | {"peak_bytes": peak}


def _under_a_tenth(row: Row) -> Line:
    x = row.data()
    with peak_bytes() as peak:
        unlimited = row.ours(x)
        limit = peak.value // 10
        seconds, limited = clock(partial(row.ours, x, memory_limit=limit))
    same = _bits(limited) == _bits(unlimited)
    cells = {
        "Seconds": number(seconds),
        "Limit MB": number(limit / MEGABYTE),
        "Peak MB": number(peak.value / MEGABYTE),
        "Within the limit": yes_or_no(peak.value <= limit),
        "Same bits": yes_or_no(same),
    }
    return cells, {"seconds": seconds, "limit": limit, "peak_bytes": peak.value, "same_bits": same}


def _sized(*sizes: str) -> list[Row]:
    return [
        Row(
            f"{job}-{size}",
            f"{title}, {size.upper()} rows",
            partial(inputs.pageable_manifold, SIZES[size], 128, "float32"),
            call,
            _judge_reported,
        )
        for job, title, call in (("graph", "Graph", _graph), ("map", "Whole map", _map))
        for size in sizes
    ]


SCALING = Table(
    "Growth with the rows of `manifold` × 128, float32, from pageable host memory: seconds",
    f"Settings are the defaults, and recall is as reported. {PEAK}",
    [OURS, "µs a row", "Peak MB", "Bytes a row"],
    _sized(*SIZES),
    _growth,
)

TENTH = Table(
    "`manifold` × 128 from pageable host memory, under a tenth of its unlimited peak",
    f"Timed once, after the unlimited call whose bits it must repeat. {PEAK}",
    ["Seconds", "Limit MB", "Peak MB", "Within the limit", "Same bits"],
    _sized(LIMITED),
    _under_a_tenth,
)


# ---- Out of core ----

HUGE_LIMIT = 8_000_000_000
HUGE_QUERIES = 500
POLL_SECONDS = 0.02


@cache
def _huge() -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the true neighbours of the first few, found while each block is still on the GPU."""
    queries: list[torch.Tensor] = []
    scores, ids = [], []

    def search(block: torch.Tensor, first: int) -> None:
        block = block.double()
        if not queries:
            queries.append(block[:HUGE_QUERIES].clone())
        shifted = block.square().sum(1) / 2 - queries[0] @ block.T
        if first == 0:
            shifted.diagonal().fill_(torch.inf)  # the row itself
        best = shifted.topk(min(K, len(block)), largest=False)
        scores.append(best.values)
        ids.append(best.indices + first)

    x = inputs.pageable_manifold(20_000_000, 1024, "float16", search)
    best = torch.hstack(scores).topk(K, largest=False).indices
    return x, torch.hstack(ids).gather(1, best).cpu().numpy()


@contextmanager
def card_memory() -> Iterator[list[int]]:
    """Samples of how far the card's used memory has risen, from NVML."""
    rises, done = [0], threading.Event()
    if settings.device == "cpu":
        yield rises
        return
    torch.cuda.empty_cache()
    before = torch.cuda.device_memory_used(settings.device)

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            rises.append(torch.cuda.device_memory_used(settings.device) - before)

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield rises
        finally:
            done.set()
    polling.result()


def _graph_then_map(x: np.ndarray, stages: Reporter | bool = False) -> tuple[Any, np.ndarray, int]:
    """Two calls, as in `nearfield map`, so that the graph can be checked. Also gives the higher peak."""
    with peak_bytes() as peak:
        graph = _graph(x, recall=0.95, memory_limit=HUGE_LIMIT, verbose=stages)
        graph_peak = peak.value
        layout = _map(x, precomputed_knn=graph, memory_limit=HUGE_LIMIT, verbose=stages).embedding_
    return graph, layout, max(graph_peak, peak.value)


def _judge_huge(x: np.ndarray, result: tuple[Any, np.ndarray, int]) -> Figures:
    graph, layout, _ = result
    found = _huge()[1][:, :, None] == graph.indices[:HUGE_QUERIES, None, :]
    return {"recall": float(found.any(2).mean()), "reported": graph.recall, "trust": quality.trust(x, layout)}


def _out_of_core(row: Row) -> Line:
    stages = Reporter()  # also writes to standard error, so that a run cut short leaves its stages
    making, x = clock(row.data)
    stages.write(f"making the input: {making:.1f} s")
    with card_memory() as rises:
        seconds, result = clock(partial(row.ours, x, stages))
    peak = result[2]
    cells, record = race(row, 1, Timing(seconds, 1, result, result))
    spent = stages.seconds | {"outside any stage": seconds - sum(stages.seconds.values())}
    cells["Stages"] = ", ".join(f"{name} {number(value)}" for name, value in spent.items())
    cells["Peak MB"] = f"{number(peak / MEGABYTE)}; {verdict('limit', peak <= HUGE_LIMIT)}"
    cells["NVML MB"] = number(max(rises) / MEGABYTE)
    return cells, record | {
        "stages": spent,
        "notes": stages.notes,
        "peak_bytes": peak,
        "nvml_bytes": max(rises),
    }


HUGE = Table(
    "Out of core, from a host array to a finished map, run once: seconds",
    f"`knn_graph` at recall 0.95, then `UMAP` on that graph. Recall is against float64, on {HUGE_QUERIES} "
    f"rows. {PEAK} NVML's is the rise in the card's used memory, which includes our kernels' code.",
    [OURS, "Stages", "Peak MB", "NVML MB", "Quality", "Mark", "Goal"],
    [
        Row(
            "manifold",
            "`manifold` 20M × 1,024, fp16, pageable, limit 8 GB",
            lambda: _huge()[0],
            _graph_then_map,
            _judge_huge,
            mark=90,
            goal=25,
            at_least={"recall": 0.95, "trust": 0.80},
        )
    ],
    _out_of_core,
)
