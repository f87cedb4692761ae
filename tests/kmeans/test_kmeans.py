"""k-means against float64 and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearfield as nf
from nearfield._binding import internal
from reference import assert_same_bits, blobs, distances, normal, sheet, slack, unit


def column(*values):
    return np.array(values, np.float32)[:, None]


def assert_consistent(x, result, metric="euclidean", weights=1):
    """The labels are the nearest of the returned centres, and the inertia is theirs."""
    every = distances(result.centers, x, metric)
    own, best = np.take_along_axis(every, result.labels[:, None], 1), every.min(axis=1, keepdims=True)
    assert result.labels.dtype == np.int64
    np.testing.assert_array_less(own - best, 2 * slack(result.centers, x, best, metric) + 1e-30)
    costs = own.ravel() ** (2 if metric == "euclidean" else 1)
    assert result.inertia == pytest.approx((weights * costs).sum(), rel=1e-5, abs=1e-6 * len(x))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (7, 0), (300, 0), (300, 1e-2)])
def test_agrees_with_scikit_learns_lloyd(max_iter, tol, weighted, device):
    x = blobs(1500, 20, 12, apart=1.5)[0]
    weights = np.random.default_rng(1).uniform(0, 3, len(x)) if weighted else None
    settings = {"init": x[:15], "n_init": 1, "max_iter": max_iter, "tol": tol}
    theirs = sklearn.cluster.KMeans(15, **settings).fit(x.astype(np.float64), sample_weight=weights)
    ours = nf.KMeans(15, device=device, **settings).fit(x, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.n_iter_ == theirs.n_iter_


def test_seeding_is_as_good_as_scikit_learns(device):
    x = load_digits().data.astype(np.float32)
    ours = [nf.kmeans(x, 30, random_state=seed, device=device).inertia for seed in range(5)]
    theirs = [sklearn.cluster.KMeans(30, random_state=seed).fit(x).inertia_ for seed in range(5)]
    assert np.mean(ours) < 1.01 * np.mean(theirs)


def test_seeding_finds_separate_blobs(device):
    x, which = blobs(5000, 16, 40)
    assert adjusted_rand_score(which, nf.kmeans(x, 40, n_init=3, device=device).labels) == 1


@pytest.mark.parametrize("far", [(1e4, -1e4), (1e7, 1e3)])
def test_seeding_finds_a_few_far_rows(far, device):
    x = normal(200_000, 4)
    x[:10] += np.repeat(far, 5)[:, None]
    assert nf.kmeans(x, 3, max_iter=1, device=device).inertia < 1.01 * x.size


def test_seeding_a_sampled_batch_repeats_under_a_memory_limit(device):
    x, weights = normal(90_000, 4).reshape(3, -1, 4), np.random.default_rng(0).random((3, 30_000))
    x[:, 7] += 1e4
    weights[1] = 0
    settings = {"max_iter": 1, "sample_weight": weights, "device": device}
    result = nf.kmeans(x, 4, **settings)
    assert (result.inertia < 1e5).all()
    assert_same_bits(nf.kmeans(x, 4, memory_limit="3MB", n_jobs=1, **settings), result)


def test_more_seedings_keep_the_best(device):
    x = blobs(1000, 8, 20)[0]
    one, many = (
        [nf.kmeans(x, 20, init="random", n_init=n, random_state=seed, device=device) for seed in range(4)]
        for n in (1, 10)
    )
    assert sum(result.inertia for result in many) < sum(result.inertia for result in one)
    assert_consistent(x, many[0])


def by_estimator(x, k, **options):
    model = nf.KMeans(k, **options).fit(x)
    return nf.KMeansResult(model.labels_, model.cluster_centers_, model.inertia_, model.n_iter_)


def second_of_a_batch(x, k, init="k-means++", **options):
    init = init if isinstance(init, str) else np.stack([init, init])
    batch = nf.kmeans(np.stack([normal(*x.shape), x]), k, init=init, **options)
    return nf.KMeansResult(*(field[1] for field in batch))


@pytest.fixture(params=[nf.kmeans, by_estimator, second_of_a_batch], ids=lambda f: f.__name__)
def fit(request):
    return request.param


def test_cosine_picks_the_least_bad_centre(device):
    centres = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    model = nf.KMeans(3, init=centres, metric="cosine", device=device).fit(centres)
    row = np.array([[-1, -2]], np.float32)
    assert model.predict(row).tolist() == [model.transform(row).argmin()] == [0]
    assert model.score(row) == pytest.approx(-1 - 1 / 5**0.5)


def test_cosine_centres_are_mean_directions(device):
    x = blobs(900, 12, 6, apart=2)[0] * np.exp(normal(900, 1, seed=1))
    result = nf.kmeans(x, 6, metric="cosine", tol=0, device=device)
    assert_consistent(x, result, "cosine")
    expected = unit([unit(x[result.labels == label]).sum(axis=0) for label in range(6)])
    np.testing.assert_allclose(result.centers, expected, atol=1e-6)


@pytest.mark.parametrize("width", [1, 4097])
def test_two_pairs(width, fit, device):
    result = fit(np.pad(column(0, 1, 10, 11), ((0, 0), (0, width - 1))), 2, device=device)
    assert sorted(result.centers[:, 0]) == [0.5, 10.5]
    assert not result.centers[:, 1:].any()
    assert result.inertia == pytest.approx(1)


@pytest.mark.parametrize("init", ["k-means++", "random", column(0, 0, 0)], ids=["plus", "random", "zeros"])
def test_rare_rows_get_centres(init, fit, device):
    result = fit(column(*[0] * 1000, 10, 20), 3, init=init, device=device)
    np.testing.assert_allclose(np.sort(result.centers, axis=0), column(0, 10, 20), atol=1e-6)


def test_fewer_distinct_rows_than_clusters(fit, device):
    with pytest.warns(UserWarning, match="distinct") as caught:
        result = fit(column(0, 0, 1, 1), 3, tol=0, device=device)
    assert result.inertia == 0
    assert result.n_iter < 10
    assert caught[0].filename == __file__


def test_balancing_few_distinct_rows(device):
    pairs = nf.kmeans(column(0, 1, 10, 11), 2, balanced=True, device=device)
    assert (sorted(pairs.centers[:, 0]), pairs.inertia) == ([0.5, 10.5], pytest.approx(1))
    with pytest.warns(UserWarning, match="distinct"):
        twins = nf.kmeans(column(0, 0, 1, 1), 3, tol=0, balanced=True, device=device)
    assert twins.inertia == 0


@pytest.mark.parametrize("metric", ["dot", "manhattan"])
def test_only_metrics_that_work_are_offered(metric):
    with pytest.raises(ValueError, match=f"'{metric}', but must be one of 'euclidean', 'cosine'$"):
        nf.KMeans(2, metric=metric).fit(normal(20, 3))


def test_more_clusters_than_rows(device):
    with pytest.raises(ValueError, match=r"n_clusters is 8.*\(2, 3\)"):
        nf.KMeans(8, device=device).fit(normal(2, 3))
    with pytest.raises(ValueError, match=r"n_clusters is 8.*\(2, 3\)"):
        nf.kmeans(normal(2, 3), 8, balanced=True, device=device)
    with pytest.raises(ValueError, match=r"n_clusters is 8.*\(5, 2, 3\)"):
        nf.kmeans(normal(10, 3).reshape(5, 2, 3), 8, device=device)
    assert nf.KMeans(2, device=device).fit(normal(2, 3)).inertia_ == pytest.approx(0, abs=1e-12)


def test_an_empty_cluster_takes_the_farthest_row(device):
    result = nf.kmeans(column(0, 1, 2, 3, 50), 2, init=column(1, -1000), device=device)
    np.testing.assert_allclose(result.centers, column(1.5, 50))


@pytest.mark.filterwarnings("ignore:.*distinct")
def test_empty_clusters_among_wide_rows(device):
    """Wide enough for the CPU to keep bounds, which belong to the whole set and not to the rows that move."""
    x = normal(10, 64)[np.random.default_rng(0).integers(10, size=2000)]
    x[:8] += normal(8, 64, seed=1)
    assert_consistent(x, nf.kmeans(x, 24, init="random", device=device))


@pytest.mark.parametrize(("k", "init"), [(4096, "random"), (200, "k-means++")])
def test_many_clusters_repeat(k, init, device):
    x = np.random.default_rng(0).random((100_000, 8), np.float32)
    first = nf.kmeans(x, k, init=init, max_iter=2, device=device)
    assert_same_bits(nf.kmeans(x, k, init=init, max_iter=2, device=device), first)
    assert_same_bits(nf.kmeans(x, k, init=init, max_iter=2, memory_limit="8MB", device=device), first)


def test_many_clusters_repeat_from_the_default_seeding(plain_device):
    x = np.random.default_rng(0).random((100_000, 8), np.float32)
    common = {"max_iter": 1, "device": plain_device}
    assert_same_bits(nf.kmeans(x, 4096, memory_limit="16MB", **common), nf.kmeans(x, 4096, **common))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("forced", ["resum", "direct"])
def test_short_cuts_change_no_bit(forced, metric, device):
    x, weights = sheet(3000, 33), np.random.default_rng(0).random(3000)
    settings = {"metric": metric, "max_iter": 15, "sample_weight": weights, "device": device}
    with internal.options(**{forced: 1}):
        expected = nf.kmeans(x, 40, **settings)
    assert_same_bits(nf.kmeans(x, 40, **settings), expected)


def test_whole_weights_are_repeated_rows(device):
    x, weights = normal(400, 6), np.random.default_rng(0).integers(0, 4, 400)
    weighted = nf.kmeans(x, 7, init=x[:7], tol=0, sample_weight=weights, device=device)
    repeated = nf.kmeans(np.repeat(x, weights, axis=0), 7, init=x[:7], tol=0, device=device)
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=1e-6)
    assert_consistent(x, weighted, weights=weights)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_without_weight_attract_no_centre(init, device):
    x = np.concatenate([normal(200, 4), normal(200, 4) + 100])
    result = nf.kmeans(x, 5, init=init, sample_weight=np.arange(400) < 200, device=device)
    assert np.abs(result.centers).max() < 10


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_balanced_clusters_have_similar_sizes(metric, device):
    x = np.concatenate([0.05 * sheet(9000, 16) + 1, sheet(1000, 16, seed=1)])
    result = nf.kmeans(x, 50, balanced=True, metric=metric, device=device)
    assert_consistent(x, result, metric)
    sizes = np.bincount(result.labels, minlength=50)
    assert sizes.min() > 0
    assert sizes.max() < 3 * sizes.mean()


def test_balancing_skewed_rows(device):
    x = np.random.default_rng(0).exponential(size=(5000, 4)).astype(np.float32) ** 3
    result = nf.kmeans(x, 10, balanced=True, device=device)
    assert_consistent(x, result)
    sizes = np.bincount(result.labels, minlength=10)
    assert 250 < sizes.min() <= sizes.max() < 750
    short = nf.kmeans(x, 10, balanced=True, max_iter=9, device=device)
    assert short.n_iter == 9
    assert np.bincount(short.labels).std() > sizes.std()
    assert_same_bits(nf.kmeans(x, 10, balanced=True, max_iter=9, memory_limit="400KB", device=device), short)
    assert nf.kmeans(x, 10, balanced=True, tol=100, device=device).n_iter == 1


def test_balancing_counts_weight(device):
    x, weights = normal(100_000, 4), np.zeros(100_000)
    x[:8] += 100 * np.repeat(np.eye(4), 2, axis=0)
    weights[:8] = 1
    result = nf.kmeans(x, 4, balanced=True, sample_weight=weights, device=device)
    assert np.bincount(result.labels, weights).tolist() == [2, 2, 2, 2]


def test_rows_that_the_sums_would_lose_are_refused(device):
    sparse = np.zeros((5000, 1), np.float32)
    sparse[:30], sparse[40] = normal(30, 1), 3e38
    x = normal(500, 4)
    for data in (sparse, np.stack([x, x * 1e14])):
        with pytest.raises(ValueError, match="remove the outliers"):
            nf.kmeans(data, 5, device=device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_at_their_centres_are_not_refused(dtype, device):
    values = np.array([0, 0.3, 0.1 + 0.2, 1e-3, 77.7], dtype)
    result = nf.kmeans(np.tile(values, 300)[:, None], 4, device=device)
    np.testing.assert_allclose(np.sort(result.centers.ravel()), [0, 1e-3, 0.3, 77.7], rtol=1e-6, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*distinct")
@pytest.mark.parametrize("settings", [{}, {"init": "random"}, {"balanced": True}], ids=str)
def test_cosine_centres_without_rows_have_unit_length(settings, device):
    x = np.tile(np.array([[5, 0], [0, 7], [0, 0]], np.float32), (20, 1))
    result = nf.kmeans(x, 6, metric="cosine", device=device, **settings)
    np.testing.assert_allclose(np.linalg.norm(result.centers, axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_batch_is_separate_problems(metric, device):
    x = np.stack([blobs(333, 17, 5, apart=2, seed=seed)[0] * (1 + seed) + seed for seed in range(4)])
    weights = np.random.default_rng(0).random((4, 333))
    batch = nf.kmeans(x, 6, init=x[:, :6], sample_weight=weights, metric=metric, device=device)
    assert [np.shape(field) for field in batch] == [(4, 333), (4, 6, 17), (4,), (4,)]
    for i in range(4):
        alone = nf.kmeans(x[i], 6, init=x[i, :6], sample_weight=weights[i], metric=metric, device=device)
        np.testing.assert_array_equal(batch.labels[i], alone.labels)
        np.testing.assert_allclose(batch.centers[i], alone.centers, atol=1e-5)
        assert (batch.inertia[i], batch.n_iter[i]) == (pytest.approx(alone.inertia, rel=1e-6), alone.n_iter)


def test_a_warm_start_from_converged_centres_stays(device):
    x = np.stack([blobs(500, 8, 6, seed=seed)[0] for seed in range(3)])
    cold = nf.kmeans(x, 6, tol=0, device=device)
    start = cold.centers.copy()
    warm = nf.kmeans(x, 6, init=start, device=device)
    assert_same_bits([warm.labels, start], cold[:2])
    assert (warm.n_iter == 1).all()


@given(
    problems=st.integers(1, 3),
    extra_rows=st.integers(0, 400),
    width=st.integers(2, 70),
    k=st.sampled_from([1, 2, 7, 15, 17, 63, 65, 127, 129, 255, 257]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    dtype=st.sampled_from([np.float32, np.float16, np.float64]),
    init=st.sampled_from(["k-means++", "random"]),
)
@pytest.mark.filterwarnings("ignore:.*distinct")
def test_any_problem(device, problems, extra_rows, width, k, metric, dtype, init):
    x = normal(problems * (k + extra_rows), width).reshape(problems, -1, width).astype(dtype)
    batch = nf.kmeans(x, k, init=init, max_iter=4, metric=metric, device=device)
    assert batch.centers.dtype == (np.float64 if dtype == np.float64 else np.float32)
    for rows, *fields in zip(x, *batch, strict=True):
        assert_consistent(rows, nf.KMeansResult(*fields), metric)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_estimator_methods(metric, dtype, device):
    x = load_digits().data.astype(dtype)
    train, new, weights = x[:1000], x[1000:], np.linspace(0, 2, len(x) - 1000)
    model = nf.KMeans(10, metric=metric, device=device)
    np.testing.assert_array_equal(model.fit_predict(train), model.predict(train))
    assert model.score(train) == pytest.approx(-model.inertia_, rel=1e-6)

    every = distances(model.cluster_centers_, new, metric)
    np.testing.assert_allclose(model.transform(new), every, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(model.predict(new), every.argmin(axis=1))
    costs = every.min(axis=1) ** (2 if metric == "euclidean" else 1)
    assert model.score(new, sample_weight=weights) == pytest.approx(-weights @ costs, rel=1e-5)
    assert model.predict(new[:1]).shape == (1,)


def test_estimator_works_with_scikit_learns_tools():
    x, which = blobs(300, 5, 3)
    model = nf.KMeans(3, n_init=2, device="cpu")
    assert clone(model).get_params() == model.get_params()
    assert adjusted_rand_score(which, make_pipeline(StandardScaler(), model).fit_predict(x)) == 1
    assert GridSearchCV(model, {"n_clusters": [2, 3]}).fit(x).best_params_ == {"n_clusters": 3}
    with pytest.raises(NotFittedError):
        clone(model).predict(x)


def test_estimator_knows_column_names():
    table = pd.DataFrame(normal(50, 3), columns=["a", "b", "c"])
    model = nf.KMeans(2, device="cpu").set_output(transform="pandas").fit(table)
    assert model.transform(table).columns.tolist() == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a", "c"]])


@pytest.mark.gpu
@pytest.mark.parametrize("portable", [0, 1])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_int8_and_skipping_still_centres_change_no_bit(metric, portable):
    """The fit runs until no centre moves, so its last iterations skip most."""
    x, results = sheet(6000, 48, dimensions=10), []
    for coarse in 1, -1:
        with internal.options(coarse=coarse, portable=portable):
            results.append(nf.kmeans(x, 700, init=x[:700], tol=0, metric=metric, device="cuda"))
    assert_same_bits(results[0][:2], results[1][:2])
    assert_consistent(x, results[0], metric)
