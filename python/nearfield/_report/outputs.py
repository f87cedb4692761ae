"""What a map shows, settled before the computing starts, and the writing of its picture, page and table."""

import re
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.progress import Reporter
from nearfield._io.readers import as_numpy
from nearfield._neighbors.graph import NeighborGraph
from nearfield._report.data import MapData
from nearfield._report.statistics import column_stats, obvious_classes, obvious_text
from nearfield._report.text import one_line

_NEEDS = {"map.parquet": "pyarrow"}
_WRITERS = {"map.png": "picture", "map.html": "page", "map.parquet": "table"}
_OWN_COLUMNS = ("x", "y", "cluster", "neighbors")


def _renamed(names: list[str], own: list[str]) -> dict[str, str]:
    """A name gets a suffix where it clashes, letter case aside, with one of `own` or an earlier one."""
    taken, wanted, renamed = set(own), {name.lower() for name in names}, {}
    for name in names:
        new = name or "unnamed"
        while new.lower() in taken or (new != name and new.lower() in wanted):
            new += "_input"
        taken.add(new.lower())
        renamed[name] = new
    return renamed


def _column_named(option: str, wanted: str, choices: Mapping[str, str]) -> str:
    alike = [name for name in choices if name.strip().lower() == wanted.strip().lower()]
    if wanted in choices or len(alike) == 1:
        return choices[wanted if wanted in choices else alike[0]]
    listed = ", ".join(one_line(name, 80) for name in choices)
    rule = f"must be one of: {listed}" if choices else "the input has no columns besides its vectors"
    raise ValueError(f"{option} is {wanted!r}, but {rule}")


def _is_plain(column: Any) -> bool:
    """Lists, structs and bytes, such as images, are shown only when they are asked for."""
    return isinstance(column, np.ndarray) or not re.search(r"^(?!dictionary).*<|binary", str(column.type))


def _shown(column: Any) -> np.ndarray:
    has_decimals = getattr(getattr(column, "type", None), "scale", 0) > 0
    return as_numpy(column.cast("float64") if has_decimals else column)


class MapOutputs:
    """Columns go by their names in map.parquet, where "cluster" and "label" are the command's own."""

    def __init__(
        self, arguments: Namespace, title: str, columns: Mapping[str, Any], labels: np.ndarray | None
    ) -> None:
        self.title = title
        self.columns: dict[str, Any] = {} if labels is None else {"label": labels}  # NumPy's or Arrow's
        self.own_classes = [*self.columns, "cluster"]
        self.names = _renamed(list(columns), [*_OWN_COLUMNS, *self.columns])
        self.columns |= {new: columns[name] for name, new in self.names.items()}
        stats = {
            name: column_stats(_shown(values)) for name, values in self.columns.items() if _is_plain(values)
        }
        choices = {name: name for name in self.columns} | self.names
        if arguments.color is not None:
            self.color = _column_named("--color", arguments.color, {"cluster": "cluster"} | choices)
        else:
            self.color = "label" if labels is not None else obvious_classes(stats) or "cluster"
        if arguments.text is not None:
            self.text: str | None = _column_named("--text", arguments.text, choices)
        else:
            self.text = obvious_text(stats)
        self.shown = [name for name in self.columns if name in (*stats, self.color, self.text)]
        self.files = [name for name in _WRITERS if name not in _NEEDS or find_spec(_NEEDS[name])]
        self.n_dots: int | None = None

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Says what will be missing, and imports the writers on another thread during the block."""
        for name, package in _NEEDS.items():
            if name not in self.files:
                warnings.warn(f"{name} will not be written, because {package} is not installed", stacklevel=1)
        if not find_spec("matplotlib"):
            raise RuntimeError("the map command needs matplotlib, which is not installed")
        with ThreadPoolExecutor(1) as importer:
            for name in self.files:  # a failure here comes again, where the writer is used
                importer.submit(import_module, f"nearfield._report.{_WRITERS[name]}")
            yield

    @contextmanager
    def writing(
        self, folder: Path, layout: np.ndarray, clusters: np.ndarray, graph: NeighborGraph, reporter: Reporter
    ) -> Iterator[None]:
        """Other threads write these files, while the block writes the other results."""
        from nearfield._report.page import write_page
        from nearfield._report.picture import write_picture

        data = MapData(
            self.title,
            layout,
            graph,
            columns={name: _shown(self.columns[name]) for name in self.shown},
            text=self.text,
            color=self.color,
            classes=self.own_classes,
            clusters=clusters,
        )
        with ExitStack() as stack:
            if "map.parquet" in self.files:
                from nearfield._report.table import TableWriter, row_groups

                groups = row_groups(layout, clusters, graph, self.columns)
                table = stack.enter_context(TableWriter(folder / "map.parquet", groups, len(layout)))
            page = stack.enter_context(ThreadPoolExecutor(1)).submit(write_page, folder / "map.html", data)
            with reporter.stage("drawing") as progress:
                write_picture(folder / "map.png", data, progress)
            with reporter.stage("writing"):
                yield
                self.n_dots = page.result().n_rows
            if "map.parquet" in self.files:
                with reporter.stage("table") as progress:
                    table.finish(progress)

    def report(self) -> dict[str, Any]:
        renamed = {name: new for name, new in self.names.items() if name != new}
        return {"color": self.color, "text": self.text, "page_rows": self.n_dots, "renamed": renamed}

    def summary(self, folder: Path, n_rows: int) -> str:
        sampled = f"a sample of {self.n_dots:,} rows" if self.n_dots and self.n_dots < n_rows else "every row"
        renamed = "".join(
            f"; the input's {one_line(name, 40)} is {one_line(new, 60)}"
            for name, new in self.report()["renamed"].items()
        )
        about = {
            "map.png": f"the picture, coloured by {one_line(self.color, 40)}",
            "map.html": f"{sampled} to explore"
            + (f", with text from {one_line(self.text, 40)}" if self.text else ""),
            "map.parquet": f"each row's position, cluster and neighbours{renamed}",
        }
        return "\n".join(f"  {folder / name}{' ' * (13 - len(name))}{about[name]}" for name in self.files)
