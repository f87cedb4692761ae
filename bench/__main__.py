"""Times nearfield beside its peers, and prints Markdown tables with quality beside speed."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from bench import fresh, graphs, inputs
from bench.harness import (
    ALONE,
    CPU_TABLES,
    GPU_TABLES,
    TABLES,
    WITH_GRAPHS,
    WITH_SIFT,
    Row,
    Table,
    find_table,
    one_line,
    settings,
    synchronize,
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        metavar="TABLE[:ROW,ROW]",
        help=f"of {', '.join(TABLES)}; by default the machine's own",
    )
    add("--list", action="store_true", help="name the rows, and run nothing")
    add("--no-peers", action="store_true", help="compare with the peers' recorded figures")
    add("--profile", action="store_true", help="after each row, our call's longest GPU kernels")
    add(
        "--force",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an internal option, such as portable=1",
    )
    add("--budget", type=float, default=settings.budget, help="seconds of repeated calls for each median")
    add(
        "--scale",
        type=float,
        default=settings.scale,
        help="this share of each input's rows, to try a table out",
    )
    add("--device", default=settings.device, help="where the GPU tables run; cpu tries them out")
    add("--matrix", nargs="+", default=[], metavar="FILE", help="sparse matrices, for sparse-files")
    add(
        "--counts", nargs="+", type=int, default=[], metavar="N", help="for ranks (1 8) and devices (1 2 4 8)"
    )
    add("--json", type=Path, default=Path("build-bench/results.json"), help="rewritten after each row")
    add("--resume", action="store_true", help="keep the rows already in the JSON file, and run the others")
    return parser


def _select(parser: argparse.ArgumentParser, requests: list[str]) -> list[tuple[str, Row]]:
    chosen = []
    for request in requests:
        name, _, wanted = request.partition(":")
        if name not in TABLES:
            parser.error(f"there is no table {name!r}; choose from {', '.join(TABLES)}")
        rows = {row.name: row for row in find_table(name).rows}
        for word in wanted.split(",") if wanted else rows:
            group = [word] if word in rows else [row for row in rows if row.startswith(f"{word}-")]
            if not group:
                parser.error(f"{name} has no row {word!r}; choose from {', '.join(rows)}")
            chosen += [(name, rows[row]) for row in group]
    return chosen


def _machine(on_gpu: bool) -> str:
    cores = f"{len(os.sched_getaffinity(0))} cores"
    if not on_gpu or settings.device == "cpu":
        return cores
    import torch

    return f"{torch.cuda.get_device_name(settings.device)}, {cores}, torch {torch.__version__}"


def _heading(table: Table) -> str:
    return f"| Input | {' | '.join(table.columns)} |\n|{'---|' * (len(table.columns) + 1)}"


def _run(table: Table, row: Row, profile: bool) -> dict[str, Any]:
    """Prints the row's line. Its failure is its own, and the other rows go on."""
    start = time.perf_counter()
    try:
        cells, record = table.measure(row)
    except Exception as error:
        record = {"error": one_line(error)}
        cells = {table.columns[0]: record["error"]}
    print(f"| {row.title} | {' | '.join(cells.get(column, '') for column in table.columns)} |", flush=True)
    if profile and "error" not in record:
        from bench.kernels import profiled

        try:
            data = row.data()
            found = profiled(lambda: row.ours(data))
            record["kernels"], text = found.record(), found.markdown()
        except Exception as error:
            text = one_line(error)
        print(f"\n{text}", flush=True)
    return record | {"cells": cells, "elapsed": time.perf_counter() - start}


def _release_gpu() -> None:
    """A kernel's fault spoils CUDA for the whole process, so a new one takes over the remaining rows."""
    import torch

    try:
        synchronize()
        torch.cuda.empty_cache()
    except RuntimeError:
        os.execv(sys.executable, [sys.executable, "-m", "bench", *sys.argv[1:], "--resume"])


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    settings.device, settings.scale, settings.budget = arguments.device, arguments.scale, arguments.budget
    settings.peers, settings.matrices = not arguments.no_peers, arguments.matrix
    settings.counts = arguments.counts
    forced = {
        key: int(v) if v.removeprefix("-").isdigit() else v
        for key, _, v in (pair.partition("=") for pair in arguments.force)
    }
    os.environ.setdefault("TRITON_CACHE_DIR", str(inputs.CACHE / "triton"))

    usual = GPU_TABLES if shutil.which("nvidia-smi") else CPU_TABLES
    requests = arguments.tables or [name for name in usual if name not in ALONE]
    if len(requests) > 1 and (alone := ALONE & {request.partition(":")[0] for request in requests}):
        parser.error(f"{min(alone)} measures the memory of a fresh process, so run it by itself")
    on_gpu = any(request.partition(":")[0] in GPU_TABLES for request in requests)
    on_gpu |= any(request == "devices" or request.startswith("devices:gpu") for request in requests)
    wants_sift = any(r in WITH_SIFT or "sift" in r for r in requests) and not arguments.list
    sift = fresh.start("sift") if wants_sift else None  # while torch is imported
    wants_graphs = WITH_GRAPHS.intersection(requests) and not arguments.list
    if wants_graphs:
        graphs.start()  # likewise
    rows = _select(parser, requests)
    if arguments.list:
        print("\n".join(f"{name}:{row.name:<10}\t{row.title}" for name, row in rows))
        return 0

    report = {"machine": _machine(on_gpu), "settings": vars(settings) | forced, "rows": {}}
    if arguments.resume:
        report = json.loads(arguments.json.read_text())
        rows = [(name, row) for name, row in rows if f"{name}:{row.name}" not in report["rows"]]
    print(f"\n{report['machine']}. Settings: {report['settings']}", flush=True)
    if sift:
        sift.communicate()
    if wants_graphs:
        graphs.finish()
    if settings.peers and not arguments.resume:
        fresh.precompile([(name, row) for name, row in rows if find_table(name).precompile])

    from nearfield._binding.internal import options

    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    previous = None
    for name, row in rows:
        table = find_table(name)
        if name != previous:
            print(f"\n### {table.title}\n\n{table.note}")
        if name != previous or arguments.profile:
            print(f"\n{_heading(table)}", flush=True)
        previous = name
        with options(**forced):
            report["rows"][f"{name}:{row.name}"] = _run(table, row, arguments.profile and name in GPU_TABLES)
        arguments.json.write_text(json.dumps(report, indent=1))
        if on_gpu:
            _release_gpu()
    return any("error" in record for record in report["rows"].values())


if __name__ == "__main__":
    sys.exit(main())
