"""The info command."""

import sys
import warnings
from argparse import Namespace
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import nearfield
from nearfield._binding.call import describe_device
from nearfield._binding.sparse_rows import is_sparse
from nearfield._cli.job import request_of
from nearfield._index import texts
from nearfield._index.index import open_index
from nearfield._io import container
from nearfield._io.output import earlier_report
from nearfield._io.readers import abbreviated, listed, read_set
from nearfield._neighbors.file import holds_graph, load_graph

_DESCRIBED_RESULTS = ("centers.npy", "index.nf", "map.npy", "model.nf", "neighbors.npz", "vectors.npy")


def report_to_describe(arguments: Namespace) -> dict[str, Any]:
    """That of a folder of results which info was given, or an empty one."""
    return earlier_report(arguments.file) if arguments.command == "info" and len(arguments.files) == 1 else {}


def info(arguments: Namespace) -> None:
    if not arguments.file:
        _describe_machine()
    elif arguments.file.suffix.lower() == ".nf":
        _describe_model(arguments.file)
    elif report := report_to_describe(arguments):
        _describe_results(arguments.file, report)
    elif holds_graph(arguments.file):
        _describe_graph(arguments.file)
    else:
        _describe_vectors(arguments)


def _size(n_bytes: float) -> str:
    if n_bytes >= 999.5e6:
        return f"{n_bytes / 1e9:,.1f} GB"
    return f"{n_bytes / 1e6:.3g} MB" if n_bytes >= 999.5e3 else f"{n_bytes / 1e3:.3g} kB"


def _describe_model(path: Path) -> None:
    contents = container.open_file(path)
    what = contents.kind if contents.kind in ("checkpoint", "index") else f"{contents.kind} model"
    print(f"{path}: {what}, {_size(path.stat().st_size)}, checksums correct")
    if contents.kind == "index" and texts.STRING_IDS in contents.matrices:
        ids = open_index(path, mmap=True)[0].ids
        print(f"  {len(ids):,} string ids: {listed(ids.tolist())}")
    for name in contents.matrices:
        print(f"  {name}: {contents.describe(name)}")


def _describe_results(folder: Path, report: dict[str, Any]) -> None:
    source = ""
    with suppress(KeyError, TypeError, ValueError):  # a report is plain JSON, which people may edit
        given = report["input"]
        source = f", for {given['rows']:,} rows of {given['columns']:,} values"
        source += f" from {given['path']}" if given["path"] else ""
    print(f"{folder}: results of the {report['command']} command{source}")
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."]
    for path in files:
        print(f"  {path.name}: {_size(path.stat().st_size)}")
    if described := [str(path) for path in files if path.name in _DESCRIBED_RESULTS]:
        print(f"For more, give info one of these: {', '.join(described)}")


def _describe_graph(path: Path) -> None:
    graph = load_graph(path)
    rows, k = graph.indices.shape
    print(f"{path}: {k:,} {graph.metric} neighbours of {rows:,} rows, at recall {graph.recall:.3f}")


def _describe_vectors(arguments: Namespace) -> None:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as warned:
        dataset = read_set(arguments.files, request_of(arguments))
    vectors, path = dataset.vectors, abbreviated([str(path) for path in arguments.files])
    rows, columns = vectors.shape
    size = f"sparse, with {vectors.nnz:,} stored" if is_sparse(vectors) else _size(vectors.nbytes)
    print(f"{path}: {rows:,} rows of {columns:,} {vectors.dtype.name} values, {size}")
    for note in dataset.notes:
        print(f"  {note}")
    for warning in warned:
        print(f"warning: {warning.message}", file=sys.stderr)
    if dataset.columns:
        print(f"  other columns: {listed(list(dataset.columns))}")


def _describe_machine() -> None:
    print(f"nearfield {nearfield.__version__}")
    cpu = describe_device("cpu")
    print(f"cpu: {cpu['model']}, {cpu['processors']} cores, {_size(cpu['memory'])}")
    for number in count():
        try:
            gpu = describe_device(f"cuda:{number}")
        except (RuntimeError, MemoryError) as reason:
            if number == 0:
                print(f"cuda: not usable: {reason}")
            return
        print(f"{gpu['device']}: {gpu['model']}, {gpu['processors']} multiprocessors, {_size(gpu['memory'])}")
