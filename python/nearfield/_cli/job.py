"""What the commands that compute share: reading the input, the ranks, and writing the results."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nearfield
from nearfield._binding.call import collective_call, describe_device
from nearfield._binding.column_names import NamedRows
from nearfield._binding.progress import reporter
from nearfield._binding.ranks import Ranks
from nearfield._binding.sparse_rows import is_sparse
from nearfield._embed import embed, model_name
from nearfield._index.texts import Provenance
from nearfield._io.output import refuse_to_mix, refuse_to_replace, staged, stale_results, write_report
from nearfield._io.readers import (
    Columns,
    Request,
    as_numpy,
    files_of,
    has_columns,
    is_text,
    read_labels,
    read_metadata,
    read_set,
)
from nearfield._map.columns import RowColumns
from nearfield._report.text import as_text

_REPORTED = ("metric", "seed", "device", "threads", "memory_limit")
_OTHER_INPUTS = ("labels", "metadata", "tune_queries", "against", "graph", "index")
_WHY_DENSE = {
    "index": "an index keeps a code for every value of a row",
    "search": "an index compares every value of a query",
    "duplicates": "it groups them around dense centres (map finds duplicates among sparse rows too)",
}
_NO_VECTORS = np.empty((0, 0), np.float32)


def inputs(arguments: Namespace) -> Iterator[Path]:
    values = vars(arguments)
    for path in [*values.get("files", ()), *(values.get("show") or ()), *map(values.get, _OTHER_INPUTS)]:
        if isinstance(path, Path):
            yield from files_of(path)


def named_rows(dataset: nearfield.Dataset) -> NamedRows:
    return NamedRows(dataset.vectors, dataset.feature_names)


def request_of(arguments: Namespace, **more: Any) -> Request:
    text = {name: getattr(arguments, name) for name in ("delimiter", "header", "skip", "encoding")}
    return replace(Request(arguments.column or (), **text), **more)


def side_request(arguments: Namespace) -> Request:
    """For labels and metadata. Where the vectors are text too, the options about its layout are theirs."""
    if any(is_text(file) for path in arguments.files for file in files_of(path)):
        return Request(encoding=arguments.encoding)
    return request_of(arguments, columns=())


def _is_reordered(*columns: Any) -> bool:
    first, second = (list(map(str, as_numpy(column).tolist())) for column in columns)
    return first != second and sorted(first) == sorted(second)


def _with_columns(dataset: nearfield.Dataset, columns: dict[str, Any]) -> nearfield.Dataset:
    return replace(dataset, columns=Columns(columns, columns.copy))


class Job:
    """A command that turns a file of vectors into results. Only the root, rank 0, writes them.

    With `reads_columns`, the root's dataset has the input's other columns and those of --metadata. With
    --embed or --query there are no vectors at first, so that all else is checked before the slow encoding.
    """

    def __init__(self, arguments: Namespace, reads_columns: bool = False, width: int | None = None) -> None:
        self.started = time.perf_counter()
        self.arguments = arguments
        self.ranks: Ranks | None = arguments.ranks
        self.is_root = not self.ranks or self.ranks.rank == 0
        self.reporter = reporter()
        self.common: dict[str, Any] = {
            "device": arguments.device,
            "memory_limit": arguments.memory_limit,
            "n_jobs": arguments.threads,
            "verbose": self.reporter,
        }
        self.report: dict[str, Any] = {"version": nearfield.__version__, "command": arguments.command}
        self.warnings: list[str] = []
        device = describe_device(arguments.device) if self.is_root else None  # the others have other GPUs
        self._embeds: str | None = getattr(arguments, "embed", None)
        self._ids: str | None = getattr(arguments, "id", None)
        self._model = model_name(arguments.model) if self._embeds else None
        self.dataset = nearfield.Dataset(_NO_VECTORS)
        if arguments.files:
            request = request_of(arguments, loads_others=reads_columns and self.is_root, ids=self._ids)
            request = replace(request, width=width)
            self.dataset = self._read(arguments.files, request, self._embeds)
        if reads_columns:
            self.dataset = _with_columns(self.dataset, self._with_metadata(self.columns_of(self.dataset)))
        self.report |= {
            "input": {"path": str(arguments.file), "column": arguments.column, "notes": self.dataset.notes},
            "device": device,
            "ranks": self.ranks.size if self.ranks else 1,
            "settings": {name: value for name, value in vars(arguments).items() if name in _REPORTED},
        }
        self.use(self.dataset.vectors)

    def _read(self, paths: list[Path], request: Request, embedded: str | None) -> nearfield.Dataset:
        with self.reporter.stage("reading"), self.plain_warnings():
            self._allow_signals(True)
            if embedded:
                from nearfield._io.readers.texts import read_texts

                columns, notes = read_texts(paths, embedded, request)
                dataset = _with_columns(nearfield.Dataset(_NO_VECTORS, notes=tuple(notes)), columns)
            else:
                dataset = read_set(paths, request)
            self._allow_signals(False)
        for note in dataset.notes:
            self.reporter.write(note)
        job = "index" if getattr(self.arguments, "index", None) is True else self.arguments.command
        if is_sparse(dataset.vectors) and job in _WHY_DENSE:
            raise ValueError(
                f"{paths[0]} holds sparse rows, but they must be dense, since {_WHY_DENSE[job]}. In Python, "
                "nearfield.PCA makes dense rows of them"
            )
        return dataset

    def read_other(
        self, path: Path, column: list[str] | None = None, reads_columns: bool = False
    ) -> nearfield.Dataset:
        """A second set, whose vectors or texts are where the input's are, unless `column` names them."""
        wanted = column or (self.arguments.column if has_columns(path) else None)
        request = request_of(self.arguments, columns=wanted or (), loads_others=reads_columns, ids=self._ids)
        return self._read([path], request, self._embeds and (column or [self._embeds])[0])

    def columns_of(self, dataset: nearfield.Dataset) -> dict[str, Any]:
        """The other ranks have no use for them, but to check the options that name texts to embed."""
        assert isinstance(dataset.columns, Columns)
        return dict(dataset.columns.load()) if self.is_root or self._embeds else {}

    def _count_rows(self, columns: Mapping[str, Any]) -> int:
        return len(next(iter(columns.values()))) if self._embeds else int(self.dataset.vectors.shape[0])

    def _with_metadata(self, columns: dict[str, Any]) -> dict[str, Any]:
        if not (path := self.arguments.metadata) or not (self.is_root or self._embeds):
            return columns
        request = replace(side_request(self.arguments), ids=self._ids)
        for name, values in read_metadata(path, self._count_rows(columns), request).items():
            if name in columns and _is_reordered(columns[name], values):
                raise ValueError(
                    f"{path} has the input's values of {name!r} in another order, "
                    "but is joined by row: sort it as the vectors are"
                )
            while name in columns:
                name += "_metadata"
            columns[name] = values
        return columns

    def read_labels(self) -> np.ndarray | None:
        if not self.arguments.labels or not (self.is_root or self._embeds):
            return None
        n_rows = self._count_rows(self.columns_of(self.dataset))
        return read_labels(self.arguments.labels, n_rows, request=side_request(self.arguments))

    def row_columns(self, labels: np.ndarray | None = None) -> RowColumns:
        text = (self.arguments.text or self._embeds) if self.is_root else None
        return RowColumns(self.columns_of(self.dataset), labels, text)

    def use(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        rows, columns = vectors.shape
        self.report["input"] |= {"rows": rows, "columns": columns, "type": vectors.dtype.name}

    @property
    def named_rows(self) -> NamedRows:
        return NamedRows(self.vectors, self.dataset.feature_names)

    def encode(self, texts: list[str], model: str | None, are_queries: bool = False) -> np.ndarray:
        with collective_call(comm=self.ranks, **self.common) as call:
            return embed(call, texts, model_name(model), are_queries)

    def encode_queries(self, dataset: nearfield.Dataset, column: str) -> np.ndarray:
        texts = RowColumns(self.columns_of(dataset)).texts_to_embed(column)
        return self.encode(texts, self.arguments.model, are_queries=True)

    def embed(self, columns: RowColumns, others: RowColumns | None = None) -> np.ndarray | None:
        """Makes the vectors, if --embed asks for that, and returns those of `others`. The sets are encoded
        together, so that a text in both gets one vector."""
        if not self._embeds:
            return None
        texts, more = (
            columns.texts_to_embed(self._embeds),
            others.texts_to_embed(self._embeds) if others else [],
        )
        vectors = self.encode(texts + more, self.arguments.model)
        self.use(vectors[: len(texts)])
        self.report["embed"] = {"column": self._embeds, "model": self._model}
        return vectors[len(texts) :] if others else None

    def _allow_signals(self, allowed: bool) -> None:
        if self.ranks:
            self.ranks.interruptible = allowed

    def continues_as_root(self) -> bool:
        """Ends the collective work. Other ranks wait here for the root, which learns if they are stopped."""
        if self.ranks and self.is_root:
            self.reporter.on_progress = partial(self.ranks.barrier, "writing", False)
            self._allow_signals(True)
        elif self.ranks:
            while not self.ranks.barrier("writing"):
                pass
        return self.is_root

    @contextmanager
    def _monitoring(self) -> Iterator[None]:
        """Enter once all of the inputs have been opened. Warnings are shown as plain lines."""
        self.arguments.detector.check()
        self.arguments.detector.keep_only_mapped()
        self.reporter.on_progress = self.arguments.detector.check
        with self.plain_warnings():
            yield

    def _finish(self) -> None:
        self.arguments.detector.check()
        if self.ranks and self.is_root:
            self._allow_signals(False)
            self.ranks.barrier("writing", True)

    @contextmanager
    def staging(self, destination: Path, *names: str) -> Iterator[Path]:
        """Yields the folder to write in."""
        with (
            self._monitoring(),
            staged(destination, *names) if self.is_root else nullcontext(destination) as folder,
        ):
            yield folder
            self._finish()

    @contextmanager
    def printing(self) -> Iterator[Path]:
        """In place of `staging`, for results that go to standard output after the block."""
        with self._monitoring():
            yield Path()
            self._finish()

    @contextmanager
    def plain_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = self._show_warning
            yield

    @contextmanager
    def output(self, *names: str) -> Iterator[Path]:
        """Yields the folder in which to write the named files. The report joins them at the end, and an
        earlier run's other results are removed."""
        if self.is_root:
            refuse_to_replace(inputs(self.arguments), (self.arguments.output / name for name in names))
        with self.staging(self.arguments.output, *names, "report.json") as folder:
            if self.is_root:
                refuse_to_mix(self.arguments.output, self.arguments.command, [*names, "report.json"])
            yield folder
            if not self.is_root:
                return
            seconds = self.reporter.seconds | {"total": time.perf_counter() - self.started}
            self.report |= {
                "seconds": {stage: round(taken, 4) for stage, taken in seconds.items()},
                "notes": self.reporter.notes,
                "warnings": self.warnings,
            }
            stale = stale_results(self.arguments.output, folder, inputs(self.arguments))
            write_report(folder, self.report)
        for path in stale:
            path.unlink(missing_ok=True)
            self.reporter.write(f"removed {path}, which belonged to the earlier results")

    def _show_warning(self, message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in self.warnings:
            self.warnings.append(str(message))
            self.reporter.write(f"warning: {message}")

    def find_neighbors(self, k: int) -> nearfield.NeighborGraph:
        settings = {name: getattr(self.arguments, name) for name in ("metric", "recall", "checkpoint")}
        return nearfield.knn_graph(
            self.vectors, k, random_state=self.arguments.seed, comm=self.ranks, **settings, **self.common
        )

    def build_index(
        self, path: Path, columns: RowColumns | None, id_column: str | None = None, **settings: Any
    ) -> nearfield.Index:
        shared = {"metric": self.arguments.metric, "random_state": self.arguments.seed}
        index = nearfield.Index(self.named_rows, **shared, **settings, **self.common)
        ids = settings["ids"] if id_column else np.arange(len(index))
        self.save_index(index, path, columns, ids, id_column)
        return index

    def save_index(
        self,
        index: nearfield.Index,
        path: Path,
        columns: RowColumns | None,
        ids: Any,
        id_column: str | None = None,
    ) -> None:
        """It keeps the text of `columns`, whose rows have these `ids`, for the search command to print."""
        texts, text_column = None, None
        if columns and columns.text is not None:
            texts = list(map(as_text, columns[columns.text].tolist()))
            text_column = None if self._embeds and not self.arguments.text else columns.arguments()["text"]
        with self.reporter.stage("writing"):
            index._save_for_commands(path, ids, texts, Provenance(self._model, text_column, id_column))

    def summary(self, verb: str) -> str:
        rows, columns = self.report["input"]["rows"], self.report["input"]["columns"]
        device, seconds = self.report["device"], time.perf_counter() - self.started
        named = self.arguments.device
        where = named if "," in named else device["device"]
        if self.ranks:
            where = f"{self.ranks.size} ranks, the first on {where}"
        elif named == "all" and where != "cpu":
            where = "every GPU"
        return f"{verb} {rows:,} x {columns:,} on {where} ({device['model']}) in {seconds:.1f} s"
