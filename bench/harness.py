"""Rows, tables and the clock: what every benchmark is made of."""

from __future__ import annotations

import importlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bench.peers import Peer

# Each table is the constant of its name, in capitals, in this module. Only the GPU's modules import torch.
GPU_TABLES = {
    "kmeans": "gpu_kmeans",
    "tiles": "gpu_kmeans",
    "pca": "gpu_pca",
    "exact": "gpu_maps",
    "graph": "gpu_maps",
    "umap": "gpu_maps",
    "first": "gpu_maps",
    "command": "command",
    "search": "gpu_search",
    "search-parts": "gpu_search_parts",
    "search-huge": "gpu_search_huge",
    "text": "gpu_text",
    "planner": "gpu_planner",
    "topics": "topics",
    "density": "density",
    "sparse": "gpu_sparse",
    "sparse-widths": "gpu_sparse",
    "sparse-parts": "gpu_sparse_parts",
    "sparse-files": "gpu_sparse",
    "gcn": "gpu_gcn",
    "sweep": "gpu_scale",
    "sweep-wide": "gpu_scale",
    "scaling": "gpu_scale",
    "tenth": "gpu_scale",
    "huge": "gpu_scale",
    "ablation": "gpu_ablation",  # last, as a profiler that has once run may slow later launches
}
CPU_TABLES = {
    "cpu": "cpu",
    "cpu-search": "cpu_search",
    "cpu-text": "cpu_text",
    "cpu-tfidf": "cpu_tfidf",
    "cpu-topics": "topics",
    "cpu-density": "density",
    "cpu-labels": "cpu_labels",
    "cpu-first": "cpu",
    "cpu-command": "command",
}
NAMED_TABLES = {"ranks": "ranks", "devices": "devices"}  # these want 8 cores, and run only when named
TABLES = GPU_TABLES | CPU_TABLES | NAMED_TABLES
# Their memory is watched from outside, where what earlier calls left cached would hide some.
ALONE = {"huge", "search-huge"}
WITH_SIFT = {"kmeans", "tiles", "exact", "graph", "umap", "search", "search-parts", "sweep", "ablation"}
WITH_GRAPHS = {"sparse", "sparse-widths", "sparse-parts", "gcn"}

OURS = "nearfield"
MAX_CALLS = 15
LONG_CALL = 3.0  # seconds; loading kernels and growing caches is about 1% of such a call

Figures = dict[str, float]
Cells = dict[str, str]
Line = tuple[Cells, dict[str, Any]]  # the text of each column, and the numbers behind it


@dataclass
class Settings:
    device: str = "cuda"
    scale: float = 1.0
    budget: float = 1.0
    peers: bool = True
    matrices: Sequence[str] = ()
    counts: Sequence[int] = ()


settings = Settings()


@dataclass(frozen=True)
class Row:
    """One job. `mark` and `goal` are ratios to the fastest peer or, for a row without peers, seconds."""

    name: str
    title: str
    data: Callable[[], Any]
    ours: Callable[[Any], Any]  # data -> result
    judge: Callable[[Any, Any], Figures]  # data, anyone's result -> its quality
    peers: Sequence[Peer] = ()
    mark: float | None = None
    goal: float | None = None
    at_least: Mapping[str, float] = field(default_factory=dict)  # the quality without which no speed counts
    at_most: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Row]
    measure: Callable[[Row], Line]
    precompile: bool = False  # its peers are Triton's, and are to be timed warm


def find_table(name: str) -> Table:
    table: Table = getattr(importlib.import_module(f"bench.{TABLES[name]}"), name.upper().replace("-", "_"))
    return table


# ---- The clock ----


class Timing(NamedTuple):
    seconds: float
    calls: int
    first: Any  # the results of the first call and of the last
    last: Any


def synchronize() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def clock(call: Callable[[], Any]) -> tuple[float, Any]:
    synchronize()
    start = time.perf_counter()
    result = call()
    synchronize()
    return time.perf_counter() - start, result


def timed(call: Callable[[], Any], was_warm: Callable[[], bool] = lambda: False) -> Timing:
    """The median of the calls that fit the budget, after a warm-up; or one long call that `was_warm`."""
    seconds, first = clock(call)
    if seconds > max(LONG_CALL, settings.budget) and was_warm():
        return Timing(seconds, 1, first, first)
    times: list[float] = []
    while not times or (len(times) < MAX_CALLS and sum(times) < settings.budget):
        seconds, last = clock(call)
        times.append(seconds)
    return Timing(statistics.median(times), len(times), first, last)


# ---- Text ----


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def one_line(error: Exception | str) -> str:
    text = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else error
    return "FAILED " + " ".join(text.replace("|", "/").split())[:240]


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "**no**"


def verdict(target: str, met: bool) -> str:
    """Targets are stated at full size only."""
    return f"{target} {'met' if met else '**missed**'}" if settings.scale == 1 else target


# ---- Ours against the peers ----


@dataclass
class Entry:
    """What one library did on one row."""

    seconds: float = math.inf
    calls: int = 0
    quality: Figures = field(default_factory=dict)
    recorded: bool = False  # `seconds` comes from an earlier run
    error: str = ""

    def text(self, unit: float) -> str:
        notes = [f"{name} {value:.4g}" for name, value in self.quality.items()]
        notes += ["recorded"] * self.recorded + [self.error] * bool(self.error)
        if math.isinf(self.seconds):
            return self.error or "not run"
        return number(self.seconds / unit) + (f" ({', '.join(notes)})" if notes else "")


def _judged(timing: Timing, judge: Callable[[Any], Figures]) -> Entry:
    entry = Entry(timing.seconds, timing.calls)
    try:
        entry.quality = judge(timing.last)
    except Exception as error:
        entry.error = one_line(error)
    return entry


def _run_peer(row: Row, peer: Peer) -> Entry:
    entry = Entry()
    if settings.peers:
        try:
            call, data = peer.load(), row.data()
            timing = timed(lambda: call(data), peer.watch_compiler())
            return _judged(timing, lambda result: row.judge(data, peer.finish(data, result)))
        except Exception as error:
            entry.error = one_line(error)
    if peer.recorded and settings.scale == 1:
        entry.seconds, entry.recorded = peer.recorded, True
    return entry


def race(row: Row, unit: float, timing: Timing | None = None, repeatable: bool = True) -> Line:
    """Times ours, unless `timing` has, and the peers."""
    data = row.data()
    ours = _judged(timing or timed(lambda: row.ours(data)), lambda result: row.judge(data, result))
    return compare(row, ours, {peer.name: _run_peer(row, peer) for peer in row.peers}, unit, repeatable)


def compare(row: Row, ours: Entry, peers: dict[str, Entry], unit: float, repeatable: bool = True) -> Line:
    """Cells are in multiples of `unit` seconds."""
    entries = {OURS: ours} | peers
    cells = {name: entry.text(unit) for name, entry in entries.items()}
    cells["Peers"] = "; ".join(f"{name} {cells[name]}" for name in peers)

    short = [
        f"{key} ≥ {low:g}" for key, low in row.at_least.items() if not ours.quality.get(key, math.nan) >= low
    ]
    short += [
        f"{key} ≤ {top:g}" for key, top in row.at_most.items() if not ours.quality.get(key, math.nan) <= top
    ]
    short += ["same bits"] * (not repeatable)
    cells["Quality"] = verdict(", ".join(short), False) if short else verdict("", True).strip()
    record: dict[str, Any] = {name: _plain(entry) for name, entry in entries.items()}
    record["quality_met"] = not short

    fastest = min(peers.values(), key=lambda entry: entry.seconds, default=Entry())
    ratio = fastest.seconds / ours.seconds
    if math.isfinite(ratio):
        cells["Speed-up"] = f"{number(ratio)}×" + " (recorded)" * fastest.recorded
        record["speed_up"] = ratio
    for column, target in (("Mark", row.mark), ("Goal", row.goal)):
        if target is None or (peers and math.isinf(ratio)):
            continue
        met = not short and (ratio >= target if peers else ours.seconds <= target)
        cells[column] = verdict(f"{target:g}×" if peers else f"{target / unit:g}", met)
        record[column.lower()] = {"target": target, "met": met if settings.scale == 1 else None}
    return cells, record


def _plain(entry: Entry) -> dict[str, Any]:
    """JSON has no infinity."""
    return vars(entry) | {"seconds": entry.seconds if math.isfinite(entry.seconds) else None}
