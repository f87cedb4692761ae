"""The search index."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from ctypes import pointer, sizeof
from typing import Any

import numpy as np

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
from nearfield._binding.frameworks import Array, Torch, to_host, torch_stream, view_dense_tensor
from nearfield._binding.owned import OwnedArrays, Owner
from nearfield._index import texts
from nearfield._index.filter import Filter, is_filter_list, set_filters
from nearfield._index.ids import (
    GivenIds,
    Ids,
    describe,
    given_ids,
    ids_of_rows,
    ids_to_filter,
    refuse_repeats,
)
from nearfield._io.container import (
    Arrays,
    Contents,
    claimed_names,
    file_call,
    load_bytes,
    open_file,
    save_with,
    saved_bytes,
)
from nearfield._neighbors.exact import Neighbors
from nearfield._neighbors.graph import NeighborGraph

_SEARCH_OPTIONS_SIZE = sizeof(abi.SearchOptions)
_INSERT_OPTIONS_SIZE = sizeof(abi.InsertOptions)
_FLOAT32, _INT64 = abi.TYPES["float32"], abi.TYPES["int64"]
_ROW_TYPES = {name: abi.TYPES[name] for name in ROWS.values()}
_MIN_MEASURED_QUERIES = 100  # with at least this many, `verbose` measures the recall reached
_SMALL_BATCH = 256  # queries that a GPU answers too soon for there to be anything to show or cancel


def _bits(bits: Any) -> int:
    if isinstance(bits, str) and bits == "auto":
        return 0
    if not isinstance(bits, int | np.integer) or bits not in (1, 2, 4, 8):
        raise ValueError(f"bits is {bits!r}, but must be 'auto', 1, 2, 4 or 8")
    return int(bits)


def _version_of(path: FilePath) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns
    return None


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

    `metric` is "euclidean", "cosine" (1 - cos) or "dot" (-x.y). Each row gets `degree` edges, and a code of
    1, 2, 4 or 8 `bits` a value. `ids` are the rows' own distinct strings or non-negative integers; by default
    they are numbered from 0. `graph`, from `knn_graph`, saves finding their neighbours again. `shards` splits
    the rows into parts that are searched in a ring, on as many devices as `device` lists. `tune_queries` are
    typical queries, which make searches for their like faster where they are unlike the rows.

    `data` may have no rows, and then gives the index only its width and type.

    Where `data` is a data frame or an Arrow table, the columns of later ones are matched to its by name.

    `device`, `memory_limit`, `n_jobs` and `verbose` stay as attributes, which `search`, `add` and `remove`
    use unless they are given their own.
    """

    __module__ = "nearfield"  # pickles name the public class

    device: Devices = "auto"
    memory_limit: int | str | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def __init__(
        self,
        data: Array,
        *,
        metric: str = "euclidean",
        degree: int = 32,
        bits: int | str = "auto",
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
            bits=_bits(bits),
            seed=seed(random_state),
            metric=metric_code(metric, abi.METRICS),
        )
        data, names = column_names.with_names(data)
        tune_queries = column_names.align_columns("tune_queries", tune_queries, names, "data")
        limits.check_size("tune_queries", tune_queries, limits.INDEXED)  # before the data is converted
        rows = call.view("data", data, most=limits.INDEXED, may_be_empty=True)
        neighbors = _view_graph(call, rows, graph, metric)
        tuning = None if tune_queries is None else call.view("tune_queries", tune_queries)
        if tuning and tuning.shape[1] != rows.shape[1]:
            raise ValueError(
                f"tune_queries has shape {tuning.shape}, but must be as wide as data, of shape {rows.shape}"
            )
        options.graph, options.tune_queries = _pointer(neighbors), _pointer(tuning)
        options.column_names = column_names.to_c(names, rows.shape[1])
        self._begin()
        with self._adding(call, rows, ids_of_rows(ids), True) as numbers:
            options.ids = _pointer(numbers)
            self._make(call, "nf_index_build", rows.matrix, options)

    def _begin(self) -> None:
        self._owner = Owner(ctypes.c_void_p(), abi.library().nf_index_free)
        self._ids = Ids(self._owner)

    def _make(self, call: Call, function: str, *arguments: object) -> None:
        call.run(function, *arguments, self._owner.handle)
        self._fixed = describe(self._owner)  # all but its rows, bits and greatest id, which change
        self._names = column_names.from_c(self._fixed.column_names, self._fixed.columns)
        self._type = abi.name_of(self._fixed.type, abi.TYPES)
        self._added_types = dict.fromkeys(ROWS, self._type) if self._type in ("float32", "float64") else ROWS

    def _open(self, path: FilePath, mmap: bool = False) -> Contents | None:
        """Returns the file if it holds text. That takes a second look, which must be at the same file."""
        name, holding_text = (
            file_path("path", path),
            {texts.STRING_IDS, texts.TEXT, *texts.Provenance._fields},
        )
        while True:
            version = _version_of(path)
            self._begin()
            self._make(file_call(), "nf_index_mmap" if mmap else "nf_index_load", name)
            contents = open_file(path) if holding_text & set(map(os.fsdecode, claimed_names(path))) else None
            if version == _version_of(path):
                break
        self._ids.settle(int if describe(self._owner).greatest_id >= 0 else None)
        if contents and (packed := texts.unpack(contents, texts.STRING_IDS)):
            try:
                strings = (string.decode(errors="surrogatepass") for string in packed.all())
                self._ids.restore(packed.ids.tolist(), strings)
            except ValueError as error:
                raise OSError(f"{path} is damaged: its array {texts.STRING_IDS} is wrong: {error}") from None
        return contents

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

    def _aligned(self, name: str, rows: Any) -> Array:
        """A row of a data frame has its columns' names as its index."""
        if self._names and hasattr(rows, "iloc") and rows.ndim == 1 and rows.dtype != object:
            return self._aligned(name, column_names.NamedRows(np.asarray(rows)[None], rows.index))[0]
        return column_names.align_columns(name, rows, self._names, "the index")

    # ---- Searching ----

    def filter(self, allow: Array = None, deny: Array = None) -> Filter:
        """Prepares a filter for `search`. It passes the ids in `allow`, or else all, but for those in `deny`.

        Both may name ids that the index lacks. The filter stays right through `add` and `remove`.
        """
        return Filter(file_call(self.n_jobs), self._owner, self._ids, allow, deny)

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float = 0.95,
        effort: int | None = None,
        allow: Array | Filter | list[Filter | None] = None,
        device: Devices | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> Neighbors:
        """The distances and ids of each query's `k` nearest rows, as the queries' kind of array.

        `recall` is the share of true neighbours to find, and 1 is exact. `effort`, the beam width of the
        search, overrides it. `allow` is the only ids that may be returned, or a prepared filter, or a list
        with a filter or None for each query. One 1-D query gets 1-D results. String ids come in a NumPy
        object array, padded with None.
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
            queries = self._aligned("queries", queries)
        generation = self._ids.generation
        is_prepared = allow is not None and (isinstance(allow, Filter) or is_filter_list(allow))
        if (allow is None or is_prepared) and (batch := self._small_batch_on_gpu(call, queries)):
            if is_prepared:
                set_filters(options, self._ids, allow, batch.rows)
            found = self._search_small_batch(call, queries, batch, k, options)
        else:
            rows = call.view("queries", queries, axes=(1, 2), most=limits.INDEXED)
            if rows.shape[-1] != self._fixed.columns:
                raise self._wrong_width("queries", rows)
            if is_prepared:
                set_filters(options, self._ids, allow, rows.matrix.rows)
            elif allow is not None:
                listed = ids_to_filter("allow", allow)
                allowed = listed.view(call, self._ids.numbers(listed))
                options.allow = pointer(allowed.matrix)
            found = self._search(call, rows, k, options)
        if self._ids.kind is str:
            return Neighbors(found.distances, generation.spell(to_host(found.indices)))
        return found

    def _search(self, call: Call, query_rows: Operand, k: int, options: abi.SearchOptions) -> Neighbors:
        if (
            call.verbose
            and query_rows.matrix.rows >= _MIN_MEASURED_QUERIES
            and (options.effort or options.recall < 1)
        ):
            options.measured_recall = pointer(ctypes.c_double())  # the library reports it in a note
        shape = (*query_rows.shape[:-1], k)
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
        batch = view_dense_tensor(queries, _ROW_TYPES, True)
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
        """A small batch takes the GPU tens of microseconds, and views and a callback would add 20 more."""
        torch, gpu, rows = sys.modules["torch"], batch.device, batch.rows
        shape = (k,) if queries.ndim == 1 else (rows, k)
        distances = queries.new_empty(*shape, dtype=torch.float32)
        indices = queries.new_empty(*shape, dtype=torch.int64)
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

    # ---- Changing ----

    @contextmanager
    def _adding(
        self, call: Call, rows: Operand, ids: GivenIds | None, replace: bool
    ) -> Iterator[Operand | None]:
        """Yields the library's ids for these rows, or None for it to number them."""
        if ids is None:
            with self._ids.adding(int if rows.matrix.rows else None, numbered=True):
                yield None
            return
        with self._ids.adding(ids.kind), self._ids.held(ids) as numbers:
            view = ids.view(call, numbers)
            if view.matrix.rows != rows.matrix.rows:
                raise ValueError(f"ids has shape {view.shape}, but data has shape {rows.shape}")
            if ids.kind is str:
                refuse_repeats(ids, numbers)
                if not replace:
                    ids.refuse(self._ids.contains(numbers), "which is already in the index")
            yield view

    def add(
        self,
        data: Array,
        ids: Array = None,
        *,
        replace: bool = False,
        device: Devices | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> np.ndarray:
        """Adds rows, or one 1-D row, and returns their ids. Without `ids`, they go on from the greatest yet.

        With `replace`, an id that is in the index gets the new row, and is not refused. A float32 or float64
        index converts the rows to its type; any other takes only its own.
        """
        call = self._call(device, memory_limit, n_jobs, verbose)
        most = limits.Size(limits.ROWS - len(self), limits.INDEXED.columns)
        data = self._aligned("data", data)
        rows = call.view("data", data, self._added_types, (1, 2), most=most, may_be_empty=True)
        if rows.shape[-1] != self._fixed.columns:
            raise self._wrong_width("data", rows)
        given = ids_of_rows(ids)
        added = np.empty(rows.matrix.rows, np.int64)
        result = pointer(abi.Matrix(added.ctypes.data, _INT64, abi.HOST, len(added), 1))
        with self._adding(call, rows, given, replace) as numbers:
            if len(added):
                options = abi.InsertOptions(_INSERT_OPTIONS_SIZE, _pointer(numbers), bool(replace), result)
                call.run("nf_index_insert", self._owner.handle, rows.matrix, options)
        return given.values.ravel() if given and given.kind is str else added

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
        given = given_ids("ids", ids)
        with self._ids.held(given):
            gone = given.view(call, self._ids.present(given))
            if gone.matrix.rows:
                call.run("nf_index_remove", self._owner.handle, gone.matrix)

    # ---- Looking up ----

    def get(self, ids: Array) -> Array:
        """The row of each id, as the ids' kind of array. Only torch gets bfloat16, and the others float32."""
        call, given = self._call(verbose=False), given_ids("ids", ids)
        wanted = given.view(call, self._ids.present(given), (0, 1, 2))
        shape, columns = (*wanted.shape, self._fixed.columns), self._fixed.columns
        if self._type != "bfloat16" or isinstance(wanted.framework, Torch):
            rows = wanted.result(shape, self._type, columns)
            call.run("nf_index_get", self._owner.handle, wanted.matrix, rows.matrix)
            return wanted.finish(rows)
        halves = np.empty(shape, np.uint16)
        matrix = abi.Matrix(halves.ctypes.data, self._fixed.type, abi.HOST, wanted.matrix.rows, columns)
        call.run("nf_index_get", self._owner.handle, wanted.matrix, matrix)
        return wanted.framework.from_host(wanted.array, (halves.astype(np.uint32) << 16).view(np.float32))

    @property
    def ids(self) -> np.ndarray:
        """Every id, in ascending order."""
        generation, made = self._ids.generation, OwnedArrays()
        file_call(self.n_jobs).run("nf_index_ids", self._owner.handle, made.handle)
        numbers = made.arrays()["ids"].ravel()
        if self._ids.kind is str:
            return np.array(sorted(generation.spell(numbers).tolist()), object)
        return numbers

    def __contains__(self, id: object) -> bool:
        return self._ids.has(id)

    def _numbers(self, ids: np.ndarray) -> np.ndarray:
        """The library's own ids for these."""
        return np.ascontiguousarray(self._ids.numbers(given_ids("ids", ids)), np.int64)

    def _has_each(self, ids: np.ndarray) -> np.ndarray:
        return self._ids.contains(self._numbers(ids))

    # ---- Saving ----

    def save(self, path: FilePath) -> None:
        """Writes a file that `nearfield.load` opens on any machine. Removed rows are left out of it."""
        if self._ids.kind is int:
            self._save(path)
        else:
            self._save_with(path, lambda contents: {})

    def _save_with(self, path: FilePath, more: Callable[[Contents], Arrays]) -> None:
        """`more` makes arrays to add to what the library wrote."""
        generation = self._ids.generation

        def with_string_ids(contents: Contents) -> Mapping[str, np.ndarray]:
            if self._ids.kind is not str:
                return more(contents)
            strings = generation.spell(texts.flat(contents, "ids"))
            encoded = (string.encode(errors="surrogatepass") for string in strings)
            return {**more(contents), **texts.pack(texts.STRING_IDS, encoded)}

        save_with(path, self._save, with_string_ids)

    def _save_for_commands(
        self, path: FilePath, ids: Array, new: list[str] | None, made: texts.Provenance
    ) -> None:
        """These ids get the `new` texts, if there are any, and the others keep theirs."""
        if new is not None:
            self._save_with(
                path, lambda file: {**texts.with_texts(file, self._numbers(ids), new), **made.arrays()}
            )
        elif any(made):
            self._save_with(path, lambda file: made.arrays())
        else:
            self.save(path)

    def _save(self, path: FilePath) -> None:
        file_call(self.n_jobs).run("nf_index_save", self._owner.handle, file_path("path", path))

    def __len__(self) -> int:
        return int(describe(self._owner).rows)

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
    def bits(self) -> int:
        """Of each value's code. With "auto", they may change as the index does."""
        return int(describe(self._owner).bits)

    @property
    def shards(self) -> int:
        return int(self._fixed.shards)

    def __repr__(self) -> str:
        rows, columns = self.shape
        return (
            f"<Index of {rows:,} x {columns:,} {self._type}, "
            f"metric={self.metric!r}, degree={self.degree}, shards={self.shards}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return public | {"_file": saved_bytes(self.save)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        load_bytes(vars(self).pop("_file"), self._open)


def open_index(path: FilePath, *, mmap: bool) -> tuple[Index, Contents | None]:
    """The index, and its file if that holds text."""
    index = Index.__new__(Index)
    return index, index._open(path, mmap)
