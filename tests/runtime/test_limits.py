"""The sizes in docs/limits.md: one past each is refused at no cost, and where it is cheap the limit works."""

import functools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import nearfield as nf
from reference import assert_exact, assert_product, normal

ROWS, COLUMNS, ENTRIES, K = 2_147_483_647, 1_048_576, 4_294_967_294, 16_777_216
NODES = 1_073_741_823


def phantom(*shape, dtype=">i2"):
    """Holds one value, and could be passed to the library only as a converted copy."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def coordinates(shape, entries):
    """As much of a COO matrix as is read. scipy itself would scan the ids."""
    matrix = SimpleNamespace(format="coo", shape=shape, tocoo=lambda copy: matrix)
    matrix.row = matrix.col = matrix.data = phantom(entries)
    return matrix


@functools.cache
def models():
    x = normal(20, 4)
    return SimpleNamespace(
        kmeans=nf.KMeans(2, device="cpu").fit(x),
        umap=nf.UMAP(n_epochs=1, device="cpu").fit(x),
        pca=nf.PCA(2, device="cpu").fit(x),
        hdbscan=nf.HDBSCAN(device="cpu").fit(x),
        index=nf.Index(x, device="cpu"),
        matrix=nf.SparseMatrix(sp.identity(20), device="cpu"),
        imported=(nf.Map, nf.NearestNeighbors),  # on first use, which would count as a refusal's cost
    )


def assert_refused_at_no_cost(call, limit):
    models()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"\b{limit}\b"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


BULKY = phantom(1_000_000, 4)  # within every limit, but 16 MB once converted

TAKING_ROWS = {
    "kmeans": lambda x: nf.kmeans(x, 2),
    "KMeans.fit": lambda x: nf.KMeans(2).fit(x),
    "KMeans.predict": lambda x: models().kmeans.predict(x),
    "KMeans.transform": lambda x: models().kmeans.transform(x),
    "KMeans.score": lambda x: models().kmeans.score(x),
    "knn data": lambda x: nf.knn(x, BULKY, 1),
    "knn queries": lambda x: nf.knn(BULKY, x, 1),
    "knn_graph": lambda x: nf.knn_graph(x, 1),
    "UMAP.fit": lambda x: nf.UMAP().fit(x),
    "UMAP.transform": lambda x: models().umap.transform(x),
    "precomputed_knn": lambda x: nf.UMAP(precomputed_knn=(x, x)).fit(normal(20, 4)),
    "Index": lambda x: nf.Index(x),
    "Index tune_queries": lambda x: nf.Index(BULKY, tune_queries=x),
    "Index.search": lambda x: models().index.search(x, 1),
    "product": lambda x: models().matrix @ x,
    "within data": lambda x: nf.within(x, BULKY, 1),
    "within queries": lambda x: nf.within(BULKY, x, 1),
    "duplicates": lambda x: nf.duplicates(x, 1),
    "duplicates against": lambda x: nf.duplicates(BULKY, 1, against=x),
    "outliers": lambda x: nf.outliers((x, x)),
    "PCA.fit": lambda x: nf.PCA().fit(x),
    "PCA.transform": lambda x: models().pca.transform(x),
    "HDBSCAN.fit": lambda x: nf.HDBSCAN().fit(x),
    "HDBSCAN.predict": lambda x: models().hdbscan.predict(x),
    "KMeans.partial_fit": lambda x: models().kmeans.partial_fit(x),
    "NearestNeighbors": lambda x: nf.NearestNeighbors().fit(x),
    "Map": lambda x: nf.Map(x),
    "topics": lambda x: nf.topics(x),
    "leiden": lambda x: nf.leiden((x, x)),
    "propagate": lambda x: nf.propagate((x, x), [0, 1]),
}


@pytest.mark.parametrize("name", TAKING_ROWS)
def test_too_many_rows_or_columns(name):
    columns = 32_768 if name.startswith("Index") else COLUMNS
    rows = NODES if name in ("topics", "leiden") else ROWS
    assert_refused_at_no_cost(lambda: TAKING_ROWS[name](phantom(rows + 1, 4)), rows)
    assert_refused_at_no_cost(lambda: TAKING_ROWS[name](phantom(20, columns + 1)), columns)


PAST = {
    "batch": (lambda: nf.kmeans(phantom(2**16, 2**15, 1), 2), ROWS),
    "n_clusters": (lambda: nf.kmeans(BULKY, 1_000_001), 1_000_000),
    "KMeans n_clusters": (lambda: nf.KMeans(1_000_001).fit(BULKY), 1_000_000),
    "n_cells": (lambda: nf.knn_graph(BULKY, 5, n_cells=1_000_001), 1_000_000),
    "overlap": (lambda: nf.knn_graph(BULKY, 5, overlap=65_537), 65_536),
    "knn k": (lambda: nf.knn(BULKY, BULKY, K + 1), K),
    "knn_graph k": (lambda: nf.knn_graph(phantom(ROWS, 1), K + 1), K),
    "knn_graph rows": (lambda: nf.knn_graph(BULKY, 1_000_000), 999_999),
    "n_neighbors": (lambda: nf.UMAP(K + 1).fit(BULKY), K),
    "n_components": (lambda: nf.UMAP(n_components=COLUMNS + 1).fit(BULKY), COLUMNS),
    "n_epochs": (lambda: nf.UMAP(n_epochs=10**9 + 1).fit(BULKY), 10**9),
    "negative_sample_rate": (lambda: nf.UMAP(negative_sample_rate=10**6 + 1).fit(BULKY), 10**6),
    "min_samples": (lambda: nf.HDBSCAN(5, K + 1).fit(phantom(K + 2, 1)), K),
    "min_samples rows": (lambda: nf.HDBSCAN(5, 1_000_001).fit(BULKY), 1_000_000),
    "PCA n_components": (lambda: nf.PCA(5).fit(BULKY), 4),
    "leiden graph": (
        lambda: nf.leiden(nf.NeighborGraph(*[phantom(NODES + 1, 4)] * 2, "cosine", 1, 1, 1)),
        NODES,
    ),
    "leiden sparse rows": (lambda: nf.leiden(coordinates((NODES + 1,) * 2, 10**6)), NODES),
    "degree": (lambda: nf.Index(BULKY, degree=129), 128),
    "shards": (lambda: nf.Index(BULKY, shards=65), 64),
    "search k": (lambda: models().index.search(BULKY, 1025), 1024),
    "effort": (lambda: models().index.search(BULKY, 1, effort=4097), 4096),
    "allow": (lambda: models().index.search(normal(1, 4), 1, allow=range(ROWS + 1)), ROWS),
    "add": (lambda: models().index.add(phantom(ROWS - 19, 4)), ROWS - 20),
    "remove": (lambda: models().index.remove(phantom(ROWS + 1)), ROWS),
    "sparse rows": (lambda: nf.SparseMatrix(coordinates((ROWS + 1, 1), 10**6)), ROWS),
    "sparse columns": (lambda: nf.SparseMatrix(coordinates((1, ROWS + 1), 10**6)), ROWS),
    "entries": (lambda: nf.SparseMatrix(coordinates((9, 9), ENTRIES + 1)), ENTRIES),
    "values": (lambda: models().matrix.with_values(phantom(ENTRIES + 1)), ENTRIES),
    "labels": (lambda: nf.propagate(sp.identity(2), phantom(ROWS + 1)), ROWS),
    "devices": (lambda: nf.knn([[0]], [[0]], 1, device=["cpu"] * 65), 64),
}


@pytest.mark.parametrize("name", PAST)
def test_one_past_a_limit(name):
    assert_refused_at_no_cost(*PAST[name])


def test_the_widest_rows(plain_device):
    x = np.random.default_rng(0).integers(0, 4, (3, COLUMNS), np.uint8)
    assert_exact(x, x[:1], *nf.knn(x, x[:1], 3, device=plain_device))
    np.testing.assert_allclose(nf.kmeans(x, 1, device=plain_device).centers[0], x.mean(axis=0), rtol=1e-6)
    a = sp.csr_matrix([[1, 0, 2]])
    assert_product(nf.SparseMatrix(a, device=plain_device) @ x, a, x)


def test_a_weight_for_each_row_of_a_batch_is_no_column():
    x = np.zeros((1, COLUMNS + 1, 1), np.uint8)
    assert nf.kmeans(x, 1, sample_weight=np.ones(x.shape[:2]), device="cpu").labels.shape == x.shape[:2]


def test_an_index_at_every_limit(plain_device):
    wide = normal(5, 32_768)
    assert_exact(wide, wide, *nf.Index(wide, device=plain_device).search(wide, 3, effort=8))
    x, first_id = normal(1100, 3), 2**63 - 1100
    index = nf.Index(x, degree=128, shards=64, ids=first_id + np.arange(1100), device=plain_device)
    distances, ids = index.search(x[:3], 1024, effort=4096)
    assert_exact(x, x[:3], distances, ids - first_id)


def test_the_greatest_k(plain_device):
    x = normal(3, 2)
    distances, indices = nf.knn(x, x[:1], K, device=plain_device)
    assert_exact(x, x[:1], distances[:, :3], indices[:, :3])
    assert (indices[:, 3:] == -1).all()
    maps = [nf.UMAP(count, n_epochs=3, device=plain_device).fit_transform(x) for count in (K, 3)]
    np.testing.assert_array_equal(*maps)


def test_a_cluster_a_cell_or_a_class_for_each_row(plain_device):
    x = normal(300, 4)
    clusters = nf.kmeans(x, 300, device=plain_device)
    np.testing.assert_allclose(clusters.centers[clusters.labels], x, atol=1e-6)
    graph = nf.knn_graph(x, 5, n_cells=300, overlap=300, device=plain_device)
    assert_exact(x, x, graph.distances, graph.indices, skip_self=True)
    labels = 2**63 - 1 - np.arange(300)
    np.testing.assert_array_equal(nf.propagate(graph, labels, device=plain_device).labels, labels)


def test_the_last_column_of_the_widest_sparse_matrix(plain_device):
    a = sp.coo_matrix(([2.0], ([0], [ROWS - 1])), (1, ROWS))
    kept = nf.SparseMatrix(a, device=plain_device).to_scipy()
    assert (kept.shape, kept.indices.tolist(), kept.data.tolist()) == (a.shape, [ROWS - 1], [2])
