"""The main job: the whole of `nearfield map` in a fresh process, from a cached file to pictures."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import inputs, texts
from bench.harness import Line, Row, Table, number, settings, verdict

RUNS = 3

# A child's peak starts at its parent's, so the parent is a small process of its own.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class _Input(NamedTuple):
    rows: np.ndarray
    texts: list[str] | None = None

    def write(self, folder: str) -> Path:
        if self.texts is None:
            np.save(file := Path(folder, "rows.npy"), self.rows)
            return file
        import pyarrow as pa
        from pyarrow.parquet import write_table

        vectors = pa.FixedSizeListArray.from_arrays(self.rows.ravel(), self.rows.shape[1])
        write_table(
            pa.table({"text": self.texts, "embedding": vectors}), file := Path(folder, "rows.parquet")
        )
        return file


@cache
def _text() -> _Input:
    rows, sentences = inputs.on_host(inputs.text()[0]), texts.wordnet()[0] + texts.webster()
    order = np.random.default_rng(0).permutation(len(sentences))[: len(rows)]  # that of `inputs.text`
    return _Input(rows, [sentences[i] for i in order])


def _run(file: Path, device: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nearfield", "map", str(file), "-o", folder, "--device", device]
        done = subprocess.run([sys.executable, "-c", _TIMER, *command], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        seconds, peak = done.stdout.split()
        report = json.loads(Path(folder, "report.json").read_text())
    return {"seconds": float(seconds), "peak_bytes": int(peak), "report": report}


def _measure(row: Row) -> Line:
    with tempfile.TemporaryDirectory() as folder:
        file = (data := row.data()).write(folder)
        runs = [row.ours(file) for _ in range(RUNS)]
    middle = sorted(runs, key=lambda run: run["seconds"])[RUNS // 2]
    stages, peak = middle["report"]["seconds"], max(run["peak_bytes"] for run in runs)
    room = 2 * data.rows.nbytes + 100e6
    cells = {
        "Seconds": ", ".join(number(run["seconds"]) for run in runs),
        "Stages of the median": ", ".join(f"{name} {seconds:.2f}" for name, seconds in stages.items()),
        "Recall": f"{middle['report']['neighbors']['recall']:.3f}",
        "Peak MB": f"{peak / 1e6:,.0f}",
        "Mark": verdict(f"{row.mark:g} s", max(run["seconds"] for run in runs) <= row.mark)
        if row.mark
        else verdict(f"{room / 1e6:,.0f} MB", peak <= room),
    }
    return cells, {"runs": runs}


def _on_gpu(file: Path) -> dict[str, Any]:
    return _run(file, settings.device)


def _on_cpu(file: Path) -> dict[str, Any]:
    return _run(file, "cpu")


def _unjudged(data: _Input, result: Any) -> dict[str, float]:
    return {}


def _table(*rows: Row) -> Table:
    return Table(
        "`nearfield map` on a file of float32 rows",
        "Start-up, reading and drawing count. The peak is of the host's memory, with the mapped file.",
        ["Seconds", "Stages of the median", "Recall", "Peak MB", "Mark"],
        list(rows),
        _measure,
    )


def _wide() -> _Input:
    return _Input(inputs.on_host(inputs.embeddings()))


COMMAND = _table(
    Row("wide", "`manifold` 1M × 768, from .npy", _wide, _on_gpu, _unjudged, mark=10),
    Row(
        "text",
        "`text` with its texts, from Parquet to a named page",
        _text,
        _on_gpu,
        _unjudged,
        mark=10,
        goal=4,
    ),
)
CPU_COMMAND = _table(
    Row("fashion", "`fashion`, from .npy", lambda: _Input(inputs.fashion_on_host()), _on_cpu, _unjudged)
)
