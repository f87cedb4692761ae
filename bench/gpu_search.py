"""The search index on the GPU: its build, batches at a recall, single queries, adding, and its size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import nearfield as nf
import torch

from bench import cagra, inputs, search, workloads
from bench.harness import OURS, Entry, Line, Row, Table, compare, number, race, settings, timed
from bench.judges import QUERIES
from bench.peers import Peer
from bench.search import RECALLS, SINGLES, Job, K, Problem, Rival, judge, point, race_at_recall

BATCH = 10_000
EFFORTS = (10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024)
MS = 1e-3


@cache
def text() -> Problem:
    """The rows have unit length, so every metric ranks them alike."""
    return Problem(lambda: inputs.text()[0], inputs.text()[1], settings.device, "cosine")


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


@cache
def _means() -> Problem:
    queries = text().queries
    return Problem(
        lambda: text().x, torch.nn.functional.normalize(queries + queries.roll(1, 0)), text().device
    )


INPUTS = {
    "text": ("`text`", text),
    "wide": ("`manifold` 1M × 768", wide),
    "sift": ("`sift`", sift),
    "fashion": ("`fashion`", fashion),
}


def build(problem: Problem, x: torch.Tensor | None = None, **options: Any) -> nf.Index:
    return nf.Index(problem.x if x is None else x, metric=problem.metric, device=settings.device, **options)


_index = cache(build)


def _batch(problem: Problem, **how: Any) -> torch.Tensor:
    return _index(problem).search(problem.queries, K, **how).indices


@cache
def _singles(problem: Problem) -> Sequence[torch.Tensor]:
    return problem.few.queries.unbind()


def _one_by_one(problem: Problem) -> list[torch.Tensor]:
    answer = _index(problem).search
    return [answer(query, K).indices for query in _singles(problem)]


def _race_singles(row: Row) -> Line:
    problem = row.data()
    timing = timed(partial(row.ours, problem))
    ours = Entry(timing.seconds / SINGLES, timing.calls, judge(problem, torch.stack(timing.last)))
    rival = Rival(cagra.NAME, partial(cagra.sweep_one_by_one, problem), {0.95: 1 / 250e-6})
    shown, figures = compare(row, ours, {cagra.NAME: rival.entry(ours.quality["recall"], 1)[0]}, MS)
    cells, record = compare(row, ours, {}, MS)  # its targets are times, not ratios
    cells |= {column: shown.get(column, "") for column in ("Peers", "Speed-up")}
    return cells, record | {cagra.NAME: figures[cagra.NAME]}


def _add(problem: Problem) -> Entry:
    return search.add_one_by_one(problem, partial(build, problem))


def _time_adding(row: Row) -> Line:
    return compare(row, row.ours(row.data()), {}, MS)


def _bytes(row: Row) -> Line:
    return search.compare_bytes(row.data(), _index(row.data()), cagra.bytes_a_row(row.data()))


def _curve(row: Row) -> Line:
    problem, points = row.data(), []
    for effort in EFFORTS:
        points.append(point(problem, f"effort {effort}", partial(_batch, problem, effort=effort)))
        if points[-1].recall > 0.998:
            break
    shown = "; ".join(f"{each.setting}: {each.recall:.4f}, {number(each.rate / 1e3)}" for each in points)
    return {OURS: f"recall, thousand/s at {shown}"}, {"points": {OURS: [asdict(each) for each in points]}}


def _rows(
    name: str,
    targets: dict[str, tuple[float, float]],
    recorded_rates: dict[float, float] | None = None,
    recorded_build: float | None = None,
) -> list[Row]:
    """`targets` has a mark and a goal for some rows. An input without recorded rates is not raced."""
    title, data = INPUTS[name]

    def job(key: str, what: str, ours: Any, measure: Callable[[Row], Line], recall: float = 0) -> Row:
        is_build = key == "build"
        peers = [Peer(cagra.NAME, cagra.LIBRARY, cagra.build, recorded_build)] if is_build else []
        return Job(
            f"{name}-{key}",
            f"{title}: {what}",
            data,
            ours,
            (lambda *_: {}) if is_build else judge,
            peers if recorded_rates else (),
            *targets.get(key, ()),
            at_least=search.floor(recall) if recall else {},
            measure=measure,
        )

    rival = Rival(cagra.NAME, lambda: cagra.sweep(data()), recorded_rates) if recorded_rates else None
    race_batch = partial(race_at_recall, rival=rival, unit=MS)
    rows = [job("build", "build", lambda problem: len(build(problem)), partial(race, unit=MS))]
    rows += [
        job(f"{recall * 100:.0f}", f"recall {recall}", partial(_batch, recall=recall), race_batch, recall)
        for recall in RECALLS
    ]
    if rival:
        rows.append(job("one", "one query", _one_by_one, _race_singles, 0.95))
        rows.append(job("bytes", "bytes a row", _batch, _bytes))
        rows.append(job("curve", "by effort", partial(_batch, effort=64), _curve))
    if "add" in targets:
        rows.append(job("add", "add one row", _add, _time_adding, 0.95))
    return rows


_ONE = {"one": (80e-6, 40e-6)}

SEARCH = Table(
    f"Search, {BATCH:,} unseen queries, k = {K}, float32 input: ms",
    f"Recall counts distinct ids, against float64 on {QUERIES:,} queries. CAGRA has fp16 rows and degree 32 "
    "or 64, and builds at 32; its rate is interpolated at the recall that we reach, or is that of its "
    f"nearest setting. One query's time is the mean of {SINGLES}, and an addition's of {search.ADDED:,}, "
    "through Python. Our bytes are the saved file's.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        *_rows(
            "text",
            {"build": (10, 20), "95": (4, 7), "99": (3.5, 6), "add": (0.5e-3, 0.1e-3), **_ONE},
            {0.95: 2.0e6, 0.99: 0.75e6},
            3.274,
        ),
        Job(
            "text-means",
            "`text`: means of two rows, recall 0.95",
            _means,
            lambda problem: _index(text()).search(problem.queries, K).indices,
            judge,
            at_least=search.floor(0.95),
            measure=partial(race_at_recall, rival=None, unit=MS),
        ),
        *_rows("wide", {"95": (4.5, 8), "99": (4.5, 8), **_ONE}, {0.95: 1.7e6, 0.99: 0.78e6}),
        *_rows("sift", {"95": (2.5, 4), "99": (2.5, 4), **_ONE}, {0.95: 5.9e6, 0.99: 2.8e6}),
        *_rows("fashion", {}),
    ],
    lambda row: row.measure(row),
)
