"""A dataset's other columns, joined across its files and loaded on first use."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._io.readers.changes import ChangeDetector
from nearfield._io.readers.folders import folder_columns
from nearfield._io.readers.names import listed, place_of
from nearfield._io.readers.parsed_file import Cells, ParsedFile


class Columns(Mapping[str, np.ndarray]):
    """Loads the columns when one is first asked for, which most commands never do."""

    def __init__(self, names: Iterable[str], load: Callable[[], Mapping[str, Any]]) -> None:
        self._names, self._load = dict.fromkeys(names), load
        self._stored: Mapping[str, Any] | None = None
        self._arrays: dict[str, np.ndarray] = {}

    @classmethod
    def of_files(
        cls,
        files: list[ParsedFile],
        counts: list[int],
        sources: list[Path],
        detector: ChangeDetector,
        ids: str | None,
    ) -> "Columns":
        keys = folder_columns([parsed.path for parsed in files], sources)
        names = dict.fromkeys(chain(*(parsed.others for parsed in files), *keys))

        def load() -> dict[str, Any]:
            with detector:
                loaded = [parsed.load_others() for parsed in files]
            return joined_columns(loaded, counts, keys, ids)

        return cls(names, load if names else dict)

    def load(self) -> Mapping[str, Any]:
        """The columns as their files hold them, in NumPy's arrays or Arrow's."""
        if self._stored is None:
            self._stored, self._load = self._load(), dict
        return self._stored

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._arrays:
            self._arrays[name] = as_numpy(self.load()[name])
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<columns {listed(list(self._names))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_numpy(column: Any) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    from nearfield._io.readers import columns

    return columns.as_numpy(column)


def joined_columns(
    files: list[dict[str, Any]], counts: list[int], keys: list[dict[str, str]], ids: str | None
) -> dict[str, Any]:
    """From each file's columns, its number of rows, and what its folders' names add. `ids` names a column."""
    names = list(dict.fromkeys(chain(*files, *keys)))
    id_place = place_of(ids, names) if ids else None
    return {
        name: _column(name, [parsed.get(name) for parsed in files], counts, keys, place == id_place)
        for place, name in enumerate(names)
    }


def _column(
    name: str, pieces: list[Any], counts: list[int], keys: list[dict[str, str]], are_ids: bool
) -> Any:
    if all(isinstance(piece, np.ndarray) and piece.dtype == pieces[0].dtype for piece in pieces):
        return np.concatenate(pieces)
    import pyarrow as pa

    from nearfield._io.readers.columns import join_pieces

    for i, count in enumerate(counts):
        if pieces[i] is None:
            pieces[i] = Cells(pa.repeat(keys[i][name], count)) if name in keys[i] else count
    return join_pieces(name, pieces, are_ids)
