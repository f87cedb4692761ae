"""A search's results as a table, or as a file that other programs read."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from nearfield._neighbors import Neighbors

_NPZ_FORMAT = 1


def _columns(found: Neighbors) -> dict[str, np.ndarray]:
    """A row for each neighbour that was found. Queries count from 0, as rows do, and ranks from 1."""
    query, place = np.nonzero(found.indices >= 0)
    return {
        "query": query,
        "rank": place + 1,
        "id": found.indices[query, place],
        "distance": found.distances[query, place],
    }


def print_table(found: Neighbors) -> None:
    columns = _columns(found)
    print(*columns, sep="\t")
    for row in zip(*columns.values(), strict=True):
        print(*row, sep="\t")


def _write_npz(path: Path, found: Neighbors, metric: str) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add .npz to .NPZ
        np.savez(
            file, indices=found.indices, distances=found.distances, metric=metric, format_version=_NPZ_FORMAT
        )


def _write_parquet(path: Path, found: Neighbors, metric: str) -> None:
    import duckdb

    try:
        with duckdb.connect() as database:
            database.register("found", _columns(found))
            database.table("found").write_parquet(str(path.absolute()))
    except duckdb.IOException as error:
        raise OSError(str(error)) from None


WRITERS: dict[str, Callable[[Path, Neighbors, str], None]] = {".npz": _write_npz, ".parquet": _write_parquet}
