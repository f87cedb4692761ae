"""What Flash-KMeans' two kernels gain over the plain way, which is written here in torch."""

from __future__ import annotations

import nearfield as nf
import torch
from nearfield._binding.internal import options

from bench import gpu_kmeans
from bench.harness import Line, Row, Table, number, settings, timed
from bench.kernels import profiled


def stored_matrix(x: torch.Tensor, centres: torch.Tensor, room: int) -> torch.Tensor:
    """Labels from a matrix of scores in the input's precision, in as few pieces as fit `room` bytes."""
    squares = centres.float().square().sum(1).to(x.dtype)
    parts = x.split(room // (len(centres) * x.element_size()))
    return torch.cat([torch.addmm(squares, part, centres.T, alpha=-2).argmin(1) for part in parts])


def atomic_scatter(x: torch.Tensor, labels: torch.Tensor, k: int) -> torch.Tensor:
    sums = x.new_zeros(k, x.shape[1]).index_add_(0, labels, x)
    counts = x.new_zeros(k).index_add_(0, labels, x.new_ones(len(x)))
    return sums / counts[:, None]


def _update_seconds(problem: gpu_kmeans.Problem, **choice: int) -> float:
    with options(**choice):
        profile = profiled(lambda: gpu_kmeans.ours(problem))
    return profile.total("sort_moves", "sum_") / gpu_kmeans.iterations_run(profile.result)


def _measure(row: Row) -> Line:
    problem = row.data()
    x = problem.x
    model = nf.KMeans(problem.k, init=problem.init, max_iter=1, device=settings.device).fit(x)
    centres = torch.as_tensor(model.cluster_centers_, device=x.device)
    fused = timed(lambda: model.predict(x))
    seconds = {
        "FlashAssign": fused.seconds,
        "Its kernels": profiled(lambda: model.predict(x)).total("shortlist", "resolve"),
        "Sort-inverse": _update_seconds(problem, resum=1),
        "Switched rows only": _update_seconds(problem),
    }
    widened = x.float()  # index_add_ sums in its input's type
    seconds["Atomic scatter"] = timed(lambda: atomic_scatter(widened, fused.last, problem.k)).seconds

    room = torch.cuda.mem_get_info()[0] // 2 if x.is_cuda else 1 << 30
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        stored = timed(lambda: stored_matrix(x, centres.to(x.dtype), room))
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False  # the workloads are made in full fp32
    seconds["Stored matrix"] = stored.seconds

    cells = {name: number(1e3 * value) for name, value in seconds.items()}
    wrong = {}
    for name, timing in (("FlashAssign", fused), ("Stored matrix", stored)):
        wrong[name] = row.judge(problem, (timing.last, centres))["wrong %"]
        cells[name] += f" (wrong % {wrong[name]:.4g})"
    for column, plain, ours in (
        ("Assignment gain", "Stored matrix", "FlashAssign"),
        ("Update gain", "Atomic scatter", "Sort-inverse"),
    ):
        cells[column] = (
            f"{number(seconds[plain] / seconds[ours])}×" if seconds[ours] else "no such kernel ran"
        )
    return cells, {"seconds": seconds, "wrong %": wrong}


ABLATION = Table(
    "Flash-KMeans against the plain way: ms",
    "FlashAssign is the whole of `KMeans.predict`; the stored matrix is `addmm` (fp16 or TF32) and `argmin`. "
    f"Our updates are kernel times, averaged over {gpu_kmeans.ITERATIONS} iterations; the scatter is "
    "`index_add_` on rows already in fp32.",
    [
        *("Stored matrix", "FlashAssign", "Its kernels", "Assignment gain"),
        *("Atomic scatter", "Sort-inverse", "Update gain", "Switched rows only"),
    ],
    [row for row in gpu_kmeans.ROWS if row.name in ("tall", "many", "sift", "wide")],
    _measure,
)
