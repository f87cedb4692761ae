"""Every computation behind one signature, for the cases that all of them must meet."""

import numpy as np
import pytest

import nearfield as nf
from reference import sparse


def kmeans(x, **common):
    return tuple(nf.kmeans(x, 5, max_iter=10, **common))


def rows_like(x, count=40):
    """Sound rows of the same width, for the model to which `x` is then given."""
    return np.random.default_rng(0).standard_normal((count, np.shape(x)[-1]), np.float32)


def fitted_kmeans(x, **common):
    return nf.KMeans(5, max_iter=1, **common).fit(rows_like(x))


def predict(x, **common):
    model = fitted_kmeans(x, **common)
    return model.predict(x), model.transform(x), model.score(x)


def knn(x, **common):
    return tuple(nf.knn(x, x, 5, **common))


def knn_graph(x, **common):
    graph = nf.knn_graph(x, 5, n_cells=4, overlap=2, **common)
    return graph.distances, graph.indices, graph.recall


def umap(x, **common):
    return (nf.UMAP(n_epochs=5, **common).fit_transform(x),)


def index(x, **common):
    built = nf.Index(x, degree=8, **common)
    return (*built.search(x, 5), *built.search(x, 5, effort=12))


def topics(x, **common):
    return (nf.topics(x, **common).labels,)


# ---- The other ways in to the same computations. A model is made plainly, and only then gets `common`. ----


def kmeans_fit(x, **common):
    model = nf.KMeans(5, max_iter=10, **common).fit(x)
    return model.labels_, model.cluster_centers_, model.inertia_


def pca(x, **common):
    model = nf.PCA(1, **common)
    return model.fit_transform(x), model.components_


def pca_transform(x, device, **common):
    return (nf.PCA(1, device=device).fit(rows_like(x)).set_params(**common).transform(x),)


def balanced(x, **common):
    return tuple(nf.kmeans(x, 5, max_iter=3, balanced=True, **common))


def kmeans_transform(x, device, **common):
    return (fitted_kmeans(x, device=device).set_params(**common).transform(x),)


def score(x, device, **common):
    return (fitted_kmeans(x, device=device).set_params(**common).score(x),)


def knn_queries(x, **common):
    return tuple(nf.knn(rows_like(x), x, 5, **common))


def exact_graph(x, **common):
    graph = nf.knn_graph(x, 5, recall=1, **common)
    return graph.distances, graph.indices


def manhattan(x, **common):
    return tuple(nf.knn(x, x, 5, metric="manhattan", **common))


def umap_transform(x, device, **common):
    return (nf.UMAP(n_epochs=6, device=device).fit(rows_like(x)).set_params(**common).transform(x),)


def search(x, device, **common):
    built = nf.Index(rows_like(x), degree=8, device=device)
    return (*built.search(x, 5, effort=12, **common), *built.search(x, 5, **common))


def add(x, device, **common):
    built = nf.Index(rows_like(x), degree=8, device=device)
    built.add(x, **common)
    return tuple(built.search(rows_like(x), 5, effort=12))


def tune_queries(x, **common):
    return tuple(nf.Index(rows_like(x, 200), degree=8, tune_queries=x, **common).search(rows_like(x), 5))


def within(x, **common):
    found = nf.within(x, x, 2, **common)
    return found.indptr, found.indices, found.data


def duplicates(x, **common):
    return tuple(nf.duplicates(x, 2, **common))


def leaks(x, **common):
    return tuple(nf.duplicates(rows_like(x), 3, against=x, **common))


def hdbscan(x, **common):
    model = nf.HDBSCAN(**common).fit(x)
    return model.labels_, model.probabilities_


def hdbscan_predict(x, device, **common):
    return (nf.HDBSCAN(3, device=device).fit(rows_like(x)).set_params(**common).predict(x),)


# ---- Those that take a graph, which they make of `x` ----


def product(x, **common):
    planned = nf.SparseMatrix(sparse(len(x), len(x)), **common)
    return planned @ x, planned.T @ x, planned.with_values(np.arange(planned.nnz)) @ x


def propagate(x, device, **common):
    graph, known = nf.knn_graph(x, 5, device=device), np.maximum(np.arange(len(x)) % 20 - 17, -1)
    return tuple(nf.propagate(graph, known, device=device, **common))


def outliers(x, device, **common):
    return (nf.outliers(nf.knn_graph(x, 5, device=device), device=device, **common),)


def leiden(x, device, **common):
    return tuple(nf.leiden(nf.knn_graph(x, 5, device=device), device=device, **common))


def each_of(*entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda f: f.__name__)


MAIN = kmeans, predict, knn, knn_graph, umap, index
OTHERS = kmeans_fit, balanced, kmeans_transform, score, knn_queries, exact_graph, manhattan, umap_transform
OTHERS += search, add, tune_queries, within, duplicates, leaks, topics, hdbscan, hdbscan_predict
OTHERS += pca, pca_transform
EVERY_CALL = *MAIN, *OTHERS, product, propagate, outliers, leiden
TAKE_SPARSE_ROWS = pca, pca_transform, kmeans, predict, kmeans_fit, kmeans_transform, score
TAKE_SPARSE_ROWS += knn, knn_queries, exact_graph, manhattan, within, umap, umap_transform, topics

dense_only = each_of(*(entry for entry in (*MAIN, *OTHERS) if entry not in TAKE_SPARSE_ROWS))
every_entry = each_of(*MAIN)
every_way_in = each_of(*MAIN, *OTHERS)
every_call = each_of(*EVERY_CALL)
