"""The search index on the CPU, on Fashion-MNIST as float32."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import nearfield as nf

from bench import inputs
from bench.harness import OURS, Line, Row, Table, race
from bench.peers import Peer
from bench.search import RECALLS, SHORTFALL, K, Point, Problem, Rival, judge, point, race_at_recall

LINKS, CANDIDATES = 16, 200  # HNSW's M and ef_construction; its lowest layer has 2 M edges a row, as we do
EFFORTS = (10, 12, 16, 24, 32, 48, 64, 128)


@cache
def _problem() -> Problem:
    return Problem(inputs.fashion_on_host, inputs.fashion_test_on_host())


def _build(problem: Problem) -> nf.Index:
    return nf.Index(problem.x, device="cpu")


_index = cache(_build)


def _search(problem: Problem, recall: float) -> Any:
    return _index(problem).search(problem.queries, K, recall=recall).indices


def _hnswlib_build(hnswlib: Any, problem: Problem) -> Any:
    index = hnswlib.Index("l2", problem.x.shape[1])
    index.init_index(len(problem.x), M=LINKS, ef_construction=CANDIDATES)
    index.add_items(problem.x)
    return index


@cache
def _faiss_sweep() -> list[Point]:
    import faiss

    problem = _problem()
    index = faiss.IndexHNSWFlat(problem.x.shape[1], LINKS)
    index.hnsw.efConstruction = CANDIDATES
    index.add(problem.x)

    def search(effort: int) -> Any:
        return index.search(problem.queries, K, params=faiss.SearchParametersHNSW(efSearch=effort))[1]

    return [point(problem, f"efSearch {effort}", partial(search, effort)) for effort in EFFORTS]


def _measure(row: Row) -> Line:
    if row.peers:
        return race(row, unit=1)
    return race_at_recall(row, Rival("FAISS HNSW", _faiss_sweep, {0.95: 19_600, 0.99: 9_400}), unit=1)


CPU_SEARCH = Table(
    f"CPU search, `fashion` as float32, its 10,000 test rows as queries, k = {K}: seconds",
    f"Both HNSWs have M = {LINKS} and {CANDIDATES} candidates. FAISS's rate is interpolated at the "
    "recall that we reach, or is that of its nearest setting.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        Row(
            "build",
            "Index build",
            _problem,
            _build,
            lambda *_: {},
            [Peer("hnswlib", "hnswlib", _hnswlib_build, 24)],
            3,
            8,
        ),
        *(
            Row(
                f"{recall * 100:.0f}",
                f"Search at recall {recall}",
                _problem,
                partial(_search, recall=recall),
                judge,
                (),
                *((1.5, 4) if recall >= 0.95 else ()),
                at_least={"recall": round(recall - SHORTFALL, 4)},
            )
            for recall in RECALLS
        ),
    ],
    _measure,
)
