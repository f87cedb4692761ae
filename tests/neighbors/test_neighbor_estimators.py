"""NearestNeighbors and KNeighborsTransformer, against scikit-learn's and in its pipelines."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context, neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import nearfield as nf
from reference import normal, sheet

X, QUERIES = np.maximum(normal(120, 20), 0), np.maximum(normal(9, 20, 1), 0)


def assert_same_graph(ours, theirs):
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, atol=2e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [nf.NearestNeighbors, nf.KNeighborsTransformer])
def test_scikit_learns_checks(estimator):
    results = estimator_checks.check_estimator(estimator(device="cpu"))
    assert sum(result["status"] == "passed" for result in results) >= 38
    estimator_checks.check_dataframe_column_names_consistency(estimator.__name__, estimator(device="cpu"))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    "how",
    [
        {"radius": 2.5},
        {"p": 1, "radius": 8},
        {"metric": "cosine", "radius": 0.4},
        {"metric": "precomputed", "radius": 2.5},
    ],
)
def test_every_search_is_scikit_learns(how, form, plain_device):
    x, new = (cdist(X, X), cdist(QUERIES, X)) if how.get("metric") == "precomputed" else (X, QUERIES)
    ours = nf.NearestNeighbors(n_neighbors=4, device=plain_device, **how).fit(form(x))
    theirs = neighbors.NearestNeighbors(n_neighbors=4, **how).fit(x)
    assert (ours.effective_metric_, ours.n_samples_fit_) == (theirs.effective_metric_, 120)
    for given, dense in ((None, None), (form(new), new)):
        distances, indices = theirs.kneighbors(dense, 7)
        np.testing.assert_allclose(ours.kneighbors(given, 7)[0], distances, rtol=1e-4)
        np.testing.assert_array_equal(ours.kneighbors(given, 7, return_distance=False), indices)
        for pair in zip(
            *(m.radius_neighbors(q, sort_results=True) for m, q in ((ours, given), (theirs, dense))),
            strict=True,
        ):
            assert list(map(len, pair[0])) == list(map(len, pair[1]))
            np.testing.assert_allclose(*map(np.concatenate, pair), rtol=1e-4)
        for mode in ("connectivity", "distance"):
            assert_same_graph(
                ours.kneighbors_graph(given, mode=mode), theirs.kneighbors_graph(dense, mode=mode)
            )
            np.testing.assert_allclose(
                ours.radius_neighbors_graph(given, mode=mode).toarray(),
                theirs.radius_neighbors_graph(dense, mode=mode).toarray(),
                rtol=1e-4,
            )


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_is_scikit_learns(mode, plain_device):
    ours = nf.KNeighborsTransformer(mode=mode, device=plain_device)
    theirs = neighbors.KNeighborsTransformer(mode=mode)
    assert_same_graph(ours.fit_transform(pd.DataFrame(X)), theirs.fit_transform(X))
    assert_same_graph(ours.transform(QUERIES), theirs.transform(QUERIES))
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_the_kind_of_sparse_result_follows_scikit_learns_setting():
    with config_context(sparse_interface="sparray"):
        assert isinstance(nf.KNeighborsTransformer(device="cpu").fit_transform(X), sparse.csr_array)


def test_copies(plain_device):
    x = np.repeat(X[:5], 8, axis=0)
    graph = nf.KNeighborsTransformer(n_neighbors=3, device=plain_device).fit_transform(x)
    np.testing.assert_array_equal(graph.indices[::4], np.arange(40))  # scanpy needs each row first
    assert graph.nnz == 160
    near = nf.NearestNeighbors(radius=0, device=plain_device).fit(x).radius_neighbors(return_distance=False)
    assert near.shape == (40,)
    assert near[9].tolist() == [8, *range(10, 16)]


def test_recall_is_that_of_the_graph(plain_device, by_cells):
    x, how = sheet(9000, 24), {"recall": 0.7, "device": plain_device}
    graph = nf.knn_graph(x, 6, include_self=True, **how)
    assert graph.recall < 1
    np.testing.assert_array_equal(
        nf.KNeighborsTransformer(**how).fit_transform(x).indices, graph.indices.ravel()
    )
    np.testing.assert_array_equal(nf.NearestNeighbors(6, **how).fit(x).kneighbors(x).indices, graph.indices)


@pytest.mark.parametrize(
    "last",
    [
        DBSCAN(eps=2.2, min_samples=3, metric="precomputed"),
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0),
        TSNE(
            metric="precomputed",
            perplexity=3,
            init="random",
            max_iter=250,
            learning_rate=1e-3,
            random_state=0,
        ),
    ],
    ids=lambda last: type(last).__name__,
)
def test_pipelines_that_take_a_graph(last):
    def result(transformer):
        pipeline = make_pipeline(transformer, last)
        return pipeline.fit_predict(X) if hasattr(last, "fit_predict") else pipeline.fit_transform(X)

    ours = result(nf.KNeighborsTransformer(n_neighbors=12, device="cpu"))
    theirs = result(neighbors.KNeighborsTransformer(n_neighbors=12))
    assert len(np.unique(theirs)) > 1
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.NearestNeighbors(p=3).fit(X), "p is 3"),
        (lambda: nf.NearestNeighbors(metric="chebyshev").fit(X), "metric is 'chebyshev'"),
        (lambda: nf.NearestNeighbors(metric_params={"w": 1}).fit(X), "metric_params is"),
        (lambda: nf.NearestNeighbors(algorithm="fast").fit(X), "algorithm is 'fast'"),
        (lambda: nf.NearestNeighbors(recall=0).fit(X), "recall is 0"),
        (lambda: nf.NearestNeighbors(metric="precomputed").fit(X), "square"),
        (lambda: nf.NearestNeighbors(metric="hellinger").fit(-X), "negative"),
        (lambda: nf.NearestNeighbors(120).fit(X).kneighbors(), "120 neighbours .* only 119"),
        (lambda: nf.NearestNeighbors(121).fit(X).kneighbors(X), "121 neighbours .* only 120"),
        (lambda: nf.NearestNeighbors().fit(X).kneighbors(X[:, 1:]), "19 features"),
        (
            lambda: nf.NearestNeighbors(2, metric="precomputed").fit(sparse.eye(5, k=1)).kneighbors(),
            "row 0 holds fewer",
        ),
        (lambda: nf.KNeighborsTransformer(mode="fuzzy").fit_transform(X), "mode is 'fuzzy'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
