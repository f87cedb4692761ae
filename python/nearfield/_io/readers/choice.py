"""Decides which of a table's columns are the vectors."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from nearfield._io.readers.names import HOW, abbreviated, listed, place_of

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*")
_NUMBER = re.compile(rf"\s*({NUMBER}|[-+]?(nan|inf(inity)?))\s*", re.IGNORECASE | re.ASCII)
_NAME_OF_ID = re.compile(
    r"(?i:(.*[\W_])?ids?|(label|target)s?|unnamed: \d+|__index_level_\d+__)|.*[a-z](Id|ID)"
)
_NAME_OF_WHOLE_ID = re.compile(
    r"(.*[\W_])?(idx|index|key|label|class|target|cluster|category|token|mask)s?"
    r"|row|row[ _]?(id|num|number)|no\.?|#",
    re.IGNORECASE,
)
_NAME_OF_VECTORS = re.compile(
    r"(.*[\W_])?((embedding|emb|vector|vec)s?(_v?\d+|_b(ase)?64|_bytes|_blob)?|features)", re.IGNORECASE
)
OR_EMBED = ". To start from text, name its column with --embed (in Python, Map's embed=)"

# "unread" may hold vectors in a form that is not read, and "joined" has text and a number in each cell.
Kind = Literal["list", "number", "blank", "unread", "joined", "other"]

_Lengths = Callable[[int, bool], Counter[int]]


class Column(NamedTuple):
    """What all of a column's cells show."""

    name: str
    kind: Kind
    is_named: bool = True
    is_whole: bool = False  # by its type, or as it is written
    has_fractions: bool = False
    low: float = 0
    high: float = 0
    mean: float = 0  # if it is whole
    counts_rows: bool = False
    is_quoted: bool = False  # JSON's strings
    is_id: bool = False  # the user says so


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_name_of_id(name: str, has_fractions: bool = False) -> bool:
    """With fractions, such as `heat_index` and `NO` are measurements."""
    return bool(_NAME_OF_ID.fullmatch(name) or (not has_fractions and _NAME_OF_WHOLE_ID.fullmatch(name)))


def stem_of(name: str) -> str:
    """What the columns of a numbered series have in common. `numpy.savetxt` puts # before the first."""
    return re.sub(r"\d+", "0", name.casefold().lstrip("# "))


def find_columns(path: Path, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Each wanted text is a name or, failing that, names and ranges `first:last` separated by commas."""
    places: list[int] = []
    exact = {name: place for place, name in enumerate(names)}
    for text in wanted:
        if text in exact:
            places.append(exact[text])
            continue
        for item in [text] if place_of(text, names) is not None else text.split(","):
            ends = [item] if place_of(item, names) is not None else item.split(":", 1)
            first, last = place_of(ends[0], names), place_of(ends[-1], names)
            if first is None or last is None:
                absent = ends[0] if first is None else ends[-1]
                raise ValueError(f"{path} has no column {absent!r}. Its columns are {listed(names)}")
            if first > last:
                raise ValueError(f"{path} has {ends[0]!r} after {ends[1]!r}, so {item!r} is no range")
            places += range(first, last + 1)
    return places


def marking_ids(columns: list[Column], name: str | None) -> list[Column]:
    place = None if name is None else place_of(name, [column.name for column in columns])
    return [column._replace(is_id=True) if p == place else column for p, column in enumerate(columns)]


def choose_vectors(
    path: Path, columns: list[Column], wanted: Sequence[str], lengths: _Lengths
) -> tuple[list[int], list[str]]:
    """The places of the vectors' columns, and notes that announce a choice that the user did not make.

    `lengths` counts a column's lists by their length: all of them, or the first few.
    """
    if wanted:
        places = find_columns(path, [column.name for column in columns], wanted)
        if len(places) > 1 and (lists := [p for p in places if columns[p].kind == "list"]):
            raise ValueError(f"{path}: {columns[lists[0]].name!r} holds lists, so it must be chosen alone")
        return places, []
    numeric = [p for p, column in enumerate(columns) if column.kind == "number" and not _is_id(column, p)]
    lists = [place for place, column in enumerate(columns) if column.kind == "list"]
    if all(columns[place].is_whole for place in lists):
        _refuse_second_best(path, columns)
    if lists:
        reals = [place for place in numeric if columns[place].has_fractions]
        place = _list(path, columns, lists, _series(columns, numeric) or [reals] * (len(reals) > 2), lengths)
        return [place], [f"the vectors are the column {columns[place].name!r}"]

    places = _with_gaps(columns, _measurements(path, columns, numeric))
    is_whole = columns[places[0]].is_whole and not columns[places[0]].is_named
    if len(places) == 1 and any(c.kind == "other" and (c.is_named or is_whole) for c in columns):
        raise ValueError(  # the vectors are more likely in a form that was not recognised
            f"{path} has no column of [...] lists, and only one of numbers, {columns[places[0]].name!r}, "
            f"among {listed([column.name for column in columns])}. If that is the vectors, choose it {HOW}"
            + OR_EMBED
        )
    plural = "s" * (len(places) > 1)
    notes = [f"the vectors are {len(places):,} numeric column{plural}: {_ranges(columns, places)}"]
    if rest := sorted(set(range(len(columns))) - set(places)):
        notes.append(f"not in the vectors: {listed([columns[p].name for p in rest])}")
    return places, notes


def other_candidates(columns: list[Column], places: list[int]) -> list[str]:
    """The unchosen columns that could be vectors. A later file of the set must not add to them."""
    first, chosen = columns[places[0]], set(places)
    if first.kind == "list" and not first.is_whole:
        return []
    takes_all = first.kind != "list" and not _series(columns, places)
    return [
        column.name
        for place, column in enumerate(columns)
        if place not in chosen
        and (column.kind in ("list", "unread") or (takes_all and column.has_fractions))
        and not _is_id(column, place)
    ]


def _refuse_second_best(path: Path, columns: list[Column]) -> None:
    """Other numbers must not stand in for vectors that cannot be read."""
    for column in columns:
        if column.kind == "joined":
            raise ValueError(
                f"{path} has, in {column.name!r}, numbers joined to other text, so its cells may be parted "
                f"wrongly. Give --delimiter (in Python, delimiter=), or choose the vectors {HOW}"
            )
        is_likely = column.kind in ("blank", "other") and _NAME_OF_VECTORS.fullmatch(column.name)
        if is_likely or column.kind == "unread":
            fault = "is empty from row 1 on" if column.kind == "blank" else "does not hold plain lists"
            raise ValueError(
                f"{path}: column {column.name!r} seems meant for the vectors, but {fault}. "
                f"If others are the vectors, choose them {HOW}"
            )


def _list(
    path: Path,
    columns: list[Column],
    lists: list[int],
    series: list[list[int]],
    lengths: _Lengths,
) -> int:
    """Lists of ids, and lists of many lengths such as tags, give way to those that are more like vectors."""
    likely = [place for place in lists if not _is_id(columns[place], place)]
    if not likely:
        names = listed([columns[place].name for place in lists])
        raise ValueError(f"{path} has lists only of ids or labels, in {names}. Choose the vectors {HOW}")
    if len(likely) == 1 and not series:
        return likely[0]
    tallies = {place: lengths(place, len(likely) > 1) or Counter([0]) for place in likely}
    width = {place: tally.most_common(1)[0][0] for place, tally in tallies.items()}
    even = [p for p, tally in tallies.items() if 10 * tally[width[p]] >= 9 * tally.total()]

    def gives_way(p: int) -> bool:
        is_lesser = (columns[p].is_whole or (width[p] < width[e] and not columns[e].is_whole) for e in even)
        return p not in even and not _NAME_OF_VECTORS.fullmatch(columns[p].name) and any(is_lesser)

    likely = [place for place in likely if not gives_way(place)]
    first = columns[likely[0]]
    series = [
        places
        for places in series
        if not _NAME_OF_VECTORS.fullmatch(first.name)
        and (len(places) > width[likely[0]] or (first.is_whole and columns[places[0]].has_fractions))
    ]
    if len(likely) > 1 or series:
        choices = [f"{columns[p].name!r} ({width[p]:,} values)" for p in likely]
        choices += [_ranges(columns, places) for places in series]
        raise ValueError(f"{path} has several columns of vectors: {abbreviated(choices)}. Choose {HOW}")
    return likely[0]


def _is_id(column: Column, place: int) -> bool:
    if column.is_id:
        return True
    if column.is_named:
        return is_name_of_id(column.name, column.has_fractions)
    return place == 0 and column.is_whole and column.counts_rows


def _series(columns: list[Column], places: list[int]) -> list[list[int]]:
    by_stem = defaultdict(list)
    for place in places:
        if columns[place].is_named:
            by_stem[stem_of(columns[place].name)].append(place)
    groups = [group for group in by_stem.values() if len(group) > 2]
    for group in groups:  # x, x.1, x.2, as a repeated name is made distinct
        first, before = columns[group[0]], columns[group[0] - 1]
        is_alike = group[0] - 1 in places and before.is_whole == first.is_whole
        if is_alike and re.fullmatch(rf"{re.escape(before.name)}(\.1|_{group[0]})", first.name):
            group.insert(0, group[0] - 1)
    return groups


def _with_gaps(columns: list[Column], places: list[int]) -> list[int]:
    """Adds the columns that belong with these but lack their numbers, so that the fault is reported."""
    stems = Counter(stem_of(columns[place].name) for place in places if columns[place].is_named)
    gaps = [
        place
        for place, column in enumerate(columns)
        if (column.is_named and stems[stem_of(column.name)] > 1)
        or (column.kind == "blank" and not column.is_named and places[0] < place < places[-1])
    ]
    return sorted({*places, *gaps})


def _measurements(path: Path, columns: list[Column], numeric: list[int]) -> list[int]:
    """A numbered series such as x0, x1, ... or else all the columns, unless some look like labels."""
    if not numeric:
        names = listed([column.name for column in columns])
        hint = OR_EMBED * any(column.kind == "other" for column in columns)
        raise ValueError(
            f"{path} has no column of lists, and no numeric ones but ids or labels: {names}{hint}"
        )
    groups = _series(columns, numeric)
    if len(groups) == 1 and 2 * len(groups[0]) > len(numeric):
        return groups[0]
    if len(groups) < 2:
        odd = [p for p in numeric if columns[p].is_whole and columns[p].low < columns[p].high]
        odd = _odd_ends(columns, numeric) if all(columns[p].is_whole for p in numeric) else odd
        if not all(columns[p].is_quoted for p in numeric):
            odd = sorted({*odd, *(p for p in numeric if columns[p].is_quoted)})
        if not odd:
            return numeric
        groups = [sorted(set(numeric) - set(odd))]
        doubt = f"numbers that may be ids or labels, in {listed([columns[p].name for p in odd])}"
    else:
        doubt = "several series of numeric columns"
    choices = " or ".join(_ranges(columns, places) for places in [*groups, numeric] if places)
    raise ValueError(f"{path} has {doubt}. Choose the vectors {HOW}: {choices}")


def _odd_ends(columns: list[Column], numeric: list[int]) -> list[int]:
    """Among whole numbers with no names, as in copies of MNIST, an id or a label has a scale of its own."""
    highs = [columns[place].high for place in numeric[1:-1] if columns[place].high > columns[place].low]
    if len(highs) < 8 or columns[numeric[0]].is_named:
        return []

    def is_odd(column: Column) -> bool:
        is_spread = 0 < column.high - column.low < 4 * (column.mean - column.low)  # unlike a corner's pixel
        return is_spread and not median(highs) / 8 <= column.high <= 8 * max(highs)

    return [place for place in (numeric[0], numeric[-1]) if is_odd(columns[place])]


def _ranges(columns: list[Column], places: list[int]) -> str:
    """As `find_columns` reads them."""
    pieces = []
    for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        names = [columns[place].name for _, place in run]
        pieces += [f"{names[0]}:{names[-1]}"] if len(names) > 4 else names
    return repr(",".join(pieces))
