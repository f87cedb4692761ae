"""What PathWeaver's three parts, the codes' bits and the scan of cells gain at equal recall, and cost."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import nearfield as nf
from nearfield._binding.internal import forced_beam_search, options

from bench import gpu_search
from bench.harness import Line, Row, Table, clock, number, timed
from bench.search import K, Problem, at_recall, judge

RECALLS = (0.95, 0.99)
ASKED = (0.8, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)  # of a scan of cells, which has no effort


@dataclass(frozen=True)
class Variant:
    """But for the first, each has the parts that it does not name held fixed."""

    title: str
    against: str | None = None
    shards: int = 1
    bits: int | str = "auto"
    ghosts: int = 0
    guidance: int = -1
    random_guidance: int = 0
    no_ring: int = 0
    scan_cells: int = -1
    rows_on_host: int = 0

    def forced(self) -> Any:
        names = ("ghosts", "guidance", "random_guidance", "no_ring", "scan_cells", "rows_on_host")
        return options(**{name: getattr(self, name) for name in names})


VARIANTS = {
    "default": Variant("the tuner's own choice", guidance=0),
    "no-ghosts": Variant("no ghosts", ghosts=-1),
    **{f"ghosts{n}": Variant(f"{n:,} ghosts", "no-ghosts", ghosts=n) for n in (100, 1000, 10_000, 100_000)},
    "unguided": Variant("every edge followed"),
    **{
        f"{name}{keep}": Variant(
            f"{keep} edges of 32, {how}", "unguided", guidance=keep, random_guidance=at_random
        )
        for keep in (16, 8)
        for name, how, at_random in (("random", "at random", 1), ("direction", "by direction", 0))
    },
    **{f"bits{bits}": Variant(f"bits={bits}", "unguided", bits=bits) for bits in (1, 2, 4, 8)},
    "host": Variant("rows on the host", "unguided", rows_on_host=1),
    "cells": Variant("a scan of cells", "unguided", scan_cells=1),
    "afresh": Variant("four shards, each afresh", shards=4, no_ring=1),
    "ring": Variant("four shards in a ring", "afresh", shards=4),
}


class Cost(NamedTuple):
    recall: float  # the one wanted, unless no effort comes down or up to it
    seconds: float
    scored: float | None  # codes, for each query of a beam search
    reranked: float | None  # rows


@cache
def _warm_up(problem: Problem) -> None:
    gpu_search.build(problem)


@lru_cache(maxsize=1)
def _built(problem: Problem, variant: Variant) -> tuple[float, nf.Index]:
    _warm_up(problem)
    with variant.forced():
        return clock(lambda: gpu_search.build(problem, shards=variant.shards, bits=variant.bits))


def _search(problem: Problem, variant: Variant, effort: float) -> Any:
    """An effort under 1 is a recall to ask for."""
    index = _built(problem, variant)[1]
    with variant.forced():
        return index.search(problem.queries, K, **{"recall" if effort < 1 else "effort": effort}).indices


def _costs(problem: Problem, variant: Variant) -> list[Cost]:
    """Raises the effort until each recall is reached, and interpolates between the last two."""
    search, is_beam = partial(_search, problem, variant), variant.scan_cells < 1

    @cache
    def tallied(effort: float) -> tuple[float, float, float]:
        with forced_beam_search() if is_beam else nullcontext((0, 0, 0)) as tally:
            found = search(effort)
        scored, _expanded, reranked = tally
        return problem.recall(found), scored / len(found), reranked / len(found)

    costs, efforts = [], gpu_search.EFFORTS if is_beam else ASKED
    for wanted in RECALLS:
        last = next((i for i, effort in enumerate(efforts) if tallied(effort)[0] >= wanted), len(efforts) - 1)
        pair = efforts[max(last - 1, 0) : last + 1]
        recalls, *counts = zip(*map(tallied, pair), strict=True)
        seconds = [timed(partial(search, effort)).seconds for effort in pair]
        work = [at_recall(wanted, recalls, each) if all(each) else None for each in counts]
        costs.append(
            Cost(min(max(wanted, recalls[0]), recalls[-1]), at_recall(wanted, recalls, seconds), *work)
        )
    return costs


@cache
def _measured(problem: Problem, variant: Variant) -> tuple[float, int, list[Cost]]:
    seconds, index = _built(problem, variant)
    return seconds, index.bits, _costs(problem, variant)


def _measure(row: Row) -> Line:
    problem, variant = row.data(), VARIANTS[row.name.partition("-")[2]]
    plain_build, _, plain_costs = _measured(
        problem, VARIANTS[variant.against] if variant.against else variant
    )
    build, bits, costs = _measured(problem, variant)
    cells = {"Build": number(build * 1e3), "Bits": str(bits)}
    if variant.against:
        cells["Build"] += f" ({(build - plain_build) * 1e3:+,.0f})"
        cells["Against"] = VARIANTS[variant.against].title
    for wanted, cost, plain in zip(RECALLS, costs, plain_costs, strict=True):
        for column, value, usual in (
            ("Time", cost.seconds * 1e3, plain.seconds * 1e3),
            ("Scored", cost.scored, plain.scored),
            ("Reranked", cost.reranked, plain.reranked),
        ):
            if value and usual:
                notes = [f"{number(usual / value)}×"] * bool(variant.against)
                notes += [f"recall {cost.recall:.3f}"] * (cost.recall != wanted)
                cells[f"{column} at {wanted}"] = number(value) + (f" ({', '.join(notes)})" if notes else "")
    return cells, {"build_seconds": build, "bits": bits, "costs": [cost._asdict() for cost in costs]}


SEARCH_PARTS = Table(
    f"The search's parts at equal recall, {gpu_search.BATCH:,} queries, k = {K}: ms, and counts a query",
    "Figures are interpolated between the two efforts round each recall; where none lies on one side, "
    "the nearest recall is shown. Brackets compare with the last column. Each index is built once, and all "
    "shards share one GPU.",
    [
        "Build",
        "Bits",
        *(f"{what} at {recall}" for recall in RECALLS for what in ("Time", "Scored", "Reranked")),
        "Against",
    ],
    [
        Row(
            f"{name}-{key}",
            f"{title}: {variant.title}",
            data,
            partial(_search, variant=variant, effort=32 if variant.scan_cells < 1 else 0.95),
            judge,
        )
        for name in ("text", "wide", "sift")
        for title, data in [gpu_search.INPUTS[name]]
        for key, variant in VARIANTS.items()
    ],
    _measure,
)
