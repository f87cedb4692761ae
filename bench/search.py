"""What the CPU's and the GPU's search tables share: recall, comparison at equal recall, and some jobs."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bench import inputs
from bench.harness import OURS, Entry, Figures, Line, Row, clock, compare, one_line, settings, timed
from bench.judges import QUERIES

K = 10
RECALLS = (0.9, 0.95, 0.99)
SHORTFALL = 0.01  # how far under the recall asked a search may come
SINGLES = 200  # queries that are timed one at a time
ADDED = 20_000  # and rows


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


@dataclass(eq=False)
class Problem:
    make_rows: Callable[[], Any]
    queries: Any
    device: str | None = None  # where torch finds the true neighbours; None leaves that to NumPy
    metric: str = "euclidean"  # of our index; it must rank the rows as Euclidean distance does

    @cached_property
    def x(self) -> Any:
        return self.make_rows()

    @cached_property
    def few(self) -> Problem:
        return Problem(lambda: self.x, self.queries[:SINGLES], self.device, self.metric)

    @cached_property
    def _truth(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        from bench import quality

        x, sample = on_host(self.x), on_host(self.queries[:QUERIES])
        return x, sample, *quality.true_neighbors(x, sample, K, device=self.device)

    def recall(self, indices: Any) -> float:
        """Of the first queries: the share of ids that are distinct and, within 1e-6, as near as the K-th."""
        x, sample, distances, true = self._truth
        found = np.sort(on_host(indices[:QUERIES]))
        distinct = (found >= 0) & (np.diff(found, prepend=-1) > 0)
        listed = (found[:, :, None] == true[: len(found), None, :]).any(2)
        query, place = np.nonzero(distinct & ~listed)  # these may tie with the K-th
        apart = np.linalg.norm(x[found[query, place]].astype(np.float64) - sample[query], axis=1)
        return float(
            ((distinct & listed).sum() + (apart <= distances[query, -1] * (1 + 1e-6)).sum()) / found.size
        )


def judge(problem: Problem, indices: Any) -> Figures:
    return {"recall": problem.recall(indices)}


@dataclass(frozen=True)
class Point:
    """One way to search a batch."""

    setting: str
    recall: float
    rate: float  # queries a second


def point(problem: Problem, setting: str, search: Callable[[], Any]) -> Point:
    timing = timed(search)
    return Point(setting, problem.recall(timing.last), len(problem.queries) / timing.seconds)


def at_recall(recall: float, recalls: Sequence[float], values: Sequence[float]) -> float:
    """Log value is close to linear in the log of the share missed. Beyond the ends, it is the end's."""
    found = -np.log(1.0001 - np.array([recall, *recalls]))
    return math.exp(np.interp(found[0], found[1:], np.log(values)))


def frontier(points: Sequence[Point]) -> list[Point]:
    """By rising recall, those that no other beats on both counts."""
    best: list[Point] = []
    for each in sorted(points, key=lambda each: (-each.rate, -each.recall)):
        if not best or each.recall > best[-1].recall:
            best.append(each)
    return best


class Rival(NamedTuple):
    """A peer whose effort is swept."""

    name: str
    sweep: Callable[[], Sequence[Point]]
    recorded: dict[float, float]  # recall -> queries a second, on the machine that the targets were set on

    def entry(self, recall: float, count: int) -> tuple[Entry, Sequence[Point]]:
        """Its time for `count` queries at that recall, and the points measured."""
        entry, points = Entry(), ()
        if settings.peers:
            try:
                points = self.sweep()
            except Exception as error:
                entry.error = one_line(error)
        entry.recorded = not points and settings.scale == 1
        known = {each.recall: each.rate for each in frontier(points)} if points else self.recorded
        if points or entry.recorded:
            rate = at_recall(recall, list(known), list(known.values()))
            entry.seconds = count / rate
            entry.quality = {"recall": min(max(recall, min(known)), max(known)), "thousand/s": rate / 1e3}
        return entry, points


def race_at_recall(row: Row, rival: Rival | None, unit: float) -> Line:
    """Ours at the recall that it reaches, against the rival at that same recall."""
    problem = row.data()
    timing, count = timed(partial(row.ours, problem)), len(problem.queries)
    reached = problem.recall(timing.last)
    ours = Entry(
        timing.seconds, timing.calls, {"recall": reached, "thousand/s": count / timing.seconds / 1e3}
    )
    if not rival:
        return compare(row, ours, {}, unit)
    theirs, points = rival.entry(reached, count)
    cells, record = compare(row, ours, {rival.name: theirs}, unit)
    return cells, record | {"points": {rival.name: [asdict(each) for each in points]}}


# ---- The jobs that both tables have ----


@dataclass(frozen=True)
class Job(Row):
    measure: Callable[[Row], Line] = field(kw_only=True)


def floor(recall: float) -> dict[str, float]:
    return {"recall": round(recall - SHORTFALL, 4)}


def split_for_adding(problem: Problem) -> tuple[Any, Any]:
    """The rows that an index starts with, and those that it is then given one at a time."""
    first = len(problem.x) - min(inputs.scaled(ADDED), len(problem.x) // 3)
    return problem.x[:first], problem.x[first:]


def add_one_by_one(problem: Problem, build: Callable[[Any], Any]) -> Entry:
    """The mean time of an `add`, and the default search's recall after them all."""
    first, later = split_for_adding(problem)
    index, rows = build(first), list(later)
    seconds, _ = clock(lambda: [index.add(row) for row in rows])
    return Entry(seconds / len(rows), len(rows), judge(problem, index.search(problem.queries, K).indices))


def saved_bytes(problem: Problem, save: Callable[[str], object]) -> float:
    """For each row."""
    with tempfile.TemporaryDirectory() as folder:
        save(path := f"{folder}/index")
        return os.path.getsize(path) / len(problem.x)


def compare_bytes(problem: Problem, index: Any, peers: dict[str, float]) -> Line:
    ours, rows = saved_bytes(problem, index.save), problem.x.shape[1] * problem.x.itemsize
    cells = {
        OURS: f"{ours:,.0f} bytes, or {ours - rows:,.0f} without the rows; bits={index.bits}",
        "Peers": "; ".join(f"{name} {size:,.0f}" for name, size in peers.items()),
    }
    return cells, {"bytes": {OURS: ours, **peers}, "row_bytes": rows, "bits": index.bits}
