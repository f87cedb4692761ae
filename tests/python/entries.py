"""Every computation behind one signature, for the cases that all of them must meet."""

import numpy as np
import pytest

import nearfield as nf


def kmeans(x, **common):
    return tuple(nf.kmeans(x, 5, max_iter=10, **common))


def predict(x, **common):
    model = nf.KMeans(5, max_iter=1, **common)
    model.fit(np.random.default_rng(0).standard_normal((20, np.shape(x)[-1]), np.float32))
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


every_entry = pytest.mark.parametrize(
    "entry", [kmeans, predict, knn, knn_graph, umap, index], ids=lambda f: f.__name__
)
