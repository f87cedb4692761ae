"""The columns that go with the vectors: their names in the results, and which of them name topics."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nearfield._embed import as_texts
from nearfield._io.readers import as_numpy
from nearfield._report.colors import span_of
from nearfield._report.statistics import column_stats, names_classes, obvious_classes, obvious_text
from nearfield._report.text import one_line


def _renamed(names: list[str], own: Iterable[str]) -> dict[str, str]:
    """A name gets a suffix where it clashes, letter case aside, with one of `own` or an earlier one."""
    taken, wanted, renamed = set(own), {name.lower() for name in names}, {}
    for name in names:
        new = name or "unnamed"
        while new.lower() in taken or (new != name and new.lower() in wanted):
            new += "_input"
        taken.add(new.lower())
        renamed[name] = new
    return renamed


def _is_plain(column: Any) -> bool:
    """Lists, structs and bytes, such as images, are shown only when they are asked for."""
    return isinstance(column, np.ndarray) or not re.search(r"^(?!dictionary).*<|binary", str(column.type))


def _as_array(column: Any) -> np.ndarray:
    """Decimals become floats, times in a zone those of UTC, and durations seconds: all can colour a map."""
    if isinstance(column, np.ndarray):
        return column
    if getattr(column.type, "tz", None):
        column = column.cast(f"timestamp[{column.type.unit}]")
    values = as_numpy(column.cast("float64") if getattr(column.type, "scale", 0) > 0 else column)
    return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values


class RowColumns:
    """The input's columns in NumPy's arrays or Arrow's, after "label" if there are `labels`.

    They go by their names in the results, where `reserved` are taken. `text` stands for a row, and
    `images` holds its image.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        labels: Any = None,
        text: str | None = None,
        reserved: Collection[str] = (),
        images: str | None = None,
    ) -> None:
        self.has_labels, self._reserved = labels is not None, reserved
        self.stored: dict[str, Any] = {"label": labels} if self.has_labels else {}
        self.names = _renamed(list(columns), [*reserved, *self.stored])
        self.stored |= {new: columns[name] for name, new in self.names.items()}
        self._arrays: dict[str, np.ndarray] = {}
        self.stats = {
            name: column_stats(self[name])
            for name, values in self.stored.items()
            if _is_plain(values) and len(values)
        }
        self.images = None if images is None else self.find("images", images)
        others = {name: found for name, found in self.stats.items() if name != self.images}
        self.text = obvious_text(others) if text is None else self.find("text", text)
        self._has_words = text is not None or (self.text is not None and not self.stats[self.text].is_codes)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = _as_array(self.stored[name])
        return self._arrays[name]

    def heading(self, name: str) -> str:
        """A column's name on the page and the picture, with the unit that its array has."""
        column = self.stored.get(name)
        if getattr(getattr(column, "type", None), "tz", None):
            return f"{name} (UTC)"
        return f"{name} (s)" if str(getattr(column, "type", "")).startswith("duration") else name

    def arguments(self) -> dict[str, Any]:
        """Those that make these columns again."""
        given = {name: self.stored[new] for name, new in self.names.items()}
        text, images = (
            next((name for name, new in self.names.items() if new == own), own)
            for own in (self.text, self.images)
        )
        labels = self.stored["label"] if self.has_labels else None
        return {
            "columns": given,
            "labels": labels,
            "text": text,
            "reserved": self._reserved,
            "images": images,
        }

    @property
    def renamed(self) -> dict[str, str]:
        return {name: new for name, new in self.names.items() if name != new}

    def find(self, option: str, wanted: str, results: Iterable[str] = ()) -> str:
        """The column that the user means, or one of these `results`. The input's names come first."""
        choices = {self.found(name): self.found(name) for name in results}
        choices |= {name: name for name in self.stored} | self.names
        alike = [name for name in choices if name.strip().lower() == wanted.strip().lower()]
        if wanted in choices or len(alike) == 1:
            return choices[wanted if wanted in choices else alike[0]]
        listed = ", ".join(one_line(name, 80) for name in choices)
        rule = f"must be one of: {listed}" if choices else "the input has no columns besides its vectors"
        raise ValueError(f"{option} is {wanted!r}, but {rule}")

    def found(self, name: str) -> str:
        """The name of one of our results, which gives way to the input's."""
        taken = {other.lower() for other in self.stored}
        while name in taken:
            name += "_found"
        return name

    def texts_to_embed(self, wanted: str) -> list[str]:
        name = self.find("embed", wanted)
        return as_texts(f"the column {name!r}", self[name].tolist())

    def for_naming(self, color: str | None = None) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The texts that name topics or, without any, the classes."""
        if self.text is not None and self._has_words:
            return self[self.text], None
        for name in (color, "label" if self.has_labels else None, obvious_classes(self.stats)):
            if name is not None and name in self.stats:
                values = self[name]
                if values.dtype.kind not in "mM" and not span_of(values, names_classes(name)):
                    return None, values
        return None, None
