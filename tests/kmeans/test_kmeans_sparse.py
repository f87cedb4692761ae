"""k-means on sparse rows, against float64 brute force and against the same rows made dense."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import cluster

import nearfield as nf
from reference import assert_same_bits

each_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def words(rows, columns=150, dtype=np.float64):
    """Columns are unsorted and repeat. Row 5 is empty, and row 6 is full."""
    rng, lengths = np.random.default_rng(0), np.full(rows, 9)
    lengths[5:7] = 0, 4 * columns
    ids = (columns ** rng.random(lengths.sum())).astype(np.int32) - 1
    values = (rng.integers(1, 4096, len(ids)) / 4096).astype(dtype)
    return scipy.sparse.csr_array((values, ids, np.r_[0, lengths.cumsum()]), (rows, columns))


def true_distances(x, centers, metric):
    return np.nan_to_num(cdist(x.toarray().astype(np.float64), centers.astype(np.float64), metric), nan=1)


def assert_nearest(model, x):
    expected = true_distances(x, model.cluster_centers_, model.metric)
    least = expected.min(1)
    np.testing.assert_allclose(expected[np.arange(len(least)), model.predict(x)], least, 1e-12, 1e-15)
    np.testing.assert_allclose(model.transform(x), expected, 1e-6, 1e-15)
    np.testing.assert_allclose(-model.score(x), (least if model.metric == "cosine" else least**2).sum())


@each_metric
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_same_clusters_as_for_dense_rows(init, dtype, metric, device):
    x, weights = words(400, dtype=dtype), np.arange(400) % 7 + 0.5
    before = x.data.copy(), x.indices.copy()
    found, expected = (
        nf.KMeans(21, init=init, n_init=2, metric=metric, device=device).fit(rows, sample_weight=weights)
        for rows in (x, x.toarray())
    )
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-7, strict=True)
    assert (found.n_iter_, found.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert_nearest(found, x)
    assert_same_bits((x.data, x.indices), before)


def test_scikit_learns_iterations(device):
    x = scipy.sparse.csr_array(words(500).toarray())
    start = x[10:22].toarray()
    found, expected = nf.KMeans(12, init=start, device=device).fit(x), cluster.KMeans(12, init=start).fit(x)
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)


def test_rows_enough_to_be_sampled_for_seeding(plain_device):
    x = words(17000, 40, np.float32)
    found, expected = (nf.kmeans(rows, 12, max_iter=2, device=plain_device) for rows in (x, x.toarray()))
    np.testing.assert_array_equal(found.labels, expected.labels)
    for setting in ({"memory_limit": "9MB", "n_jobs": 1}, {"device": [plain_device] * 2}):
        assert_same_bits(nf.kmeans(x, 12, max_iter=2, **{"device": plain_device} | setting), found)


@each_metric
def test_empty_clusters_take_the_farthest_rows(metric, device):
    x = words(200)
    start = np.zeros((6, 150))
    found, expected = (nf.kmeans(r, 6, init=start, metric=metric, device=device) for r in (x, x.toarray()))
    np.testing.assert_array_equal(found.labels, expected.labels)
    assert len(set(found.labels)) == 6


@pytest.mark.parametrize("scale", [1e-28, 1e-20, 1e19, 1e30])
@each_metric
def test_values_whose_products_float32_cannot_hold(scale, metric, device):
    x = words(100) * scale
    assert_nearest(nf.KMeans(5, max_iter=3, metric=metric, device=device).fit(x), x)


def test_a_column_far_from_the_origin(device):
    """Its square hides all the others, even from float64."""
    x = words(200).tolil()
    x[:, 149] = 2.0**33 + np.arange(200)[:, None] % 3
    assert_nearest(nf.KMeans(9, device=device).fit(x), x.tocsr())


@each_metric
def test_ties_go_to_the_lower_centre(metric, device):
    model = nf.KMeans(3, metric=metric, device=device).fit(np.eye(5))
    model.cluster_centers_ = np.eye(5)[[4, 2, 2]]
    assert model.predict(scipy.sparse.eye_array(6, 5)).tolist() == [0, 0, 1, 0, 0, 0]


@each_metric
def test_no_entries_at_all(metric, device):
    with pytest.warns(UserWarning, match="only 1 of the 3 clusters"):
        found = nf.kmeans(scipy.sparse.csr_array((8, 4)), 3, metric=metric, device=device)
    assert not found.labels.any()
    assert found.inertia == (8 if metric == "cosine" else 0)


def test_torch(plain_device):
    torch = pytest.importorskip("torch")
    x = words(100, dtype=np.float32)
    tensor = torch.from_numpy(x.toarray()).to(plain_device).to_sparse()
    found, expected = (nf.KMeans(4, device=plain_device).fit(rows) for rows in (tensor, x))
    assert found.labels_.device == found.transform(tensor).device == tensor.device
    assert_same_bits([found.cluster_centers_.cpu().numpy()], [expected.cluster_centers_])


def test_refusals(device):
    x = words(50)
    with pytest.raises(ValueError, match="balanced"):
        nf.kmeans(x, 3, balanced=True, device=device)
    with pytest.raises(ValueError, match="too much"):
        nf.kmeans(x * 1e60, 3, device=device)
    with pytest.raises(ValueError, match="row 0 of init holds NaN"):
        nf.kmeans(x, 3, init=np.full((3, 150), np.nan), device=device)
    with pytest.raises(ValueError, match="limit is 1048576 columns"):
        nf.kmeans(scipy.sparse.csr_array((50, 2**30)), 3, device=device)
    x.data[-1] = np.inf
    with pytest.raises(ValueError, match="row 49 of data holds NaN"):
        nf.kmeans(x, 3, device=device)
