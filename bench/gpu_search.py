"""The search index on the GPU: its build, batches at a recall, and single queries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from typing import Any

import nearfield as nf
import torch

from bench import cagra, inputs, workloads
from bench.harness import (
    OURS,
    Entry,
    Line,
    Row,
    Table,
    compare,
    number,
    one_line,
    settings,
    synchronize,
    timed,
)
from bench.judges import QUERIES
from bench.peers import TRITON_ONLY
from bench.search import RECALLS, SHORTFALL, K, Problem, Rival, judge, point, race_at_recall

BATCH = 10_000
SINGLES = 200
EFFORTS = (10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024)
MS = 1e-3


@cache
def sift() -> Problem:
    return Problem(inputs.sift, inputs.sift_queries(), settings.device)


@cache
def wide() -> Problem:
    queries = workloads.manifold(inputs.scaled(BATCH), 768, seed=1, device=settings.device)
    return Problem(inputs.embeddings, queries, settings.device)


@cache
def fashion() -> Problem:
    queries = torch.from_numpy(inputs.fashion_test_on_host()).to(settings.device)
    return Problem(inputs.fashion, queries, settings.device)


INPUTS = {"sift": ("`sift`", sift), "wide": ("`manifold` 1M × 768", wide), "fashion": ("`fashion`", fashion)}


def _build(problem: Problem) -> nf.Index:
    return nf.Index(problem.x, degree=cagra.DEGREE, device=settings.device)


_index = cache(_build)


def _batch(problem: Problem, **how: Any) -> torch.Tensor:
    return _index(problem).search(problem.queries, K, **how).indices


@cache
def _singles(problem: Problem) -> Sequence[torch.Tensor]:
    return problem.queries[:SINGLES].split(1)


def _one_by_one(problem: Problem) -> list[torch.Tensor]:
    search = _index(problem).search
    return [search(query, K).indices for query in _singles(problem)]


def _latency(problem: Problem, call: Callable[[], list[torch.Tensor]]) -> Entry:
    timing = timed(call)
    return Entry(timing.seconds / SINGLES, timing.calls, judge(problem, torch.cat(timing.last)))


def _cagra_latency(problem: Problem) -> Entry:
    """At its least effort that reaches our default recall."""
    reached = [each.recall >= 0.95 for each in cagra.sweep(problem)]
    search = cagra.searcher(problem, cagra.EFFORTS[reached.index(True) if any(reached) else -1])

    def answered(query: torch.Tensor) -> torch.Tensor:
        found = search(query)
        synchronize()
        return found

    return _latency(problem, lambda: [answered(query) for query in _singles(problem)])


def _peer(measure: Callable[[], Entry], recorded: float) -> Entry:
    entry = Entry()
    if settings.peers:
        try:
            return measure()
        except Exception as error:
            entry.error = one_line(error)
    if settings.scale == 1:
        entry.seconds, entry.recorded = recorded, True
    return entry


def _race_build(row: Row, recorded: float | None) -> Line:
    problem = row.data()
    _index(problem)  # the warm-up, which the other rows search
    timing = timed(lambda: len(_build(problem)))
    peers = {cagra.NAME: _peer(lambda: cagra.build(problem)[1], recorded)} if recorded else {}
    return compare(row, Entry(timing.seconds, timing.calls), peers, MS)


def _race_singles(row: Row) -> Line:
    problem = row.data()
    ours = _latency(problem, partial(row.ours, problem))
    cells, record = compare(row, ours, {}, MS)  # its targets are times, not ratios
    theirs = _peer(partial(_cagra_latency, problem), 650e-6)
    shown, figures = compare(row, ours, {cagra.NAME: theirs}, MS)
    cells |= {column: shown.get(column, "") for column in (cagra.NAME, "Speed-up")}
    return cells, record | {cagra.NAME: figures[cagra.NAME]}


def _curve(row: Row) -> Line:
    problem, points = row.data(), []
    for effort in EFFORTS:
        points.append(point(problem, f"effort {effort}", partial(_batch, problem, effort=effort)))
        if points[-1].recall > 0.998:
            break
    text = "; ".join(f"{each.setting}: {each.recall:.4f}, {number(each.rate / 1e3)}" for each in points)
    return {OURS: f"recall, thousand/s at {text}"}, {"points": {OURS: [asdict(each) for each in points]}}


@dataclass(frozen=True)
class _Job(Row):
    measure: Callable[[Row], Line] = field(kw_only=True)


Target = tuple[float, float] | tuple[None, None]  # mark, goal
NO_TARGET = (None, None)


def _rows(
    name: str,
    recorded_build: float | None = None,
    recorded_rates: dict[float, float] | None = None,
    build: Target = NO_TARGET,
    searches: Sequence[Target] = (NO_TARGET,) * len(RECALLS),
) -> list[Row]:
    """An input without recorded figures is not raced."""
    title, data = INPUTS[name]
    rival = Rival(cagra.NAME, lambda: cagra.sweep(data()), recorded_rates) if recorded_rates else None

    def job(key: str, what: str, ours: Any, measure: Any, target: Target, recall: float = 0) -> Row:
        floor = {"recall": round(recall - SHORTFALL, 4)} if recall else {}
        peers = cagra.TO_COMPILE if rival else ()
        return _Job(
            f"{name}-{key}", f"{title}: {what}", data, ours, judge, peers, *target, floor, measure=measure
        )

    rows = [job("build", "build", _build, partial(_race_build, recorded=recorded_build), build)]
    race = partial(race_at_recall, rival=rival, unit=MS)
    for recall, target in zip(RECALLS, searches, strict=True):
        search = partial(_batch, recall=recall)
        rows.append(job(f"{recall * 100:.0f}", f"recall {recall}", search, race, target, recall))
    if rival:
        rows.append(job("one", "one query", _one_by_one, _race_singles, (200e-6, 60e-6), 0.95))
        rows.append(job("curve", "by effort", partial(_batch, effort=64), _curve, NO_TARGET))
    return rows


SEARCH = Table(
    f"Search, {BATCH:,} unseen queries, k = {K}, degree {cagra.DEGREE}, float32 input: ms",
    f"Recall counts distinct ids, against float64 on {QUERIES:,} queries. CAGRA is built once; its rate is "
    "interpolated at the recall that we reach, or is that of its nearest setting. One query's time is the "
    f"mean of {SINGLES}, through Python. {TRITON_ONLY}",
    [OURS, cagra.NAME, "Speed-up", "Quality", "Mark", "Goal"],
    [
        *_rows(
            "sift",
            4.3,
            {0.953: 4.75e6, 0.985: 2.84e6, 0.997: 0.88e6},
            (3, 10),
            [NO_TARGET, (1.5, 3), (1.3, 2.5)],
        ),
        *_rows(
            "wide", 20.2, {0.911: 2.18e6, 0.969: 1.47e6, 0.989: 0.81e6}, (8, 30), [NO_TARGET, (2, 5), (2, 5)]
        ),
        *_rows("fashion"),
    ],
    lambda row: row.measure(row),
    precompile=True,
)
