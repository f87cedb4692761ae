"""PCA on the GPU, beside cuML."""

from __future__ import annotations

from functools import partial
from typing import Any

import nearfield as nf
import torch

from bench import inputs
from bench.harness import OURS, Figures, Row, Table, race, settings
from bench.peers import Peer

COMPONENTS = 50


def _true_variances(x: torch.Tensor) -> torch.Tensor:
    mean = x.mean(0, dtype=torch.float64)
    scatter = torch.stack([(block - mean).T @ (block - mean) for block in x.split(2**16)]).sum(0)
    variances: torch.Tensor = torch.linalg.eigvalsh(scatter.cpu() / (len(x) - 1))
    return variances.flip(0)[:COMPONENTS]


def _judge(x: torch.Tensor, scores: Any) -> Figures:
    """The greatest relative error in the variance of a column of scores."""
    found = torch.as_tensor(scores).double().var(0).cpu()
    return {"error": float((found / _true_variances(x) - 1).abs().max())}


def _cuml(decomposition: Any, x: torch.Tensor) -> Any:
    import cupy

    return decomposition.PCA(n_components=COMPONENTS).fit_transform(cupy.asarray(x))


PCA = Table(
    "PCA: milliseconds",
    "The error is the greatest in any component's variance, relative to float64's.",
    [OURS, "Peers", "Speed-up", "Quality", "Mark", "Goal"],
    [
        Row(
            "manifold",
            f"PCA({COMPONENTS}).fit_transform, 1M x 768",
            partial(inputs.manifold, 2**20, 768),
            lambda x: nf.PCA(COMPONENTS, device=settings.device).fit_transform(x),
            _judge,
            [Peer("cuML", "cuml.decomposition", _cuml, 0.110)],
            mark=5,
            goal=15,
            at_most={"error": 1e-5},
        )
    ],
    partial(race, unit=1e-3),
)
