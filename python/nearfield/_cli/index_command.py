"""The index command."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import nearfield
from nearfield._binding.progress import reporter
from nearfield._cli.id_column import ids_in
from nearfield._cli.job import Job, named_rows
from nearfield._cli.results import output_file
from nearfield._embed import model_name
from nearfield._index import texts
from nearfield._index.index import open_index
from nearfield._io.output import staged
from nearfield._io.readers import fits_easily
from nearfield._io.readers.vectors import has_columns
from nearfield._map.columns import RowColumns

_SETTINGS = ("degree", "shards", "bits")


def index_file(arguments: Namespace) -> None:
    path = output_file(arguments, [".nf"])
    summary = _append(arguments, path) if arguments.append else _build(arguments, path)
    print(f"{summary}.")
    print(f"The index is {path}")


def _read(
    arguments: Namespace, as_strings: bool = False, id_origin: str = "--id"
) -> tuple[Job, RowColumns | None, np.ndarray | None]:
    """The job, the columns if the index is to keep a text, and the ids if they were named."""
    has_texts = bool(arguments.embed or arguments.text or arguments.metadata)
    job = Job(arguments, reads_columns=has_texts or bool(arguments.id))
    if not (has_texts or arguments.id):
        return job, None, None
    columns, ids = job.row_columns(), None
    if arguments.id:
        ids = ids_in(arguments.id, columns.stored[columns.find(id_origin, arguments.id)], as_strings)
    return job, columns if has_texts else None, ids


def _build(arguments: Namespace, path: Path) -> str:
    job, columns, ids = _read(arguments)
    typical = arguments.tune_queries and job.read_other(arguments.tune_queries, arguments.tune_column)
    with job.staging(path.parent, path.name) as folder:
        tuning: Any = typical and named_rows(typical)
        if columns:
            job.embed(columns)
        if typical and arguments.embed:
            name = arguments.tune_column[0] if arguments.tune_column else arguments.embed
            tuning = job.encode_queries(typical, name)
        given = {name: getattr(arguments, name) for name in _SETTINGS}
        job.build_index(folder / path.name, columns, arguments.id, ids=ids, tune_queries=tuning, **given)
    return job.summary("Indexed")


def _follow(arguments: Namespace, path: Path, index: nearfield.Index, made: texts.Provenance) -> None:
    """Takes the options that the index was made with, and refuses those that it cannot change."""
    for name in (*_SETTINGS, "metric"):
        value = getattr(arguments, name)
        if hasattr(arguments, f"names_{name}") and value not in ("auto", getattr(index, name)):
            raise ValueError(
                f"--{name} is {value}, but {path} has {getattr(index, name)}, which --append cannot change"
            )
    if arguments.embed and not made.text_model:
        raise ValueError(f"{path} was not made with --embed, so it has no model: give the new rows' vectors")
    if arguments.model and model_name(arguments.model) != made.text_model:
        raise ValueError(f"--model is {arguments.model}, but {path} was made with {made.text_model}")
    arguments.model = made.text_model if arguments.embed else None
    arguments.id = arguments.id or made.id_column
    if made.text_column and not (arguments.text or arguments.metadata or has_columns(arguments.file)):
        raise ValueError(
            f"{path} keeps each row's {made.text_column!r}, which {arguments.file} lacks: give --metadata"
        )
    arguments.text = arguments.text or made.text_column
    if index._ids.kind is str and not arguments.id:
        raise ValueError(f"the ids of {path} are text, so the new rows need theirs too: give --id")


def _check_new(ids: np.ndarray, name: str, path: Path, index: nearfield.Index) -> None:
    """Before any slow encoding."""
    if ids.dtype == object and index._ids.kind is int:
        row = next((row for row, each in enumerate(ids) if not each.isdecimal() or each[0] == "0"), 0)
        raise ValueError(
            f"the column {name!r} has the text {ids[row]!r}, but the ids of {path} are whole numbers"
        )
    if (present := np.flatnonzero(index._has_each(ids))).size:
        raise ValueError(
            f"{path} already has {present.size:,} of the ids in {name!r}, such as "
            f"{ids[present[:1]].tolist()[0]!r} in row {present[0]:,}, so nothing was added"
        )


def _append(arguments: Namespace, path: Path) -> str:
    """The file is locked before it is read, or two commands could each lose the other's rows."""
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist, so there is nothing to append to: leave out --append"
        )
    with staged(path.parent, path.name) as folder:
        with reporter().stage("loading"):
            index, contents = open_index(path, mmap=not fits_easily(path.stat().st_size))
        made = texts.provenance(contents)
        id_origin = "--id" if arguments.id else f"the column of ids in {path}"
        _follow(arguments, path, index, made)
        job, columns, ids = _read(arguments, index._ids.kind is str, id_origin)
        with job.printing():
            if ids is not None:
                _check_new(ids, arguments.id, path, index)
            if columns:
                job.embed(columns)
            added = index.add(job.named_rows, ids, **job.common)
            job.save_index(index, folder / path.name, columns, added)
    return f"{job.summary('Added')}, which makes {len(index):,} rows"
