"""Exact neighbours against float64 brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import nearfield as nf
from nearfield._binding import internal
from reference import METRICS, assert_exact, assert_same_bits, distances, normal, unit


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 3, 17, 64, 129, 4097])
def test_widths(width, metric, device):
    data, queries = normal(257, width), normal(33, width, seed=1)
    for k in (1, 7):
        assert_exact(data, queries, *nf.knn(data, queries, k, metric=metric, device=device), metric)


@pytest.mark.parametrize("edge", [8, 16, 32, 64, 128, 256, 512])
def test_counts_beside_each_tile_edge(edge, device):
    for rows in (edge - 1, edge, edge + 1):
        for count in (edge - 1, edge, edge + 1):
            data, queries = normal(rows, 19), normal(count, 19, seed=1)
            for k in (1, 5):
                assert_exact(data, queries, *nf.knn(data, queries, k, device=device))


@pytest.mark.parametrize("k", [2, 15, 16, 17, 32, 33, 64, 65, 127, 128, 129, 700])
def test_every_size_of_k(k, device):
    data, queries = normal(1500, 24), normal(70, 24, seed=1)
    assert_exact(data, queries, *nf.knn(data, queries, k, device=device))


def test_missing_neighbours_are_padded(device):
    data = normal(3, 5)
    found = nf.knn(data, data, 8, device=device)
    assert_exact(data, data, found.distances[:, :3], found.indices[:, :3])
    assert (found.indices[:, 3:] == -1).all()
    assert np.isposinf(found.distances[:, 3:]).all()


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("k", [1, 20])
def test_ties_go_to_the_lower_id(k, metric, device):
    data = np.random.default_rng(0).integers(-1, 2, (2000, 5)).astype(np.float32)
    expected = np.argsort(distances(data, data[:100], metric), kind="stable")[:, :k]
    np.testing.assert_array_equal(nf.knn(data, data[:100], k, metric=metric, device=device).indices, expected)


@pytest.mark.parametrize("k", [1, 10])
def test_near_ties_finer_than_half_precision(k, device):
    """A shell of rows round each query, whose radii differ by parts in 100,000."""
    rng = np.random.default_rng(0)
    queries = 4 * normal(6, 96)
    shells = unit(rng.standard_normal((6, 500, 96))) * (1 + 2e-5 * rng.permutation(500))[:, None]
    data = rng.permutation((queries[:, None] + shells).reshape(-1, 96)).astype(np.float32)
    expected = np.argsort(distances(data, queries))[:, :k]
    np.testing.assert_array_equal(nf.knn(data, queries, k, device=device).indices, expected)


def test_rows_in_order_of_approach(device):
    """Each row is nearer than all before it, so every one enters the running shortlist."""
    data, queries = normal(5000, 16), 0.01 * normal(20, 16, seed=1)
    data = data[np.argsort(-np.linalg.norm(data, axis=1))]
    assert_exact(data, queries, *nf.knn(data, queries, 12, device=device))


def test_dot_with_log_normal_norms(device):
    data = normal(2000, 32) * np.exp(2 * normal(2000, 1, seed=1))
    assert_exact(data, data[:100], *nf.knn(data, data[:100], 10, metric="dot", device=device), "dot")


@pytest.mark.parametrize("metric", METRICS)
def test_the_shortlist_changes_no_bit(metric, device):
    data, queries = normal(3000, 50) + 2, normal(100, 50, seed=1)
    with internal.options(direct=1):
        expected = nf.knn(data, queries, 9, metric=metric, device=device)
    assert_same_bits(nf.knn(data, queries, 9, metric=metric, device=device), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_agrees_with_scikit_learn(metric, device):
    data, queries = normal(1000, 30), normal(50, 30, seed=1)
    expected = NearestNeighbors(metric=metric).fit(data.astype(float)).kneighbors(queries.astype(float), 5)
    found = nf.knn(data, queries, 5, metric=metric, device=device)
    np.testing.assert_allclose(found.distances, expected[0], rtol=1e-5)
    np.testing.assert_array_equal(found.indices, expected[1])


def test_siftsmall_ground_truth(device, shared_data):
    data, queries, truth = (
        nf.read(shared_data(f"vectors/siftsmall_{name}")).vectors
        for name in ("base.fvecs", "query.fvecs", "groundtruth.ivecs")
    )
    found = nf.knn(data, queries, 100, device=device)
    assert_exact(data, queries, *found)
    every = distances(data, queries)
    np.testing.assert_array_equal(
        np.take_along_axis(every, found.indices, 1), np.take_along_axis(every, truth, 1)
    )


@given(
    rows=st.integers(1, 600),
    count=st.integers(1, 150),
    width=st.integers(1, 140),
    k=st.integers(1, 40),
    metric=st.sampled_from(METRICS),
    dtype=st.sampled_from([np.float32, np.float16, np.float64]),
    offset=st.sampled_from([0, 1, 100]),
    spread=st.sampled_from([0, 1]),
)
def test_any_problem(device, rows, count, width, k, metric, dtype, offset, spread):
    x = normal(rows + count, width, seed=k) * np.exp(spread * normal(1, width, seed=rows)) + offset
    data, queries, k = x[:rows].astype(dtype), x[rows:].astype(dtype), min(k, rows)
    assert_exact(data, queries, *nf.knn(data, queries, k, metric=metric, device=device), metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_wide_rows_of_low_rank(noise, metric, plain_device):
    """The CPU screens these by projections. Without noise those keep every distance, and many of them tie."""
    lattice = np.random.default_rng(0).integers(-3, 4, (4500, 6)).astype(np.float64)
    rows = lattice @ np.linalg.qr(normal(260, 6).astype(np.float64))[0].T + noise / 16 * normal(4500, 260, 1)
    rows[::97] = 0
    rows[5::101] *= 1e4
    found = nf.knn(rows, rows[:500], 8, metric=metric, device=plain_device)
    assert_exact(rows, rows[:500:4], found.distances[::4], found.indices[::4], metric)
    few = nf.knn(rows, rows[:100], 8, metric=metric, device=plain_device)  # too few for projections
    assert_same_bits(few, [found.distances[:100], found.indices[:100]])
    graph = nf.knn_graph(rows, 7, recall=1, metric=metric, device=plain_device)
    np.testing.assert_allclose(graph.distances[1:97], found.distances[1:97, 1:], atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize("width", [1, 37, 384])
def test_a_few_queries_get_the_bits_of_a_large_batch(width, dtype, metric, device):
    data, queries = (4 * normal(3000, width)).astype(dtype), 4 * normal(40, width, seed=1)
    data[[5, 2900]], data[2000:2100], queries[1], queries[2] = 0, data[:100], 0, data[7]
    for k in (1, 10, 3001):
        batch = nf.knn(data, queries, k, metric=metric, device=device)
        for count, n_jobs in (1, 3), (3, 1), (4, 2):
            few = nf.knn(data, queries[:count], k, metric=metric, device=device, n_jobs=n_jobs)
            assert_same_bits(few, [part[:count] for part in batch])


def outcome(data, queries, metric, device):
    try:
        found = nf.knn(data, queries, 3, metric=metric, device=device)
    except ValueError as error:
        return str(error)
    return found.distances[0].tobytes(), found.indices[0].tobytes()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_query_names_a_value_that_is_not_finite(value, metric, device):
    data, query = normal(2000, 37), np.zeros((1, 37), np.float32)
    for column in (0, 36):
        bad = data.copy()
        bad[1500, column] = value
        assert outcome(bad, query, metric, device) == "row 1500 of data holds NaN or infinity"
        assert outcome(data, bad[1500:1501], metric, device) == "row 0 of queries holds NaN or infinity"


@pytest.mark.parametrize("metric", METRICS)
def test_one_query_is_refused_for_the_same_magnitudes_as_many(metric, device):
    data, query = normal(50, 40).astype(np.float64), normal(1, 40, seed=1).astype(np.float64)
    refused = 0
    for power in (-320, -200, -126, -124, -32, -30, -17, -15, -13, 14, 16, 18, 19, 37, 38, 148, 150, 300):
        scale = 10.0**power
        for rows, one in (data * scale, query * scale), (data * scale, query), (data, query * scale):
            alone = outcome(rows, one, metric, device)
            assert alone == outcome(rows, np.repeat(one, 20, axis=0), metric, device)
            refused += isinstance(alone, str)
    assert refused >= 6


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("limit", [None, 600_000])
def test_clumps_too_tight_for_the_codes(metric, limit):
    """A CPU rounds the rows again, around each clump."""
    data = normal(4500, 24)
    data[:4000] = data[np.arange(4000) % 3] + 1e-4 * normal(4000, 24, seed=1)
    queries = data[::7] + 1e-5 * normal(643, 24, seed=2)
    with internal.peak_bytes() as peak:
        found = nf.knn(data, queries, 6, metric=metric, device="cpu", memory_limit=limit)
    assert_exact(data, queries, *found, metric)
    assert peak.value <= (limit or np.inf)
