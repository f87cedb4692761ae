"""One small thing of each kind that users can save, and what it holds as far as they can see."""

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse as sp

import nearfield as nf
from nearfield._binding import internal
from reference import blobs, sheet, sparse

# The arguments that each recorded checkpoint was made with, for `rows`.
CHECKPOINTS = {
    "cells": {"k": 5, "n_cells": 8, "overlap": 2, "random_state": 3},
    "exact": {"k": 5, "metric": "cosine"},
}
UMAP_CHECKPOINT = {"n_neighbors": 6, "n_cells": 4, "overlap": 2, "n_epochs": 20, "random_state": 3}
MAP_PARTS = ("layout", "graph", "topics", "duplicate_of", "outliers", "clusters", "pca", "columns")


def inputs():
    """A release keeps these, since NumPy's generators may change. Index NAME holds NAME.rows as NAME.ids."""
    every, labels = blobs(132, 5, 3, apart=4)
    rows, queries = every[:120], every[120:]
    rows[[50, 90]], labels[[50, 90]] = rows[7], labels[7]
    wide = np.round(100 * sheet(112, 40)).astype(np.int8)
    kept = np.ones(120, bool)
    kept[[3, 50, 119]] = False  # one of three identical rows, and the greatest id
    return {
        "rows": rows,
        "queries": queries,
        "labels": labels[:120],
        "index.rows": rows,
        "index.ids": np.arange(120),
        "index.queries": queries,
        "index-sharded.rows": rows[kept].astype(np.float16),
        "index-sharded.ids": _own_ids()[kept],
        "index-sharded.queries": queries.astype(np.float16),
        "index-dot.rows": wide[:100],
        "index-dot.ids": np.arange(100),
        "index-dot.queries": wide[100:],
    }


def _own_ids():
    return 2**40 + 7 * np.arange(120)


def words():
    return [f"é{row}" for row in range(120)]


def models(given):
    """Things with a `save`."""
    rows, ids = given["rows"], _own_ids()
    halves = rows.astype(np.float16)
    with internal.options(ghosts=8):  # so that a beam search has some way to go
        sharded = nf.Index(
            halves[:110], metric="cosine", degree=6, ids=ids[:110], shards=3, tune_queries=given["queries"]
        )
        sharded.add(halves[110:], ids[110:])
    sharded.remove(np.setdiff1d(ids, given["index-sharded.ids"]))
    with internal.options(ghosts=4, guidance=16):  # so that it has signs
        guided = nf.Index(
            given["index-dot.rows"], metric="dot", degree=8, tune_queries=given["index-dot.queries"]
        )
    in_cells = nf.UMAP(6, 3, metric="cosine", init=rows[:, :3], n_cells=4, overlap=2, random_state=2**62 + 5)
    named = pd.DataFrame(rows, columns=["a", "b", "c", "d", "é"])
    by_word = nf.Index(rows, degree=8, bits=2, ids=words())
    by_word.remove(words()[3:4])
    return {
        "pca": nf.PCA(3, whiten=True).fit(named),
        "kmeans-sparse": nf.KMeans(3, random_state=7).fit(sp.csr_matrix(rows)),
        "umap-sparse": nf.UMAP(6, metric="manhattan").fit(sp.csr_matrix(rows)),
        "index-strings": by_word,
        "kmeans": nf.KMeans(4, n_init=2, random_state=7, balanced=True).fit(named),
        "kmeans-float64": nf.KMeans(3, init=np.float64(rows[:3]), metric="cosine").fit(np.float64(rows)),
        "umap": nf.UMAP(8, min_dist=0.2).fit(named),
        "umap-cells": in_cells.fit(halves, given["labels"]),
        "index": nf.Index(rows, degree=8),
        "index-sharded": sharded,
        "index-dot": guided,
    }


def pickled(given, saved):
    """`saved` is from `models`."""
    rows, known = given["rows"], np.where(np.arange(120) < 12, given["labels"], -1)
    graph = nf.knn_graph(rows, 5)
    texts = np.array(["é", None, "b"], object)
    subjects = np.array(["a tent at the camp", "the sail of a boat", "a tune on the violin"])[given["labels"]]
    whole = nf.Map(rows, text=subjects, columns={"size": np.arange(120)}, pca=4)
    return {
        "map": whole,
        "placement": whole.place(given["queries"]),
        "topics": whole.topics,
        "communities": nf.leiden(graph),
        "duplicates": nf.duplicates(rows, 0.01),
        "hdbscan": nf.HDBSCAN(10).fit(rows),
        "pca": saved["pca"],
        "nearest": nf.NearestNeighbors(n_neighbors=3).fit(rows),
        "transformer": nf.KNeighborsTransformer(n_neighbors=3).fit(rows),
        "kmeans": saved["kmeans"],
        "umap": nf.UMAP(6, precomputed_knn=graph, n_jobs=1).fit(rows, known),
        "index": saved["index"],
        "graph": graph,
        "neighbors": nf.knn(rows, given["queries"], 3),
        "kmeans-result": nf.kmeans(rows, 3),
        "propagation": nf.propagate(graph, known),
        "dataset": nf.Dataset(
            rows[:3], {"text": texts, "size": np.ma.masked_equal([1, 0, 3], 0)}, ("a note",)
        ),
        "sparse": nf.SparseMatrix(sparse(5, 20), precision="tf32", memory_limit="1GB").T,
    }


def content(thing):
    """As JSON, with each array's type, shape and hash."""
    if isinstance(thing, np.ndarray):
        if thing.dtype.kind in "OU" or np.ma.isMaskedArray(thing):
            return thing.tolist()
        return f"{thing.dtype} {thing.shape} {hashlib.sha256(thing.tobytes()).hexdigest()[:16]}"
    if isinstance(thing, Mapping):
        return {name: content(value) for name, value in thing.items()}
    if isinstance(thing, list | tuple) and not hasattr(thing, "_asdict"):
        return [content(each) for each in thing]
    if hasattr(thing, "get_params"):
        parts = {name: value for name, value in vars(thing).items() if name[0] != "_" and name[-1] == "_"}
        parts |= thing.get_params(deep=False)
    elif isinstance(thing, nf.Index):
        parts = {name: getattr(thing, name) for name in ("shape", "metric", "degree", "shards", "device")}
        parts["ids"] = thing.ids
    elif isinstance(thing, nf.Map):
        parts = {name: getattr(thing, name) for name in MAP_PARTS}
    elif isinstance(thing, nf.SparseMatrix):
        parts = {"nnz": thing.nnz, "precision": thing.precision, "values": thing.to_scipy().toarray()}
    elif dataclasses.is_dataclass(thing):
        parts = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    elif hasattr(thing, "_asdict"):
        parts = thing._asdict()
    else:
        return thing.item() if isinstance(thing, np.generic) else thing
    return {"class": type(thing).__name__} | content(parts)


def like_fitted(model, rows):
    names = getattr(model, "feature_names_in_", None)
    return rows if names is None else pd.DataFrame(rows, columns=names)
