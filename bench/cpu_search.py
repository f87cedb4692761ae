"""The search index on the CPU, beside SymphonyQG and, where that has no such call, FAISS's HNSW."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import nearfield as nf
import numpy as np

from bench import inputs, search
from bench.harness import OURS, Entry, Line, Row, Table, clock, compare, one_line, race, settings
from bench.peers import Peer
from bench.search import SINGLES, Job, K, Point, Problem, Rival, judge, point, race_at_recall

SYMPHONY, HNSW = "SymphonyQG", "FAISS HNSW"
LINKS = 16  # HNSW's M. Its lowest layer has 2 M edges a row, as we do
EFFORTS = (10, 16, 24, 32, 48, 64, 128, 256)
THREADS = len(os.sched_getaffinity(0))
MS = 1e-3


@cache
def _problem(name: str) -> Problem:
    rows, queries = inputs.ON_HOST[name]()
    return Problem(lambda: rows, queries)


@cache
def _half(name: str) -> Problem:
    """The even rows, which the filter allows."""
    return Problem(lambda: _problem(name).x[::2], _problem(name).few.queries)


def _among_even(found: list[np.ndarray]) -> np.ndarray:
    ids = np.vstack(found)
    return np.where(ids % 2, -1, ids // 2)


# ---- Ours ----


def _build(x: np.ndarray) -> nf.Index:
    return nf.Index(x, device="cpu")


@cache
def _index(problem: Problem) -> nf.Index:
    return _build(problem.x)


def _search(problem: Problem, recall: float) -> np.ndarray:
    return _index(problem).search(problem.queries, K, recall=recall).indices


@cache
def _filter(index: nf.Index) -> Any:
    return index.filter(np.arange(0, len(index), 2))


def _filtered(name: str, half: Problem) -> np.ndarray:
    index = _index(_problem(name))
    return _among_even([index.search(query, K, allow=_filter(index)).indices for query in half.queries])


# ---- The peers ----


def _build_symphony(rabitqlib: Any, problem: Problem) -> Any:
    index = rabitqlib.SymqgIndex(problem.x.shape[1], seed=0)
    index.add(problem.x, num_threads=THREADS)
    return index


@cache
def _symphony(problem: Problem) -> Any:
    return Peer(SYMPHONY, "rabitqlib", _build_symphony).load()(problem)


@cache
def _symphony_sweep(name: str) -> list[Point]:
    problem = _problem(name)

    def answer(index: Any, effort: int) -> np.ndarray:
        return index.search(problem.queries, K, effort, num_threads=THREADS)[0]

    return [point(problem, f"ef_search {ef}", partial(answer, _symphony(problem), ef)) for ef in EFFORTS]


@cache
def _hnsw(problem: Problem) -> tuple[Any, Entry]:
    """The index, whose last rows were added one at a time, and what each of those took."""
    import faiss

    first, later = search.split_for_adding(problem)
    index, rows = faiss.IndexHNSWFlat(first.shape[1], LINKS), list(later[:, None])
    index.add(first)
    seconds, _ = clock(lambda: [index.add(row) for row in rows])
    return index, Entry(seconds / len(rows), len(rows))


def _hnsw_sweep(name: str) -> list[Point]:
    import faiss

    index, half = _hnsw(_problem(name))[0], _half(name)
    bits = np.packbits(np.arange(index.ntotal) % 2 == 0, bitorder="little")
    allowed = faiss.IDSelectorBitmap(bits)

    def answer(effort: int) -> np.ndarray:
        how = faiss.SearchParametersHNSW(efSearch=effort, sel=allowed)
        return _among_even([index.search(query, K, params=how)[1] for query in half.queries[:, None]])

    return [point(half, f"efSearch {effort}", partial(answer, effort)) for effort in EFFORTS]


# ---- The table ----


def _race_adding(row: Row) -> Line:
    theirs = Entry()
    if settings.peers:
        try:
            theirs = _hnsw(row.data())[1]
        except Exception as error:
            theirs.error = one_line(error)
    if not theirs.calls and settings.scale == 1:
        theirs.seconds, theirs.recorded = 0.4e-3, True
    return compare(row, row.ours(row.data()), {HNSW: theirs}, MS)


def _bytes(row: Row) -> Line:
    problem, peers = row.data(), {}
    if settings.peers:
        import faiss

        peers[SYMPHONY] = search.saved_bytes(problem, _symphony(problem).save)
        peers[HNSW] = search.saved_bytes(problem, partial(faiss.write_index, _hnsw(problem)[0]))
    return search.compare_bytes(problem, _index(problem), peers)


def _rows(
    name: str, build: tuple[float, float], recorded_build: float, rates: dict[float, float]
) -> list[Row]:
    def job(key: str, what: str, ours: Any, measure: Callable[[Row], Line], **fields: Any) -> Row:
        usual = {"data": partial(_problem, name), "judge": judge}
        return Job(f"{name}-{key}", f"`{name}`: {what}", ours=ours, measure=measure, **usual | fields)

    def target(mark: float, goal: float, recall: float = 0.95) -> dict[str, Any]:
        return {"mark": mark, "goal": goal, "at_least": search.floor(recall)}

    symphony = Rival(SYMPHONY, partial(_symphony_sweep, name), rates)
    hnsw = Rival(HNSW, partial(_hnsw_sweep, name), {0.95: 1 / 0.3e-3})
    return [
        job(
            "build",
            "build",
            lambda problem: _build(problem.x),
            partial(race, unit=MS),
            judge=lambda *_: {},
            peers=[Peer(SYMPHONY, "rabitqlib", _build_symphony, recorded_build)],
            mark=build[0],
            goal=build[1],
        ),
        *(
            job(
                f"{recall * 100:.0f}",
                f"recall {recall}",
                partial(_search, recall=recall),
                partial(race_at_recall, rival=symphony, unit=MS),
                **target(1.2, 2, recall),
            )
            for recall in (0.95, 0.98, 0.99)
        ),
        job(
            "add", "add one row", partial(search.add_one_by_one, build=_build), _race_adding, **target(0.5, 2)
        ),
        job(
            "filter",
            "one query, with a prepared filter that allows half",
            partial(_filtered, name),
            partial(race_at_recall, rival=hnsw, unit=MS * SINGLES),
            data=partial(_half, name),
            **target(1, 2),
        ),
        job("bytes", "bytes a row", partial(_search, recall=0.95), _bytes),
    ]


CPU_SEARCH = Table(
    f"CPU search, `fashion` and `wordnet` as float32, all of their unseen queries, k = {K}: ms",
    "A peer's rate is interpolated at the recall that we reach, or is that of its nearest setting. HNSW has "
    f"M = {LINKS}, and otherwise its defaults. One query's time is the mean of {SINGLES}, and an "
    f"addition's of {search.ADDED:,}, through Python. Bytes are those of the saved files.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        *_rows("fashion", (5, 10), 17, {0.98: 72_000, 0.99: 62_000}),
        *_rows("wordnet", (3, 6), 23, {0.95: 79_000, 0.99: 33_000}),
    ],
    lambda row: row.measure(row),
)
