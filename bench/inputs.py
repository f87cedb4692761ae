"""The workloads at the chosen scale, each made once in a process."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from bench import texts, workloads
from bench.harness import settings

CACHE = Path(tempfile.gettempdir()) / "nearfield-bench"
MILLION = 1 << 20


def scaled(rows: int) -> int:
    return min(rows, max(1024, round(rows * settings.scale)))


@functools.cache
def fashion_on_host() -> np.ndarray:
    images = workloads.fashion()[0]
    return images[: scaled(len(images))].astype(np.float32)


@functools.cache
def fashion_test_on_host() -> np.ndarray:
    images = workloads.fashion("t10k")[0]
    return images[: scaled(len(images))].astype(np.float32)


def kept(name: str, write: Callable[[IO[bytes]], None]) -> Path:
    """A file that is made once, whole or not at all, and kept between runs."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as unfinished:
            write(unfinished)
        Path(unfinished.name).replace(path)
    return path


def sift_file() -> Path:
    """Describing a million patches takes half a minute of one core, so they are kept between runs."""
    rows = scaled(1_000_000) + scaled(10_000)
    return kept(f"sift-{rows}.npy", lambda file: np.save(file, workloads.photo_sift(rows)))


def _encoded(sentences: list[str]) -> np.ndarray:
    """On the GPU where NEARFIELD_TEXT_MODEL names the model's folder, and else through onnxruntime."""
    folder = os.environ.get("NEARFIELD_TEXT_MODEL")
    return texts.encode(sentences, folder).cpu().numpy() if folder else texts.encode_without_torch(sentences)


def _split(path: Path, queries: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.load(path)
    return rows[: scaled(len(rows) - queries)], rows[-scaled(queries) :]


@functools.cache
def wordnet_on_host() -> tuple[np.ndarray, np.ndarray]:
    """The rows, and unseen queries."""
    return _split(kept("wordnet.npy", lambda file: np.save(file, _encoded(texts.wordnet()[0]))), 5000)


# With unseen queries. Rows of `wordnet` have unit length, so every metric ranks them alike.
ON_HOST: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "fashion": lambda: (fashion_on_host(), fashion_test_on_host()),
    "wordnet": wordnet_on_host,
}


@functools.cache
def text() -> tuple[Any, Any]:
    """The rows and unseen queries, on the device."""
    import torch

    def write(file: IO[bytes]) -> None:
        rows = _encoded(texts.wordnet()[0] + texts.webster())
        np.save(file, rows[np.random.default_rng(0).permutation(len(rows))])

    rows, queries = _split(kept("text.npy", write), 10_000)
    return torch.from_numpy(rows).to(settings.device), torch.from_numpy(queries).to(settings.device)


@functools.cache
def fashion() -> Any:
    import torch

    return torch.from_numpy(fashion_on_host()).to(settings.device)


@functools.cache
def sift() -> Any:
    import torch

    return torch.from_numpy(np.load(sift_file())[: scaled(1_000_000)]).to(settings.device).float()


def sift_queries() -> Any:
    import torch

    return torch.from_numpy(np.load(sift_file())[scaled(1_000_000) :]).to(settings.device).float()


@functools.cache
def manifold(
    rows: int, columns: int, dtype: str = "float32", *, problems: int = 1, pinned: bool = False
) -> Any:
    """On the device, or in pinned host memory. Several problems come as problems x rows x columns."""
    import torch

    place = {"pin_memory": settings.device != "cpu"} if pinned else {"device": settings.device}
    out = torch.empty(problems * scaled(rows), columns, dtype=getattr(torch, dtype), **place)
    workloads.manifold(len(out), columns, device=settings.device, out=out)
    return out.view(problems, -1, columns).squeeze(0)


@functools.cache
def pageable_manifold(
    rows: int, columns: int, dtype: str, visit: Callable[[Any, int], None] | None = None
) -> np.ndarray:
    """A plain NumPy array. `visit` sees each block on the device, with the number of its first row."""
    import torch

    out = np.empty((scaled(rows), columns), dtype)
    target = torch.from_numpy(out)
    # By way of pinned memory, all of torch's threads share the page faults; the driver would use one.
    staging = torch.empty(
        workloads.BLOCK_ROWS, columns, dtype=target.dtype, pin_memory=settings.device != "cpu"
    )
    for first, block in workloads.manifold_blocks(*out.shape, device=settings.device):
        block = block.to(target.dtype)
        staged = staging[: len(block)].copy_(block)
        if visit:
            visit(block, first)
        target[first : first + len(block)].copy_(staged)
    return out


@functools.cache
def on_host(x: Any) -> np.ndarray:
    return x.cpu().numpy()


def embeddings() -> Any:
    return manifold(MILLION, 768)
