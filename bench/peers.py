"""Loads the peers, each only when it is called for."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

# These compile or load their kernels in a first call, and leave no sign of it.
UNWATCHED = ("umap", "pynndescent", "evoc", "fast_hdbscan", "cuvs", "cuml")

TRITON_ONLY = "Without the CUTLASS DSL, flashlib runs its Triton kernels, its `cutedsl` modules left empty."


@dataclass(frozen=True)
class Peer:
    name: str
    library: str  # the module to import
    call: Callable[[Any, Any], Any]  # module, data -> result
    recorded: float | None = None  # seconds a call, on the machine that the targets were set on
    adapt: Callable[[Any, Any, Any], Any] | None = (
        None  # module, data, result -> a result like ours; not timed
    )

    def load(self) -> Callable[[Any], Any]:
        return functools.partial(self.call, _import(self.library))

    def finish(self, data: Any, result: Any) -> Any:
        return self.adapt(_import(self.library), data, result) if self.adapt else result

    def watch_compiler(self) -> Callable[[], bool]:
        """Returns a test that the peer has compiled nothing since now."""
        before = _triton_cache()
        return lambda: self.library.partition(".")[0] not in UNWATCHED and _triton_cache() == before


def _triton_cache() -> set[Path]:
    return set(Path(os.environ["TRITON_CACHE_DIR"]).glob("*"))


@functools.cache
def _import(library: str) -> ModuleType:
    if library == "flashlib":
        _prepare_flashlib()
    if library.startswith(("cuvs", "cuml")):
        _prepare_rapids()
    return importlib.import_module(library)


def _prepare_flashlib() -> None:
    if not importlib.util.find_spec("cutlass"):
        for primitive in ("kmeans", "knn", "umap"):
            name = f"flashlib.primitives.{primitive}.cutedsl"
            sys.modules[name] = ModuleType(name)
    # Unrolled, the 17 x 64 steps of bisection take four minutes to compile at each new number of rows.
    kernel = importlib.import_module(
        "flashlib.primitives.umap.triton.fuzzy_simplicial_set"
    )._umap_fuzzy_kernel
    kernel._unsafe_update_src(kernel.src.replace("tl.static_range(NBISECT)", "range(NBISECT)"))


@functools.cache
def _prepare_rapids() -> None:
    """Without a pool, each of their allocations waits for the GPU."""
    importlib.import_module("rmm").reinitialize(pool_allocator=True, initial_pool_size=8 << 30)


def compile_without_launching() -> None:
    """From now on this process only fills Triton's cache. The peers compile anew for each shape, so they
    cannot be warmed on a small input."""
    from triton.runtime.jit import JITFunction

    run = JITFunction.run

    def compile_only(self: Any, *arguments: Any, **options: Any) -> None:
        kernel = run(self, *arguments, **options | {"warmup": True})
        kernel._init_handles()  # builds the launcher, and refuses a tile that is too large, as a launch would

    JITFunction.run = compile_only
