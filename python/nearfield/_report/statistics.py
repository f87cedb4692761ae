"""Statistics of the input's columns, which pick the default colouring and text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nearfield._report.palette import PALETTE
from nearfield._report.rows import sample
from nearfield._report.text import as_text

_CODE = re.compile(r"(?=.*\d)[!-~]+")
_TIME_OR_LIST = re.compile(
    r"""\d{4}-\d\d-\d\d[ T]\d\d:\S*( \S+)?|(\w+\()?\[\s*([-\d.'"\[].*|np\..*)?\](\)|, .*\))?""", re.S
)
_CLASSES = re.compile(r"(.*[\W_])?(labels?|class|category|cluster|topic)(_input|_metadata)?", re.I)
_ID = re.compile(r"(?i:(.*[\W_])?(uu|gu)?id|key)|.*[a-z](Id|ID)")


def names_ids(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def names_classes(name: str) -> bool:
    """Whether the whole numbers in a column of this name stand for things, and measure nothing."""
    return bool(_CLASSES.fullmatch(name)) or names_ids(name)


@dataclass(frozen=True)
class ColumnStats:
    """What a column holds, judged by a sample of its rows."""

    is_text: bool  # and not a CSV file's spelling of times or lists
    filled: float  # the share of rows with a value
    distinct: int
    repeats: float  # rows for each distinct value
    length: float  # characters a row, with each space counted tenfold, so that prose beats ids and hashes
    is_codes: bool  # most values are one word with a digit in it, or mostly digits, as ids and dates are

    @property
    def has_classes(self) -> bool:
        return self.distinct >= 2 and self.repeats >= 3

    @property
    def has_few_classes(self) -> bool:
        return self.has_classes and self.distinct <= len(PALETTE)


def _is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) or sum(map(str.isdigit, text[:200])) > sum(
        map(str.isalpha, text[:200])
    )


def column_stats(values: np.ndarray) -> ColumnStats:
    some = values[sample(len(values), 2000)].tolist()
    texts = [text for text in map(as_text, some) if text]

    def most(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(text)) for text in texts) > len(texts)

    return ColumnStats(
        is_text=any(isinstance(value, str) for value in some) and not most(_TIME_OR_LIST.fullmatch),
        filled=len(texts) / len(some),
        distinct=len(set(texts)),
        repeats=len(texts) / max(len(set(texts)), 1),
        length=sum(len(text) + 9 * text.count(" ") for text in texts) / len(some),
        is_codes=most(_is_code),
    )


def obvious_classes(stats: Mapping[str, ColumnStats]) -> str | None:
    """A column named as labels are, or else the only one that holds a few named classes."""
    usable = [name for name, found in stats.items() if found.has_classes and found.filled >= 0.5]
    named = [name for name in usable if re.fullmatch("labels?|class|category|target|topic", name, re.I)]
    few = [name for name in usable if stats[name].is_text and stats[name].has_few_classes]
    return named[0] if named else few[0] if len(few) == 1 else None


def obvious_text(stats: Mapping[str, ColumnStats]) -> str | None:
    """The wordiest column of text, preferring those that tell rows apart."""
    merits = {
        name: (not found.has_classes, not found.is_codes, found.length)
        for name, found in stats.items()
        if found.is_text and not found.has_few_classes
    }
    return max(merits, key=merits.__getitem__, default=None)
