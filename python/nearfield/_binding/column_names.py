"""The names of a table's columns, by which a later table's are put in the same order."""

from collections.abc import Sequence
from ctypes import Array as CArray
from ctypes import c_char_p
from typing import Any, NamedTuple, TypeAlias

from nearfield._binding.frameworks import Array, framework_of
from nearfield._binding.sparse_rows import is_sparse

Names: TypeAlias = tuple[str, ...] | None

_SHOWN = 5


class NamedRows(NamedTuple):
    """Rows with a name for each column, or None. `Index` and `knn` take one as they take a data frame."""

    rows: Array
    names: Sequence[str] | None


def with_names(value: Any) -> tuple[Array, Names]:
    """The rows, and the names that a data frame, an Arrow table or a `NamedRows` gives their columns."""
    if isinstance(value, NamedRows):
        value, names = value
    else:
        names = getattr(value, "column_names" if hasattr(value, "num_rows") else "columns", None)
    if names is None or tuple(getattr(value, "shape", ()))[1:] != (len(names),):
        return value, None
    return value, tuple(map(str, names))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdigit() for name in names)


def align_columns(name: str, value: Any, wanted: Names, owner: str) -> Array:
    """The rows, with their columns in the order `wanted`. Where either side has no names, they stay.

    pandas numbers columns that have no names, so numbers count only where both sides have the same ones.
    """
    rows, names = with_names(value)
    if names is None or wanted is None or names == wanted:
        return rows
    places, known = {column: place for place, column in enumerate(names)}, set(wanted)
    if places.keys() != known:
        if _are_numbers(names) or _are_numbers(wanted):
            return rows
        faults = {
            "it lacks": [column for column in wanted if column not in places],
            "it also has": [column for column in places if column not in known],
        }
        details = "; ".join(f"{fault} {_listed(columns)}" for fault, columns in faults.items() if columns)
        raise ValueError(f"{name} must have the columns of {owner}, in any order, but {details}")
    if not len(names) == len(wanted) == len(places):
        raise ValueError(f"{name} has its columns in another order than {owner}, and some share a name")
    order = [places[column] for column in wanted]
    return (
        rows.tocsr()[:, order]
        if is_sparse(rows)
        else framework_of(rows).adopt(name, rows).take(order, axis=1)
    )


def to_c(names: Sequence[str] | None, count: int) -> "CArray[c_char_p] | None":
    """UTF-8, but for the null character, which takes two bytes as in Java."""
    if names is None:
        return None
    if len(names) != count:
        raise ValueError(f"there are {len(names)} names for {count} columns")
    encoded = [name.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80") for name in names]
    return (c_char_p * len(encoded))(*encoded)


def from_c(names: Any, count: int) -> Names:
    if not names:
        return None
    return tuple(name.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass") for name in names[:count])
