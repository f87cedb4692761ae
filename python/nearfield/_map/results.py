"""All that a map holds, and the folder of files that it is kept in."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.call import warn_at_caller
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.progress import Reporter
from nearfield._binding.sparse_rows import csr_arrays, is_sparse
from nearfield._cluster.layers import Topics
from nearfield._io.output import earlier_report
from nearfield._io.readers import as_numpy, parsing, read_sparse
from nearfield._io.readers.frames import check_rows
from nearfield._map.columns import RowColumns
from nearfield._map.images import ImageSource, images_of
from nearfield._map.reduction import PCA_FILES, Reduction, read_reduction
from nearfield._map.source import Source
from nearfield._map.topic_files import read_topics, topic_columns, write_topics
from nearfield._neighbors.file import load_graph, save_graph
from nearfield._neighbors.graph import NeighborGraph
from nearfield._report.data import Images, MapData
from nearfield._report.outputs import drawing

RESERVED = ("x", "y", "cluster", "neighbors")  # an input column gives way to these
COLORS = ("topic", "cluster", "outlier")  # the results that a map can be coloured by
OUTLIER_THRESHOLD = 2.0  # under 1 in 1,000 of WordNet's definitions score more
_ALWAYS = ("map.png", "map.html", "map.npy", "clusters.npy", "neighbors.npz")
_SECTIONS = (
    "input",
    "settings",
    "clusters",
    "neighbors",
    "map",
    "topics",
    "duplicates",
    "outliers",
    "embed",
    "pca",
)


def file_names(has_topics: bool = True, vectors: str | None = None, has_pca: bool = False) -> list[str]:
    """`vectors` names their file, if they are to be kept."""
    wanted = {"map.parquet": find_spec("pyarrow"), "topics.json": has_topics, vectors or "": vectors}
    wanted |= dict.fromkeys(PCA_FILES, has_pca)
    return [*_ALWAYS, *(name for name, is_wanted in wanted.items() if is_wanted)]


def warn_of_missing_files() -> None:
    if "map.parquet" not in file_names():
        warn_at_caller("map.parquet will not be written, because pyarrow is not installed")


@dataclass
class Results:
    """Release 1.0.0 found no topics, duplicates or outliers, and did not say where its vectors are."""

    title: str
    layout: Array
    graph: NeighborGraph
    clusters: Array
    topics: Topics | None
    duplicate_of: Array | None
    outliers: Array | None
    columns: RowColumns
    color: str  # a column of map.parquet
    report: dict[str, Any]  # the sections of report.json that do not depend on the run or the folder
    vectors: Array | None
    source: Source | None = None
    images: ImageSource | None = None
    reduction: Reduction | None = None

    @property
    def files(self) -> list[str]:
        is_kept = self.vectors is not None and not self.source
        vectors = "vectors.npz" if is_sparse(self.vectors) else "vectors.npy"
        return file_names(self.topics is not None, vectors if is_kept else None, self.reduction is not None)

    def find_vectors(self) -> Array:
        if self.vectors is None and self.source:
            self.vectors = self.source.read()
        if self.vectors is None:
            raise FileNotFoundError(
                "placing rows needs the map's vectors.npy or .npz, or those vectors as `data`"
            )
        return self.vectors

    def _images(self) -> Images | None:
        try:
            return self.images and images_of(self.images, self.columns, self.find_vectors)
        except FileNotFoundError:
            warn_at_caller("the page has no images: they are the map's vectors, whose file is gone")
            return None

    def map_data(self) -> MapData:
        columns, color = self.columns, self.color
        shown = {
            columns.heading(name): columns[name]
            for name in columns.stored
            if name in (*columns.stats, color, columns.text)
        }
        outliers = None if self.outliers is None else to_host(self.outliers)
        if outliers is not None and color == columns.found("outlier"):
            shown[color] = outliers
        has_clusters = color == "cluster" or self.report["clusters"]["n_iter"] is not None
        return MapData(
            self.title,
            to_host(self.layout),
            replace(self.graph, indices=to_host(self.graph.indices), distances=to_host(self.graph.distances)),
            self.topics and replace(self.topics, labels=to_host(self.topics.labels)),
            shown,
            columns.text and columns.heading(columns.text),
            None if color == columns.found("topic") else columns.heading(color),
            classes=["label"] * columns.has_labels,
            clusters=to_host(self.clusters) if has_clusters else None,
            duplicate_of=None if self.duplicate_of is None else to_host(self.duplicate_of),
            outliers=outliers,
            outlier_threshold=OUTLIER_THRESHOLD,
            images=self._images(),
        )

    def write(
        self, staging: Path, destination: Path, reporter: Reporter, n_jobs: int | None
    ) -> dict[str, Any]:
        """Writes `files`, and returns what report.json says of them."""
        data, clusters, columns = self.map_data(), to_host(self.clusters), self.columns
        table = {"x": data.layout[:, 0], "y": data.layout[:, 1], "cluster": clusters, "neighbors": data.graph}
        table |= columns.stored
        if self.topics:
            table |= topic_columns(self.topics, columns)
            table |= {
                columns.found("duplicate_of"): data.duplicate_of,
                columns.found("outlier"): data.outliers,
            }
        with drawing(staging, data, table if "map.parquet" in self.files else None, reporter, n_jobs) as page:
            np.save(staging / "map.npy", data.layout)
            np.save(staging / "clusters.npy", clusters)
            save_graph(staging / "neighbors.npz", data.graph)
            if self.topics:
                write_topics(staging / "topics.json", self.topics, columns)
            if "vectors.npy" in self.files:
                np.save(staging / "vectors.npy", _storable(to_host(self.vectors)))
            if "vectors.npz" in self.files:
                _save_sparse(staging / "vectors.npz", self.vectors)
            if self.reduction:
                self.reduction.write(staging)
        drawn = page.result()
        if drawn.n_bad_images:
            warn_at_caller(
                f"{drawn.n_bad_images:,} of the page's {drawn.n_images:,} images are missing or damaged"
            )
        counts = {"column": columns.images, "count": drawn.n_images, "missing_or_damaged": drawn.n_bad_images}
        shown = {
            "title": self.title,
            "color": self.color,
            "text": columns.text,
            "page_rows": drawn.n_rows,
            "images": self.images and {**self.images, **counts},
            "renamed": columns.renamed,
            "columns": list(columns.stored),
            "labels": columns.has_labels,
        }
        return self.report | {"shown": shown, "source": self.source and self.source.record(destination)}


def _storable(vectors: np.ndarray) -> np.ndarray:
    """.npy has no bfloat16, so that is widened."""
    return vectors.astype(np.float32) if vectors.dtype.name == "bfloat16" else vectors


def _save_sparse(path: Path, rows: Any) -> None:
    from scipy.sparse import csr_matrix, save_npz

    offsets, ids, values = map(to_host, csr_arrays("the vectors", rows))
    save_npz(path, csr_matrix((_storable(values), ids, offsets), tuple(rows.shape)), compressed=False)


def _read_vectors(folder: Path, files: list[str], mmap: bool) -> Array | None:
    if "vectors.npz" in files and (folder / "vectors.npz").exists():
        return read_sparse(folder / "vectors.npz")
    if "vectors.npy" in files and (folder / "vectors.npy").exists():
        return np.load(folder / "vectors.npy", mmap_mode="r" if mmap else None)
    return None


def read_results(folder: Path, mmap: bool) -> Results:
    report = earlier_report(folder)
    if report.get("command") != "map":
        raise IsADirectoryError(f"{folder} is a folder, but holds no report.json from a map")
    has_topics = "topics" in report
    needed = ["map.parquet", "topics.json"] * has_topics + [*PCA_FILES] * ("pca" in report)
    for name in ("map.npy", "clusters.npy", "neighbors.npz", *needed):
        (folder / name).stat()  # a missing file is not a damaged one
    with parsing(folder, "the folder of a map"):
        shown, found = report["shown"], report["neighbors"]
        graph = replace(
            load_graph(folder / "neighbors.npz"), n_cells=found["n_cells"], overlap=found["overlap"]
        )
        layout, clusters = np.load(folder / "map.npy"), np.load(folder / "clusters.npy")
        table = _read_table(folder / "map.parquet") if "map.parquet" in report["files"] else {}
        columns = _input_columns(table, shown)
        if layout.shape != (len(graph.indices), 2) or clusters.shape != (len(layout),):
            raise ValueError("its files have different numbers of rows")
        check_rows(columns.stored, len(layout))

        def column(name: str) -> np.ndarray:
            return as_numpy(table[name])

        return Results(
            shown.get("title", Path(report["input"]["path"] or "").name),
            layout,
            graph,
            clusters,
            read_topics(folder / "topics.json", column) if has_topics else None,
            column(columns.found("duplicate_of")) if has_topics else None,
            column(columns.found("outlier")) if has_topics else None,
            columns,
            shown["color"] if shown["color"] in table else "cluster",
            {name: report[name] for name in _SECTIONS if name in report},
            _read_vectors(folder, report["files"], mmap),
            Source.of_record(report["source"], folder) if report.get("source") else None,
            {"shape": images["shape"], "folders": images["folders"]}
            if (images := shown.get("images"))
            else None,
            read_reduction(folder, mmap) if "pca" in report else None,
        )


def _read_table(path: Path) -> dict[str, Any]:
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        parquet = ParquetFile(file)
        table = parquet.read([name for name in parquet.schema_arrow.names if name != "neighbors"])
    return dict(zip(table.column_names, table.columns, strict=True))


def _input_columns(table: dict[str, Any], shown: dict[str, Any]) -> RowColumns:
    names = shown.get("columns", [name for name in table if name not in RESERVED])
    stored, given = {name: table[name] for name in names}, {new: old for old, new in shown["renamed"].items()}
    labels = stored.pop("label") if shown.get("labels", names[:1] == ["label"]) else None
    columns = RowColumns({given.get(name, name): v for name, v in stored.items()}, labels, None, RESERVED)
    columns.text = shown["text"] if shown["text"] in table else None
    columns.images = (shown.get("images") or {}).get("column")
    return columns
