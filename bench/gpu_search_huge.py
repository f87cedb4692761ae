"""An index whose rows do not fit on the card."""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

import nearfield as nf
import torch
from nearfield._binding.internal import peak_bytes
from nearfield._binding.progress import Reporter

from bench import inputs, search, workloads
from bench.gpu_scale import MEGABYTE, card_memory
from bench.gpu_search import BATCH, MS
from bench.harness import OURS, Figures, Line, Row, Table, clock, number, settings, verdict
from bench.search import K

ROWS, COLUMNS = 20_000_000, 1024
LIMIT = 12_000_000_000
JUDGED = 1000


class Huge(NamedTuple):
    index: nf.Index
    queries: torch.Tensor
    true: torch.Tensor  # the neighbours of the first few
    build_seconds: float
    build_peak: int

    def recall(self, found: torch.Tensor) -> float:
        return float((self.true[:, :, None] == found[:JUDGED, None, :]).any(2).float().mean())


@cache
def _huge() -> Huge:
    """The true neighbours are found while each block of rows is still on the GPU."""
    queries = workloads.manifold(inputs.scaled(BATCH), COLUMNS, seed=1, device=settings.device)
    judged, scores, ids = queries[:JUDGED].double(), [], []

    def keep_nearest(block: torch.Tensor, first: int) -> None:
        block = block.double()
        best = (block.square().sum(1) / 2 - judged @ block.T).topk(min(K, len(block)), largest=False)
        scores.append(best.values)
        ids.append(best.indices + first)

    stages = Reporter()  # writes to standard error, so that a run cut short leaves its stages
    making, x = clock(lambda: inputs.pageable_manifold(ROWS, COLUMNS, "float16", keep_nearest))
    stages.write(f"making the input: {making:.1f} s")
    true = torch.hstack(ids).gather(1, torch.hstack(scores).topk(K, largest=False).indices)
    if settings.device != "cpu":
        torch.cuda.empty_cache()
    with peak_bytes() as peak:
        seconds, index = clock(
            lambda: nf.Index(x, bits=2, device=settings.device, memory_limit=LIMIT, verbose=stages)
        )
    index.verbose = False
    return Huge(index, queries, true, seconds, peak.value)


def _search(huge: Huge, recall: float) -> torch.Tensor:
    return huge.index.search(huge.queries, K, recall=recall).indices


def _judge(huge: Huge, found: torch.Tensor) -> Figures:
    return {"recall": huge.recall(found)}


def _measure(row: Row) -> Line:
    with card_memory() as rises:
        huge = row.data()
        rises[:] = [0]  # making the input took some too
        with peak_bytes() as peak:
            cells, record = search.race_at_recall(row, None, MS)
    most = max(peak.value, huge.build_peak)
    cells["Build, s"] = number(huge.build_seconds)
    cells["Peak MB"] = f"{number(most / MEGABYTE)}; {verdict('limit', most <= LIMIT)}"
    cells["NVML MB"] = number(max(rises) / MEGABYTE)
    return cells, record | {"build_seconds": huge.build_seconds, "peak_bytes": most, "nvml_bytes": max(rises)}


SEARCH_HUGE = Table(
    f"Search with the rows on the host, {BATCH:,} unseen queries, k = {K}: ms",
    f"Recall is against float64, on {JUDGED:,} queries. The peak is the library's own count, over the build "
    "and the searches. NVML's is the rise in the card's used memory from before the build to the searches.",
    [OURS, "Build, s", "Peak MB", "NVML MB", "Quality", "Mark", "Goal"],
    [
        Row(
            "95",
            "`manifold` 20M × 1,024, fp16, `bits=2`, limit 12 GB, recall 0.95",
            _huge,
            partial(_search, recall=0.95),
            _judge,
            mark=BATCH / 150_000,
            goal=BATCH / 600_000,
            at_least=search.floor(0.95),
        )
    ],
    _measure,
)
