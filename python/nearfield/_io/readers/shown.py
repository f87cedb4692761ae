"""Reads what a file says of its rows besides their vectors, which it need not have."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearfield._io.readers import words
from nearfield._io.readers.choice import choose_vectors, marking_ids
from nearfield._io.readers.files import TABLE_FORMATS, Request, suffix_of
from nearfield._io.readers.folders import files_in_order, folder_columns
from nearfield._io.readers.labels import read_metadata
from nearfield._io.readers.lazy_columns import Columns, joined_columns
from nearfield._io.readers.names import listed, place_of
from nearfield._io.readers.source import rows_in
from nearfield._io.readers.table import Table, open_table
from nearfield._io.readers.texts import lone_texts
from nearfield._io.readers.vectors import read_set


def _others(
    path: Path, request: Request, width: int, features: Collection[str]
) -> tuple[dict[str, Any], int]:
    with open_table(path, request) as source:
        table = Table(source)
        vectors = [p for p, c in enumerate(table.columns) if c.name in features]
        vectors += [p for p, c in enumerate(table.columns) if c.kind == "list" and not c.is_whole]
        with suppress(ValueError):  # there are none, or it is unclear which
            chosen = choose_vectors(path, marking_ids(table.columns, request.ids), (), table.lengths)[0]
            if len(chosen) == width or table.columns[chosen[0]].kind == "list":
                vectors += chosen
        return table.load(table.others(vectors)), sum(map(rows_in, source.batches([0])))


def _unify_ids(name: str, paths: list[Path], files: list[dict[str, Any]], counts: list[int]) -> None:
    """Gives the column one name in all files, as its letter case may differ. All or none must have it."""
    places = [place_of(name, list(columns)) for columns in files]
    for path, columns, count, place in zip(paths, files, counts, places, strict=True):
        if place is not None:
            columns[name] = columns.pop(list(columns)[place])
        elif count and set(places) != {None}:
            raise ValueError(
                f"{path} has no column {name!r}, which holds the ids in another file of --show: give the "
                "column one name in all of them, or show this file alone and name its column with --id. "
                f"Its columns are {listed(list(columns))}"
            )


def read_shown(
    sources: list[Path], request: Request, shape: tuple[int, int], features: Collection[str]
) -> dict[str, Any]:
    """The vectors are expected to have this `shape` and, if they are named columns, these `features`."""
    paths = files_in_order(sources)[0]
    has_spaces = words.is_spaced(paths[0], request) or words.is_spaced_table(paths[0], request)
    if suffix_of(paths[0]) not in TABLE_FORMATS or has_spaces:
        columns = read_set(sources, replace(request, loads_others=True)).columns
        assert isinstance(columns, Columns)
        return dict(columns.load())
    if len(paths) == 1 and lone_texts(paths[0], request, shape[0]) is not None:
        return read_metadata(paths[0], shape[0], request)
    files, counts = zip(*(_others(path, request, shape[1], features) for path in paths), strict=True)
    if request.ids:
        _unify_ids(request.ids, paths, list(files), list(counts))
    return joined_columns(list(files), list(counts), folder_columns(paths, sources), request.ids)
