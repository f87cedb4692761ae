"""HDBSCAN against SciPy's single linkage on all mutual reachabilities, and against scikit-learn."""

import pickle

import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform
from sklearn import cluster
from sklearn.base import clone
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype, tree_to_labels
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.utils import estimator_checks

import nearfield as nf
from reference import assert_same_bits, blobs, distances, normal


def uneven(rows, width, seed=0):
    """Blobs of several densities, some close together, among noise."""
    rng = np.random.default_rng(seed)
    which = rng.integers(0, 9, rows)
    centres, spreads = 8 * rng.standard_normal((9, width)) / width**0.25, np.r_[np.linspace(0.2, 1, 8), 8]
    return (centres[which] + spreads[which, None] * rng.standard_normal((rows, width))).astype(np.float32)


def assert_exact_hierarchy(model, rows):
    """However ties are broken, any two rows meet at one height."""
    apart = np.maximum(distances(rows, rows, model.metric), 0)
    cores = np.sort(apart)[:, (model.min_samples or model.min_cluster_size) - 1] * (model.min_samples != 1)
    weights = np.maximum(apart / model.alpha, np.maximum.outer(cores, cores))
    true = cophenet(linkage(squareform(weights, checks=False), "single"))
    np.testing.assert_allclose(cophenet(model._model["linkage"]), true, rtol=1e-6, atol=1e-12)


HARD = {
    "uneven": lambda width: uneven(500, width),
    "far apart": lambda width: blobs(600, width, 12, apart=1000)[0],
    "lattice": lambda width: np.random.default_rng(0).integers(0, 4, (400, width), np.uint8),
    "copies": lambda width: normal(30, width)[np.random.default_rng(0).zipf(1.3, 400) % 30],
    "offset": lambda width: 1e9 + np.float64(uneven(300, width)),
}


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(
    ("width", "min_samples", "alpha"), [(1, 1, 1), (2, 5, 1), (3, 40, 0.7), (5, 3, 2), (4, 8, 1)]
)
def test_the_hierarchy_is_exact(name, width, min_samples, alpha, algorithm, plain_device):
    rows = HARD[name](width)
    model = nf.HDBSCAN(5, min_samples, alpha=alpha, algorithm=algorithm, device=plain_device)
    assert_exact_hierarchy(model.fit(rows), rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_hierarchy_of_wide_rows_is_exact(metric, device):
    rows = uneven(500, 40)
    rows[[3, 300]] = 0
    assert_exact_hierarchy(nf.HDBSCAN(metric=metric, device=device).fit(rows), rows)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("single", [False, True])
def test_clusters_are_chosen_as_scikit_learn_does(method, single):
    for rows in (uneven(400, 2), normal(300, 2), HARD["copies"](2), HARD["lattice"](3)):
        for least, most in [(5, None), (12, 60), (8, 150), (140, None)]:
            options = {"cluster_selection_method": method, "allow_single_cluster": single}
            model = nf.HDBSCAN(least, 4, max_cluster_size=most, **options).fit(rows)
            tree = np.array(list(map(tuple, model._model["linkage"])), HIERARCHY_dtype)
            labels, probabilities = tree_to_labels(tree, least, method, single, 0, most)
            np.testing.assert_array_equal(model.labels_, labels)
            np.testing.assert_allclose(model.probabilities_, probabilities)


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_epsilon_merges_the_clusters_that_meet_below_it(method):
    rows = uneven(600, 2)
    model = nf.HDBSCAN(4, 2, cluster_selection_method=method)
    plain = model.fit_predict(rows)
    heights, kept = squareform(cophenet(model._model["linkage"])), plain >= 0
    for epsilon in (0.3, 0.6, 1.5):
        merged = model.set_params(cluster_selection_epsilon=epsilon).fit_predict(rows)
        together = (plain[:, None] == plain) | (heights < epsilon)
        np.testing.assert_array_equal((merged[:, None] == merged)[kept][:, kept], together[kept][:, kept])
        assert 0 <= merged[kept].min() < merged.max() < plain.max()
    assert model.set_params(cluster_selection_epsilon=99).fit_predict(rows).max() == 1
    assert not model.set_params(allow_single_cluster=True).fit_predict(rows).any()


@pytest.mark.parametrize("width", [2, 20])
def test_without_ties_the_results_are_scikit_learns(width, plain_device):
    rows, options = np.float64(uneven(800, width)), {"store_centers": "both", "copy": True}
    theirs, ours = (
        cluster.HDBSCAN(15, 1, **options).fit(rows),
        nf.HDBSCAN(15, 1, **options, device=plain_device),
    )
    np.testing.assert_array_equal(ours.fit_predict(rows), theirs.labels_)
    for name in ("probabilities_", "centroids_", "medoids_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-7)
    assert not hasattr(ours.set_params(store_centers="centroid").fit(rows), "medoids_")


def test_with_ties_few_rows_differ_and_no_cut_does(plain_device):
    rows = uneven(1500, 3)
    theirs, ours = (
        cluster.HDBSCAN(20, 10, copy=True).fit(rows),
        nf.HDBSCAN(20, 10, device=plain_device).fit(rows),
    )
    assert (ours.labels_ == theirs.labels_).mean() > 0.995
    for cut, least in [(0.5, 5), (1, 1), (2, 30), (0, 2), (99, 5)]:
        found, true = ours.dbscan_clustering(cut, least), theirs.dbscan_clustering(cut, least)
        assert adjusted_rand_score(found, true) == 1
        np.testing.assert_array_equal(found < 0, true < 0)


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_identical_rows_stay_together(algorithm, plain_device):
    which = np.random.default_rng(0).integers(0, 3, 30_000 if algorithm == "auto" else 600)
    model = nf.HDBSCAN(algorithm=algorithm, device=plain_device).fit(normal(3, 2)[which])
    assert (adjusted_rand_score(model.labels_, which), model.probabilities_.min()) == (1, 1)
    assert (model.fit_predict(np.ones((100, 2))) == -1).all()
    assert (model.predict(np.ones((3, 2))) == -1).all()


@pytest.mark.parametrize(("width", "min_samples"), [(5, 10), (2, 40), (48, 5)])
def test_memory_threads_and_devices_change_no_bit(width, min_samples, plain_device):
    rows = np.round(4 * uneven(5000, width))  # with many ties

    def results(**common):
        model = nf.HDBSCAN(30, min_samples, store_centers="centroid", **common).fit(rows)
        return (
            model.labels_,
            model.probabilities_,
            model.centroids_,
            model._model["linkage"],
            model.predict(rows[:99] + 1),
        )

    whole = results(device=plain_device)
    assert_same_bits(results(device=plain_device, memory_limit=800_000, n_jobs=1), whole)
    assert_same_bits(results(device=[plain_device] * 3), whole)


# ---- New rows ----


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_new_rows_join_their_blob_and_strays_are_noise(metric, plain_device):
    rows, which = blobs(900, 30, 6)
    model = nf.HDBSCAN(20, 5, metric=metric, device=plain_device).fit(rows[:600])
    assert adjusted_rand_score(np.r_[model.labels_, model.predict(rows[600:])], which) == 1
    assert (model.predict(-100 * rows[:200].mean(axis=0, keepdims=True)) == -1).all()


def test_predict_agrees_with_the_fit(plain_device):
    rows = uneven(2400, 2)
    model = nf.HDBSCAN(40, 10, device=plain_device).fit(rows[:2000])
    np.testing.assert_array_equal(model.predict(rows[:2000]), model.labels_)
    assert 0.05 < (model.labels_ < 0).mean() < 0.5
    found, nearest = model.predict(rows[2000:]), pairwise_distances(rows[2000:], rows[:2000]).argmin(axis=1)
    assert (found == model.labels_[nearest]).mean() > 0.95
    np.testing.assert_array_equal(
        model.set_params(min_samples=1, metric="cosine").predict(rows[2000:]), found
    )


def test_changed_rows_are_refused_unless_a_copy_was_kept():
    rows = uneven(300, 2)
    queries, models = rows + 0.1, [nf.HDBSCAN(prediction_data=kept).fit(rows) for kept in (False, True)]
    labels = models[0].predict(queries)
    rows[17] += 1
    with pytest.raises(ValueError, match="training rows have changed"):
        models[0].predict(queries)
    np.testing.assert_array_equal(models[1].predict(queries), labels)


# ---- Among other libraries ----


def test_what_bertopic_calls():
    rows = uneven(600, 5)
    model = nf.HDBSCAN(
        min_cluster_size=10, metric="euclidean", cluster_selection_method="eom", prediction_data=True
    )
    for y in (None, np.arange(600) % 3 - 1):
        assert model.fit(rows, y=y) is model
    assert (model.labels_.min(), model.probabilities_.shape) == (-1, (600,))
    assert not hasattr(model, "partial_fit")
    copy = pickle.loads(pickle.dumps(model))
    assert_same_bits([copy.predict(rows + 0.1), copy.labels_], [model.predict(rows + 0.1), model.labels_])
    assert_same_bits(
        [copy.dbscan_clustering(1), clone(model).fit_predict(rows)],
        [model.dbscan_clustering(1), model.labels_],
    )


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    estimator = nf.HDBSCAN(device="cpu")
    assert sum(result["status"] == "passed" for result in estimator_checks.check_estimator(estimator)) >= 40
    estimator_checks.check_dataframe_column_names_consistency("HDBSCAN", estimator)
    assert cluster.HDBSCAN(copy=False).get_params().items() <= estimator.get_params().items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size is 1, but must be at least 2"),
        (
            {"min_cluster_size": 10},
            "defaults to min_cluster_size, is 10, but must be from 1 to the number of rows, 9",
        ),
        ({"min_samples": 0}, "min_samples is 0"),
        ({"alpha": 0}, "alpha is 0"),
        ({"cluster_selection_epsilon": np.nan}, "cluster_selection_epsilon is nan"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method is 'best'"),
        ({"metric": "precomputed"}, "metric is 'precomputed'"),
        ({"metric_params": {"p": 3}}, "neither metric takes any"),
        ({"store_centers": "all"}, "store_centers is 'all'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        nf.HDBSCAN(**arguments).fit(normal(9, 2))
