"""`Map`, which takes what users have at hand and gives its results their public form."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfield._binding import abi
from nearfield._binding.arguments import Devices, FilePath, RandomState, file_path, integer, metric_name
from nearfield._binding.call import Call, collective_call
from nearfield._binding.column_names import NamedRows, align_columns
from nearfield._binding.frameworks import Array, framework_of, to_host
from nearfield._binding.progress import reporter
from nearfield._binding.sparse_rows import is_sparse
from nearfield._cluster.layers import Topics
from nearfield._embed import as_texts, embed, model_name
from nearfield._io import output
from nearfield._io.readers import Columns, Dataset, as_numpy
from nearfield._io.readers.frames import as_column, columns_of, is_frame, read_frame
from nearfield._io.readers.names import place_of
from nearfield._map.columns import RowColumns
from nearfield._map.compute import MIN_DIST, NEIGHBORS, Settings, compute, transform
from nearfield._map.images import image_source, split_images
from nearfield._map.reduction import Reduction
from nearfield._map.results import COLORS, RESERVED, Results, read_results, warn_of_missing_files
from nearfield._map.source import Source
from nearfield._neighbors.exact import knn
from nearfield._neighbors.graph import NeighborGraph

if TYPE_CHECKING:
    from nearfield._pca.estimator import PCA


class Placement(NamedTuple):
    """Each new row's position on a map, and the number of its topic in one layer."""

    layout: Array
    topics: Array


class Map:
    """A 2-D map of the rows, with their named topics, duplicates and outliers: `nearfield map`, in Python.

    Parameters
    ----------
    data : array, sparse matrix, data frame, or the result of `read`
        A frame's vectors are chosen as a file's are, and its other columns go with them.
    columns : data frame or mapping
        More columns, with a value for each row.
    text, color : a column's name, or a value for each row
        What names the topics and stands for a row: by default the wordiest column. What colours the map: by
        default the labels, the k-means clusters or the topics, whichever there are.
    labels : a class for each row
    images : a column's name, an image for each row, or a shape
        Thumbnails for the page: files' bytes or paths, Pillow's images, or an array of rows x height x width
        (x channels). A shape such as (28, 28) says that the rows themselves are the pixels.
    column : str or list of str
        The frame's column of lists, or its numeric columns, that hold the vectors.
    embed, model : str
        The frame's column of text to make the vectors from, and the sentence-transformers model to do it.
    title : str
    metric : any of UMAP's
        By default cosine with `embed`, and otherwise Euclidean.
    n_neighbors, min_dist
        As for `UMAP`. The graph has `n_neighbors` too.
    pca : int
        Maps the rows' scores on this many principal components. Duplicates are still those of the rows.
    n_clusters : int
        Makes `clusters` those of k-means.
    recall, checkpoint
        As for `knn_graph`.
    random_state, device, comm, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    The map refers to the vectors and does not copy them. If they change, `place` raises ValueError.
    """

    __module__ = "nearfield"  # pickles name the public class

    device: Devices = "auto"
    memory_limit: int | str | None = None
    n_jobs: int | None = None
    verbose: bool = False
    _folder: Path | None = None  # that it was loaded from

    def __init__(
        self,
        data: Any,
        *,
        columns: Any = None,
        text: Any = None,
        color: Any = None,
        labels: Any = None,
        images: Any = None,
        column: str | Iterable[str] | None = None,
        embed: str | None = None,
        model: FilePath | None = None,
        title: str = "Map",
        metric: str | None = None,
        n_neighbors: int = NEIGHBORS,
        min_dist: float = MIN_DIST,
        pca: int | None = None,
        n_clusters: int | None = None,
        recall: float = 0.98,
        checkpoint: FilePath | None = None,
        random_state: RandomState = 0,
        device: Devices = "auto",
        comm: Any = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.device, self.memory_limit, self.n_jobs, self.verbose = device, memory_limit, n_jobs, verbose
        with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
            settings = Settings(
                metric=("euclidean" if embed is None else "cosine")
                if metric is None
                else metric_name(metric),
                n_neighbors=n_neighbors,
                min_dist=min_dist,
                n_clusters=n_clusters,
                pca=pca,
                recall=recall,
                checkpoint=checkpoint,
                seed=call.seed(random_state),
            )
            wanted = [] if column is None else [column] if isinstance(column, str) else list(map(str, column))
            dataset = _dataset(data, wanted, embed, model)
            images, shape = split_images(images)
            shown, color = _shown(
                dataset.columns, columns, labels, embed if text is None else text, color, images
            )
            color = color or (shown.found("topic") if n_clusters is None else "cluster")
            vectors, made = (dataset.vectors, {}) if embed is None else _embedded(call, shown, embed, model)
            if is_sparse(vectors) and shape and shown.images is None:
                raise ValueError("images is a shape, but sparse rows cannot be shown as pixels")
            pictured = image_source(shown, shape, call.view_rows("data", vectors).shape[1])
            self._results = compute(
                call, self._where() | {"comm": call.ranks}, vectors, shown, color, settings
            )
        self._results.title, self._results.images = str(title), pictured
        self._results.report["input"] |= {"column": wanted or None, "feature_names": dataset.feature_names}
        self._results.report |= made

    def _where(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("device", "memory_limit", "n_jobs", "verbose")}

    @property
    def layout(self) -> Array:
        """Rows x 2."""
        return self._results.layout

    @property
    def graph(self) -> NeighborGraph:
        return self._results.graph

    @property
    def pca(self) -> "PCA | None":
        """The fitted model, in a map that was made with `pca`."""
        return self._results.reduction.model if self._results.reduction else None

    @property
    def topics(self) -> Topics | None:
        """None only in a map that release 1.0.0 wrote, as are `duplicate_of` and `outliers`."""
        return self._results.topics

    @property
    def clusters(self) -> Array:
        """Each row's topic in the default layer or, with `n_clusters`, its k-means cluster."""
        return self._results.clusters

    @property
    def duplicate_of(self) -> Array:
        """The first row of each row's group of near-copies, or -1 for an original."""
        return self._results.duplicate_of

    @property
    def outliers(self) -> Array:
        """Each row's local outlier factor."""
        return self._results.outliers

    @property
    def columns(self) -> Mapping[str, np.ndarray]:
        """The columns that go with the rows, under their names in map.parquet."""
        stored = self._results.columns.stored
        return Columns(stored, stored.copy)

    def place(self, rows: Any, *, layer: int | None = None, data: Array = None) -> Placement:
        """The positions and topics of new rows. The map stays as it is.

        `rows` are an array or a data frame or, for a map made with `embed`, a list of texts. Each takes the
        topic of the nearest mapped row, in `layer` or else the default layer. `data` are the map's own
        vectors, for a map that was loaded and whose input has moved. One made with `pca` needs none.
        """
        results, call = self._results, Call(**self._where())
        if not (topics := results.topics):
            raise ValueError("this map is from release 1.0.0, which kept too little to place rows: map again")
        layer = topics.layer if layer is None else integer("layer", layer, 0, len(topics.sizes) - 1)
        queries = self._new_vectors(call, rows)
        if results.reduction:
            vectors, queries = results.reduction.scores, results.reduction.project(call, queries)
        else:
            vectors = results.find_vectors() if data is None else data
        try:
            layout = transform(call, results, vectors, queries)
        except ValueError as error:
            if results.source and not results.reduction and data is None and "changed" in str(error):
                raise ValueError(f"{results.source.files[0]} has changed since it was mapped") from error
            raise
        nearest = to_host(knn(vectors, queries, 1, metric=results.graph.metric, **self._where()).indices)
        found = to_host(topics.labels[layer])[nearest[:, 0]]
        return Placement(layout, framework_of(layout).from_host(layout, found))

    def _new_vectors(self, call: Call, rows: Any) -> Array:
        given, encoder = self._results.report["input"], self._results.report.get("embed")
        names = given["feature_names"] and tuple(given["feature_names"])
        if is_frame(rows) and not isinstance(rows, Dataset):
            rows = columns_of(rows)
            if encoder and (place := place_of(encoder["column"], list(rows))) is not None:
                rows = as_numpy(list(rows.values())[place])
            else:
                wanted = names or given["column"] or ()
                rows = read_frame(rows, wanted if set(wanted) <= rows.keys() else ())
        if isinstance(rows, Dataset):
            return align_columns("rows", NamedRows(rows.vectors, rows.feature_names), names, "the map")
        if (texts := _texts_in(rows)) is None:
            return rows
        if not encoder:
            raise ValueError("rows are texts, but the map was not made with `embed`: pass their vectors")
        return embed(call, as_texts("rows", texts), model_name(encoder["model"]))

    def save(self, folder: FilePath) -> None:
        """Writes the files of `nearfield map`, all or none, in a folder that `nearfield.load` opens."""
        destination, results = Path(os.fsdecode(file_path("folder", folder))), self._results
        names = [*results.files, "report.json"]
        warn_of_missing_files()
        with output.staged(destination, *names) as staging:
            output.refuse_to_replace(self._inputs(), (destination / name for name in names))
            output.refuse_to_mix(destination, "map", names)
            report = {"version": abi.library().nf_version().decode(), "command": "map"}
            report |= results.write(staging, destination, reporter(self.verbose), self.n_jobs)
            stale = output.stale_results(destination, staging, self._inputs())
            # Saved over the folder that it came from, a map leaves its index.
            is_own = destination.resolve() == self._folder
            is_own &= output.earlier_report(destination).get("map") == report["map"]
            output.write_report(staging, report, kept=stale if is_own else ())
        for path in () if is_own else stale:
            path.unlink(missing_ok=True)

    def _inputs(self) -> list[Path]:
        return self._results.source.files if self._results.source else []

    def __repr__(self) -> str:
        def counted(count: int, thing: str) -> str:
            return f"{count:,} {thing}{'s' * (count != 1)}"

        report, found = self._results.report, ""
        if self.topics:
            counts = {"topic": len(self.topics.sizes[self.topics.layer])}
            counts |= {thing: report[f"{thing}s"]["count"] for thing in ("duplicate", "outlier")}
            found = ": " + ", ".join(counted(count, thing) for thing, count in counts.items())
        return f"<Map of {counted(len(self.layout), 'row')}{found}>"

    def _repr_html_(self) -> str:
        from nearfield._report.page import inline_page

        return inline_page(self._results.map_data(), self.n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        results = self._results
        source = results.source and vars(results.source)
        parts = vars(replace(results, vectors=None if source else results.vectors))
        parts |= {"columns": results.columns.arguments(), "source": source}
        parts["reduction"] = results.reduction and tuple(results.reduction)
        return {name: value for name, value in vars(self).items() if name[0] != "_"} | {"_parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        parts = vars(self).pop("_parts")
        source = parts["source"] and Source(**parts["source"])
        parts["reduction"] = parts["reduction"] and Reduction(*parts["reduction"])
        self._results = Results(**parts | {"columns": RowColumns(**parts["columns"]), "source": source})


Placement.__module__ = "nearfield"


def load_map(folder: Path, mmap: bool) -> Map:
    found = Map.__new__(Map)
    found._results, found._folder = read_results(folder, mmap), folder.resolve()
    return found


def _dataset(data: Any, wanted: list[str], embed: str | None, model: Any) -> Dataset:
    if isinstance(data, str | os.PathLike):
        raise ValueError(f"data is {data!r:.60}, but must be rows: pass nearfield.read's result for a file")
    if _begins_with_text(data):
        raise ValueError('data holds texts, not vectors: to map them, pass {"text": data} and embed="text"')
    if embed is not None:
        if wanted or not is_frame(data):
            raise ValueError("embed needs data to be a data frame or a mapping of columns, and no `column`")
        return Dataset(np.empty((0, 0)), columns_of(data.columns if isinstance(data, Dataset) else data))
    if model is not None:
        raise ValueError("model is given, but embed does not name a column for it to encode")
    if is_frame(data) and not isinstance(data, Dataset):
        return read_frame(data, wanted)
    if wanted:
        raise ValueError("column is given, but data is not a data frame")
    return data if isinstance(data, Dataset) else Dataset(data)


def _shown(
    own: Any, more: Any, labels: Any, text: Any, color: Any, images: Any
) -> tuple[RowColumns, str | None]:
    """All the columns, and the one that colours the map if any does."""
    columns = columns_of(own)
    if more is not None and not is_frame(more):
        raise ValueError(
            "columns must be a data frame, or map names to values. To choose a frame's vectors, use `column`"
        )

    def add(name: str, values: Any, suffix: str) -> str:
        while name in columns:
            name += suffix
        columns[name] = values
        return name

    for name, values in columns_of({} if more is None else more).items():
        add(name, values, "_metadata")
    text, color, images = (
        given if given is None or isinstance(given, str) else add(name, as_column(name, given), "_given")
        for name, given in (("text", text), ("color", color), ("images", images))
    )
    shown = RowColumns(
        columns, None if labels is None else as_column("labels", labels), text, RESERVED, images
    )
    if color is None:
        return shown, None if labels is None else "label"
    return shown, shown.find("color", color, COLORS)


def _embedded(call: Call, columns: RowColumns, name: str, model: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """The vectors, and what the report says of them."""
    model = model_name(model)
    return embed(call, columns.texts_to_embed(name), model), {"embed": {"column": name, "model": model}}


def _begins_with_text(data: Any) -> bool:
    is_sequence = isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1
    return is_sequence and isinstance(next(iter(data), None), str)


def _texts_in(rows: Any) -> list[Any] | None:
    if isinstance(rows, str):
        return [rows]
    if isinstance(rows, list | tuple) or getattr(rows, "ndim", 1) == 1:
        values = rows.to_pylist() if hasattr(rows, "to_pylist") else list(rows)
        return values if any(isinstance(value, str) for value in values) else None
    return None
