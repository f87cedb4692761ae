"""The neighbour graph's planner against each of the methods that it chooses among."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import nearfield as nf
from nearfield._binding.internal import options

from bench import inputs
from bench.harness import Line, Row, Table, number, settings, timed

# Each one's recall, and the internal option `graph_rounds` that forces it.
METHODS = {"Planner": (0.98, 0), "Exact": (1, 0), "Cells": (0.98, -1), "Refined": (0.98, 1)}


def _graph(x: Any, k: int, recall: float = 0.98) -> Any:
    return nf.knn_graph(x, k, metric="cosine", recall=recall, device=settings.device)


def _measure(row: Row) -> Line:
    x, seconds = row.data(), {}
    for method, (recall, rounds) in METHODS.items():
        with options(graph_rounds=rounds):
            seconds[method] = timed(partial(row.ours, x, recall=recall)).seconds
    excess = seconds["Planner"] / min(seconds[method] for method in METHODS if method != "Planner") - 1
    cells = {method: number(1e3 * time) for method, time in seconds.items()}
    return cells | {"Planner over best": f"{excess:+.0%}"}, dict(seconds)


def _row(name: str, data: Callable[[], Any], rows: int, k: int = 15) -> Row:
    title = f"{rows:,} rows of `{name}`, k = {k}"
    return Row(f"{name}-{rows}-{k}", title, lambda: data()[:rows], partial(_graph, k=k), lambda *_: {})


def _text() -> Any:
    return inputs.text()[0]


PLANNER = Table(
    "The graph's planner against each method, cosine: ms",
    "`Cells` has a spill of at most 24, which does not reach the recall on the larger sets of `text`.",
    [*METHODS, "Planner over best"],
    [
        *(_row("text", _text, rows) for rows in (50_000, 100_000, 200_000, 300_000, 400_000, 600_000)),
        *(_row("text", _text, rows, 100) for rows in (150_000, 300_000)),
        *(_row("manifold", inputs.embeddings, rows) for rows in (50_000, 100_000, 400_000)),
    ],
    _measure,
)
