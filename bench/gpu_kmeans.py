"""k-means on the GPU: against the peers, and the tile rule against every variant."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import nearfield as nf
import torch
from nearfield._binding.internal import options

from bench import inputs
from bench.harness import (
    OURS,
    Figures,
    Line,
    Row,
    Table,
    number,
    one_line,
    race,
    settings,
    timed,
    verdict,
    yes_or_no,
)
from bench.inputs import MILLION, manifold
from bench.peers import TRITON_ONLY, Peer

ITERATIONS = 20
SAMPLE = 1 << 16
MAX_VARIANTS = 16


class Problem(NamedTuple):
    x: torch.Tensor  # rows x columns, or problems x rows x columns
    init: torch.Tensor  # the first K rows, as float32
    streamed: bool  # x is on the host
    iterations: int = ITERATIONS

    @property
    def k(self) -> int:
        return int(self.init.shape[-2])

    @property
    def flops(self) -> int:
        return int(2 * self.x.numel() * self.k)


def ours(problem: Problem) -> Any:
    x, init, limit = problem.x, problem.init, None
    if problem.streamed:
        x, init, limit = x.numpy(), init.numpy(), "2GB"
    return nf.kmeans(
        x,
        problem.k,
        init=init,
        max_iter=problem.iterations,
        tol=0,
        device=settings.device,
        memory_limit=limit,
    )


def _theirs(library: Any, problem: Problem) -> Any:
    """Both peers share these entry points. flashlib writes into its init, hence the copy."""
    x, init = problem.x, problem.init.to(problem.x.dtype, copy=True)
    arguments = {"max_iters": problem.iterations, "tol": 0.0, "init_centroids": init}
    if problem.streamed:
        return library.kmeans_largeN(x, problem.k, device=settings.device, **arguments)
    if library.__name__ == "flashlib":  # its dispatcher takes the CUTLASS kernel where there is one
        return library.flash_kmeans(x, problem.k, **arguments)
    return library.batch_kmeans_Euclid(x.view(-1, *x.shape[-2:]), problem.k, **arguments)


def _relabel(library: Any, problem: Problem, result: Any) -> tuple[Any, Any]:
    """A peer's labels belong to its centres of one iteration earlier, so ask for one more."""
    centres = result[1].view(problem.init.shape)
    return _theirs(library, problem._replace(init=centres, iterations=1))[0], centres


def judge(problem: Problem, result: Any) -> Figures:
    """The share of sampled rows whose centre is, in float64, over 1 + 1e-6 times as far as the nearest."""
    rows, columns = problem.x.shape[-2:]
    x = problem.x.view(-1, rows, columns)
    labels = torch.as_tensor(result[0]).reshape(len(x), rows)
    centres = torch.as_tensor(result[1]).reshape(len(x), -1, columns)
    sample = slice(None, None, max(1, len(x) * rows // SAMPLE))
    wrong = [_wrong(*parts) for parts in zip(x[:, sample], labels[:, sample], centres, strict=True)]
    return {"wrong %": 100 * torch.cat(wrong).double().mean().item()}


def _wrong(x: torch.Tensor, labels: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    x, centres = x.to(settings.device).double(), centres.to(settings.device).double()
    squares = centres.square().sum(1)
    best = torch.cat([torch.addmm(squares, part, centres.T, alpha=-2).argmin(1) for part in x.split(4096)])
    chosen = labels.to(settings.device).long()
    return ~((x - centres[chosen]).norm(dim=1) <= (x - centres[best]).norm(dim=1) * (1 + 1e-6))


def same_bits(a: Any, b: Any) -> bool:
    return all(torch.equal(torch.as_tensor(a[i]), torch.as_tensor(b[i])) for i in (0, 1))


def iterations_run(result: Any) -> int:
    return int(torch.as_tensor(result[3]).max())


def _row(
    name: str,
    title: str,
    data: Callable[[], torch.Tensor],
    k: int,
    recorded_ms: tuple[float | None, float],
    targets: tuple[float, float],
) -> Row:
    def problem() -> Problem:
        x = data()
        init = x[..., : min(k, x.shape[-2] // 8), :].float().contiguous()
        return Problem(x, init, streamed=name == "stream")

    peers = [
        Peer(peer, peer.replace("-", "_"), _theirs, ms and ms * 1e-3 * ITERATIONS, _relabel)
        for peer, ms in zip(("flash-kmeans", "flashlib"), recorded_ms, strict=True)
    ]
    return Row(name, f"{title}, K = {k:,}", problem, ours, judge, peers, *targets, at_most={"wrong %": 0})


# fmt: off
ROWS = [
    _row("small", "`manifold` 16,384 × 128, fp16", partial(manifold, 16_384, 128, "float16"),
         256, (0.44, 0.27), (4, 10)),
    _row("batch", "32 problems of 75,600 × 128, fp16", partial(manifold, 75_600, 128, "float16", problems=32),
         1000, (2.91, 2.44), (1.4, 2.2)),
    _row("tall", "`manifold` 8M × 128, fp16", partial(manifold, 8 * MILLION, 128, "float16"),
         1024, (7.83, 6.91), (1.4, 1.9)),
    _row("many", "`manifold` 1M × 512, fp16", partial(manifold, MILLION, 512, "float16"),
         65_536, (197, 198), (1.5, 1.8)),
    _row("sift", "`sift`, fp32", inputs.sift,
         4096, (5.59, 5.07), (1.8, 2.7)),
    _row("wide", "`manifold` 1M × 768, fp32", inputs.embeddings,
         4096, (42.2, 41.6), (2.5, 3.6)),
    _row("half", "`manifold` 1M × 768, fp16", partial(manifold, MILLION, 768, "float16"),
         4096, (None, 14.8), (1.9, 2.6)),
    _row("crowded", "`manifold` 1M × 256, fp16", partial(manifold, MILLION, 256, "float16"),
         16_384, (None, 20.2), (1.7, 2.5)),
    _row("stream", "`manifold` 16M × 128, fp32, pinned, our limit 2 GB",
         partial(manifold, 16 * MILLION, 128, pinned=True),
         4096, (193, 170), (1, 2)),
]
# fmt: on


@cache
def _card_tflops() -> float:
    """A large fp16 product through cuBLAS."""
    side = 64 if settings.device == "cpu" else 8192
    a, b = torch.randn(2, side, side, device=settings.device).half()
    return 2e-12 * side**3 / timed(lambda: a @ b).seconds


def _against_peers(row: Row) -> Line:
    problem, limit = row.data(), _card_tflops()
    timing = timed(lambda: ours(problem))
    # Converging early must not pass for speed.
    iteration = timing.seconds / iterations_run(timing.last)
    repeats = same_bits(timing.first, timing.last)
    cells, record = race(row, 1e-3 * ITERATIONS, timing._replace(seconds=iteration * ITERATIONS), repeats)
    tflops = 1e-12 * problem.flops / iteration
    cells |= {"TFLOP/s": f"{number(tflops)} of {number(limit)}", "Same bits": yes_or_no(repeats)}
    record |= {"tflops": tflops, "card_tflops": limit, "same_bits": repeats}
    if problem.streamed:
        pageable = problem._replace(x=torch.empty(problem.x.shape).copy_(problem.x))
        try:
            again = timed(lambda: ours(pageable), was_warm=lambda: True)
            ratio = record["pageable_over_pinned"] = again.seconds / timing.seconds
            cells[OURS] += f"; pageable {ratio:.2f}× that, {verdict('1.5×', ratio <= 1.5)}"
        except Exception as error:
            cells[OURS] += f"; pageable {one_line(error)}"
    return cells, record


KMEANS = Table(
    f"k-means: ms per iteration, from the first K rows, {ITERATIONS} iterations",
    "Ours includes preparation and a last labelling. Wrong labels are counted against float64 on up to "
    f"{SAMPLE:,} rows. TFLOP/s stands beside a large fp16 product's. {TRITON_ONLY}",
    [OURS, "flash-kmeans", "flashlib", "Speed-up", "Mark", "Goal", "TFLOP/s", "Same bits"],
    ROWS,
    _against_peers,
    precompile=True,
)


def _against_variants(row: Row) -> Line:
    problem = row.data()
    if problem.flops > 1e13:
        problem = problem._replace(iterations=2)
    rule = timed(lambda: ours(problem))
    agree = []

    def forced(**choice: int) -> float:
        with options(**choice):
            timing = timed(lambda: ours(problem))
        agree.append(same_bits(rule.last, timing.last))
        return timing.seconds

    variants = {}
    for variant in range(1, MAX_VARIANTS + 1):
        with contextlib.suppress(ValueError):  # there is no such variant, or it cannot take this shape
            variants[variant] = forced(tile_variant=variant)
    portable = forced(portable=1)
    excess = rule.seconds / min(variants.values(), default=math.nan) - 1

    def ms(seconds: float) -> str:
        return number(1e3 * seconds / problem.iterations)

    cells = {
        "Iterations": str(problem.iterations),
        "Rule": ms(rule.seconds),
        "Variants": ", ".join(f"{i}: {ms(seconds)}" for i, seconds in variants.items()),
        "Portable": ms(portable),
        "Rule over best": f"{excess:+.1%}",
        "Mark": verdict("5%", excess <= 0.05),
        "Same bits": yes_or_no(all(agree)),
    }
    record = {"rule": rule.seconds, "variants": variants, "portable": portable, "same_bits": all(agree)}
    return cells, record | {"iterations": problem.iterations}


TILES = Table(
    "The tile rule against every variant: ms per iteration",
    "Whole k-means calls, as in the k-means table; the slow rows run fewer iterations.",
    ["Iterations", "Rule", "Variants", "Portable", "Rule over best", "Mark", "Same bits"],
    ROWS,
    _against_variants,
)
