"""cuVS's CAGRA in fp16: built once for each input and degree, and searched at a range of efforts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from bench.harness import synchronize
from bench.peers import Peer
from bench.search import K, Point, Problem, point

NAME, LIBRARY = "cuVS CAGRA", "cuvs.neighbors.cagra"
DEGREES = (32, 64)
EFFORTS = (32, 64, 128, 256, 512)


def build(cagra: Any, problem: Problem, degree: int = DEGREES[0]) -> tuple[Any, torch.Tensor]:
    """The index only refers to its rows."""
    halves = problem.x.half()
    synchronize()  # cuVS works on a stream of its own
    shape = {"graph_degree": degree, "intermediate_graph_degree": 2 * degree}
    return cagra.build(cagra.IndexParams(build_algo="nn_descent", **shape), halves), halves


_built = cache(build)


def _sweep(cagra: Any, problem: Problem, part: Problem, batch: int) -> list[Point]:
    import cupy

    ids = torch.empty(len(part.queries), K, dtype=torch.int32, device=part.queries.device)
    batches = [
        (queries, cupy.asarray(found).view("uint32"))
        for queries, found in zip(part.queries.half().split(batch), ids.split(batch), strict=True)
    ]

    def answer(index: Any, how: Any) -> torch.Tensor:
        for queries, found in batches:
            cagra.search(how, index, queries, K, neighbors=found)
        return ids

    return [
        point(
            part,
            f"degree {degree}, itopk_size {effort}",
            partial(answer, _built(cagra, problem, degree)[0], cagra.SearchParams(itopk_size=effort)),
        )
        for degree in DEGREES
        for effort in EFFORTS
    ]


def _loaded(call: Callable[..., Any]) -> Callable[[Problem], Any]:
    return Peer(NAME, LIBRARY, call).load()


@cache
def sweep(problem: Problem) -> list[Point]:
    return _loaded(partial(_sweep, part=problem, batch=len(problem.queries)))(problem)


@cache
def sweep_one_by_one(problem: Problem) -> list[Point]:
    return _loaded(partial(_sweep, part=problem.few, batch=1))(problem)


def bytes_a_row(problem: Problem) -> dict[str, float]:
    """By arithmetic: its rows in fp16, and its edges."""
    return {f"{NAME} at degree {degree}": 2 * problem.x.shape[1] + 4 * degree for degree in DEGREES}
