"""The search index."""

import ctypes
import sys
from collections.abc import Sized
from ctypes import pointer, sizeof
from typing import Any

from nearfield._binding import abi, column_names, limits
from nearfield._binding.arguments import (
    Devices,
    FilePath,
    RandomState,
    file_path,
    integer,
    metric_code,
    optional_count,
    real,
    seed,
)
from nearfield._binding.arrays import IDS, ROWS, Operand
from nearfield._binding.call import Call, run_without_callback
from nearfield._binding.frameworks import Array, to_host, torch_stream, view_dense_tensor
from nearfield._binding.owned import Owner
from nearfield._index.texts import IndexTexts
from nearfield._io.container import file_call, load_bytes, save_with, saved_bytes
from nearfield._neighbors.exact import Neighbors
from nearfield._neighbors.graph import NeighborGraph

_SEARCH_OPTIONS_SIZE = sizeof(abi.SearchOptions)
_FLOAT32, _INT64 = abi.TYPES["float32"], abi.TYPES["int64"]
_NO_IDS = abi.Matrix(None, _INT64, abi.HOST, 0, 1, 0)
_ROW_TYPES = {name: abi.TYPES[name] for name in ROWS.values()}
_MIN_MEASURED_QUERIES = 100  # with at least this many, `verbose` measures the recall reached
_SMALL_BATCH = 256  # queries that a GPU answers too soon for there to be anything to show or cancel


def _view_ids(call: Call, name: str, ids: Any) -> Operand | None:
    """One id or several, or None for an empty collection. Sets are taken in ascending order."""
    if isinstance(ids, set | frozenset):
        ids = sorted(ids)
    if isinstance(ids, Sized) and getattr(ids, "ndim", 1) == 1 and len(ids) == 0:
        return None
    return call.view(name, ids, IDS, (0, 1), one_column=True)


def _view_ids_of(call: Call, rows: Operand, ids: Any) -> Operand | None:
    if ids is None:
        return None
    view = call.view("ids", ids, IDS, (1,), one_column=True)
    if view.shape[0] != rows.shape[0]:
        raise ValueError(f"ids has shape {view.shape}, but data has shape {rows.shape}")
    return view


def _view_graph(call: Call, rows: Operand, graph: NeighborGraph | None, metric: str) -> Operand | None:
    if graph is None:
        return None
    if not isinstance(graph, NeighborGraph):
        raise ValueError(f"graph is a {type(graph).__name__}, but must be a graph from knn_graph")
    if graph.metric != metric:
        raise ValueError(f"graph was found by metric {graph.metric!r}, but metric is {metric!r}")
    indices = call.view("graph", graph.indices, IDS)
    if indices.shape[0] != rows.shape[0]:
        raise ValueError(f"graph has shape {indices.shape}, but data has shape {rows.shape}")
    return indices


def _pointer(operand: Operand | None) -> Any:
    return pointer(operand.matrix) if operand else None


class Index:
    """Finds the nearest of a set of rows, at the recall that you ask for. It holds its own copy of them.

    `metric` is "euclidean", "cosine" (1 - cos) or "dot" (-x.y). Each row gets `degree` edges. `ids` are the
    rows' own distinct, non-negative integers; by default they are numbered from 0. `graph`, from `knn_graph`,
    saves finding their neighbours again. `shards` splits the rows into parts that are searched in a ring, on
    as many devices as `device` lists. `tune_queries` are typical queries, which make searches for their like
    faster where they are unlike the rows.

    Where `data` is a data frame or an Arrow table, the columns of later ones are matched to its by name.

    `device`, `memory_limit`, `n_jobs` and `verbose` stay as attributes, which `search`, `add` and `remove`
    use unless they are given their own.
    """

    __module__ = "nearfield"  # pickles name the public class

    device: Devices = "auto"
    memory_limit: int | str | None = None
    n_jobs: int | None = None
    verbose: bool = False
    _texts = IndexTexts()

    def __init__(
        self,
        data: Array,
        *,
        metric: str = "euclidean",
        degree: int = 32,
        ids: Array = None,
        graph: NeighborGraph | None = None,
        shards: int = 1,
        tune_queries: Array = None,
        random_state: RandomState = 0,
        device: Devices = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.device, self.memory_limit, self.n_jobs, self.verbose = device, memory_limit, n_jobs, verbose
        call = self._call()
        options = abi.IndexOptions(
            sizeof(abi.IndexOptions),
            degree=integer("degree", degree, most=limits.DEGREE),
            shards=integer("shards", shards, most=limits.SHARDS),
            seed=seed(random_state),
            metric=metric_code(metric, abi.METRICS),
        )
        data, names = column_names.with_names(data)
        tune_queries = column_names.align_columns("tune_queries", tune_queries, names, "data")
        limits.check_size("tune_queries", tune_queries, limits.INDEXED)  # before the data is converted
        rows = call.view("data", data, most=limits.INDEXED)
        own_ids, neighbors = _view_ids_of(call, rows, ids), _view_graph(call, rows, graph, metric)
        tuning = None if tune_queries is None else call.view("tune_queries", tune_queries)
        if tuning and tuning.shape[1] != rows.shape[1]:
            raise ValueError(
                f"tune_queries has shape {tuning.shape}, but must be as wide as data, of shape {rows.shape}"
            )
        options.ids, options.graph, options.tune_queries = map(_pointer, (own_ids, neighbors, tuning))
        options.column_names = column_names.to_c(names, rows.shape[1])
        self._make(call, "nf_index_build", rows.matrix, options)

    def _make(self, call: Call, function: str, *arguments: object) -> None:
        self._owner = Owner(ctypes.c_void_p(), abi.library().nf_index_free)
        call.run(function, *arguments, self._owner.handle)
        self._fixed = self._describe()  # all but its count of rows, which changes
        self._names = column_names.from_c(self._fixed.column_names, self._fixed.columns)

    def _open(self, path: FilePath, mmap: bool = False) -> None:
        function = "nf_index_mmap" if mmap else "nf_index_load"
        self._make(file_call(), function, file_path("path", path))
        self._texts = IndexTexts.read(path, mmap)

    def _describe(self) -> abi.IndexInfo:
        info = abi.IndexInfo(sizeof(abi.IndexInfo))
        abi.library().nf_index_describe(self._owner.handle, info)
        return info

    def _call(
        self, device: Any = None, memory_limit: Any = None, n_jobs: Any = None, verbose: Any = None
    ) -> Call:
        return Call(
            self.device if device is None else device,
            self.memory_limit if memory_limit is None else memory_limit,
            self.n_jobs if n_jobs is None else n_jobs,
            self.verbose if verbose is None else verbose,
        )

    def _wrong_width(self, name: str, rows: Operand) -> ValueError:
        return ValueError(
            f"{name} has shape {rows.shape}, but must be as wide as the index, of shape {self.shape}"
        )

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float = 0.95,
        effort: int | None = None,
        allow: Array = None,
        device: Devices | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> Neighbors:
        """The distances and ids of each query's `k` nearest rows, as the queries' kind of array.

        `recall` is the share of true neighbours to find, and 1 is exact. `effort`, the beam width of the
        search, overrides it. `allow` lists the only ids that may be returned.
        """
        call = self._call(device, memory_limit, n_jobs, verbose)
        k = integer("k", k)
        if not 1 <= k <= limits.SEARCH_K:
            raise ValueError(
                f"k is {k}, but must be from 1 to {limits.SEARCH_K} (the index has shape {self.shape})"
            )
        options = abi.SearchOptions(
            _SEARCH_OPTIONS_SIZE, real("recall", recall), optional_count("effort", effort, limits.EFFORT)
        )
        if self._names or isinstance(queries, column_names.NamedRows):
            queries = column_names.align_columns("queries", queries, self._names, "the index")
        if allow is None and (batch := self._small_batch_on_gpu(call, queries)):
            return self._search_small_batch(call, queries, batch, k, options)
        query_rows = call.view("queries", queries, most=limits.INDEXED)
        if query_rows.shape[1] != self._fixed.columns:
            raise self._wrong_width("queries", query_rows)
        if allow is not None:
            allowed = _view_ids(call, "allow", allow)
            options.allow = pointer(allowed.matrix if allowed else _NO_IDS)
        if (
            call.verbose
            and query_rows.shape[0] >= _MIN_MEASURED_QUERIES
            and (options.effort or options.recall < 1)
        ):
            options.measured_recall = pointer(ctypes.c_double())  # the library reports it in a note
        shape = (query_rows.shape[0], k)
        distances, indices = query_rows.result(shape, "float32", k), query_rows.result(shape, "int64", k)
        call.run(
            "nf_index_search",
            self._owner.handle,
            query_rows.matrix,
            options,
            distances.matrix,
            indices.matrix,
        )
        return Neighbors(query_rows.finish(distances), query_rows.finish(indices))

    def _small_batch_on_gpu(self, call: Call, queries: Array) -> abi.Matrix | None:
        if call.verbose or call.device not in (b"auto", b"cuda"):
            return None
        batch = view_dense_tensor(queries, _ROW_TYPES)
        usable = (
            batch
            and batch.device != abi.HOST
            and batch.rows <= _SMALL_BATCH
            and batch.columns == self._fixed.columns
        )
        return batch if usable else None

    def _search_small_batch(
        self, call: Call, queries: Array, batch: abi.Matrix, k: int, options: abi.SearchOptions
    ) -> Neighbors:
        """The GPU takes 40 us for a small batch, and views and a callback would add 20 more."""
        torch, gpu, rows = sys.modules["torch"], batch.device, batch.rows
        distances = queries.new_empty(rows, k, dtype=torch.float32)
        indices = queries.new_empty(rows, k, dtype=torch.int64)
        run_without_callback(
            "nf_index_search",
            torch_stream(gpu),
            call.memory_limit,
            call.threads,
            self._owner.handle,
            batch,
            options,
            abi.Matrix(distances.data_ptr(), _FLOAT32, gpu, rows, k),
            abi.Matrix(indices.data_ptr(), _INT64, gpu, rows, k),
        )
        return Neighbors(distances, indices)

    def add(
        self,
        data: Array,
        ids: Array = None,
        *,
        device: Devices | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Adds rows. Without `ids`, theirs go on from the greatest so far.

        A float32 or float64 index converts them to its type; any other takes only its own.
        """
        call = self._call(device, memory_limit, n_jobs, verbose)
        data = column_names.align_columns("data", data, self._names, "the index")
        held = abi.name_of(self._fixed.type, abi.TYPES)
        types = dict.fromkeys(ROWS, held) if held in ("float32", "float64") else ROWS
        rows = call.view("data", data, types, most=limits.INDEXED._replace(rows=limits.ROWS - len(self)))
        if rows.shape[1] != self._fixed.columns:
            raise self._wrong_width("data", rows)
        own_ids = _view_ids_of(call, rows, ids)
        call.run("nf_index_add", self._owner.handle, rows.matrix, _pointer(own_ids))

    def remove(
        self,
        ids: Array,
        *,
        device: Devices | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Removes these rows, or none of them if one is absent. The others keep their ids."""
        call = self._call(device, memory_limit, n_jobs, verbose)
        if gone := _view_ids(call, "ids", ids):
            call.run("nf_index_remove", self._owner.handle, gone.matrix)
            if self._texts.has_rows:
                self._texts = self._texts.without(to_host(gone.array))

    def save(self, path: FilePath) -> None:
        """Writes a file that `nearfield.load` opens on any machine. Removed rows are left out of it."""
        if more := self._texts.arrays():
            save_with(path, self._save, more)
        else:
            self._save(path)

    def _save(self, path: FilePath) -> None:
        file_call(self.n_jobs).run("nf_index_save", self._owner.handle, file_path("path", path))

    def __len__(self) -> int:
        return int(self._describe().rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self._fixed.columns

    @property
    def metric(self) -> str:
        return abi.name_of(self._fixed.metric, abi.METRICS)

    @property
    def degree(self) -> int:
        return int(self._fixed.degree)

    @property
    def shards(self) -> int:
        return int(self._fixed.shards)

    def __repr__(self) -> str:
        rows, columns = self.shape
        return (
            f"<Index of {rows:,} x {columns:,} {abi.name_of(self._fixed.type, abi.TYPES)}, "
            f"metric={self.metric!r}, degree={self.degree}, shards={self.shards}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return public | {"_file": saved_bytes(self.save)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        load_bytes(vars(self).pop("_file"), self._open)


def open_index(path: FilePath, *, mmap: bool) -> Index:
    index = Index.__new__(Index)
    index._open(path, mmap)
    return index
