"""Radius search against float64 brute force."""

import numpy as np
import pytest

import nearfield as nf
from reference import METRICS, assert_same_bits, blobs, distances, normal


def parts(matrix):
    return matrix.indptr, matrix.indices, matrix.data


def assert_within(found, data, queries, radius, metric="euclidean"):
    true = distances(data, queries, metric)
    rows = np.repeat(np.arange(len(queries)), np.diff(found.indptr))
    listed = np.zeros(true.shape, bool)
    listed[rows, found.indices] = True
    assert (found.shape, found.dtype, listed.sum()) == (true.shape, np.float32, found.nnz)
    assert listed[true <= radius].all()
    assert (true[listed] <= radius + 1e-6 * abs(radius) + 1e-12).all()
    np.testing.assert_allclose(found.data, true[rows, found.indices], rtol=1e-6, atol=1e-12)
    assert (np.lexsort([found.indices, found.data, rows]) == np.arange(found.nnz)).all(), "not nearest first"


@pytest.mark.parametrize("metric", METRICS)
def test_every_pair_is_found_once(metric, device):
    """Rows have from none to hundreds of others, so that lists must grow twice."""
    data = normal(700, 5) * np.linspace(0.1, 2, 700, dtype=np.float32)[:, None] + np.float32(0.3)
    queries = np.concatenate([data[::5], -20 * data[:3]])
    radius = float(np.quantile(distances(data, queries, metric), 0.2))
    assert_within(
        nf.within(data, queries, radius, metric=metric, device=device), data, queries, radius, metric
    )


@pytest.mark.parametrize("radius", [0, 1, 5, np.inf])
def test_the_edge_counts_and_zeros_are_stored(radius, plain_device):
    grid = np.random.default_rng(0).integers(0, 12, (300, 2)).astype(np.uint8)
    assert_within(nf.within(grid, grid, radius, device=plain_device), grid, grid, radius)


def test_no_pairs_give_an_empty_matrix(plain_device):
    found = nf.within(normal(50, 3), normal(7, 3) + 100, 1, device=plain_device)
    assert (found.shape, found.nnz) == ((7, 50), 0)


def test_memory_and_devices_change_no_bit(plain_device):
    data = blobs(6000, 64, 60)[0]
    queries = data[:1300] + np.float32(0.1)
    whole = nf.within(data, queries, 11, device=plain_device)
    assert_within(whole[:100], data, queries[:100], 11)
    for common in ({"memory_limit": 1_200_000, "device": plain_device}, {"device": [plain_device] * 3}):
        assert_same_bits(parts(nf.within(data, queries, 11, **common)), parts(whole))


def test_an_answer_too_large_is_refused_before_the_search(plain_device):
    """The search itself would take hours."""
    rows = normal(2_000_000, 1)
    with pytest.raises(
        MemoryError, match=r"radius is 1, which takes in about 2.\d*e\+12 pairs.*smaller radius"
    ):
        nf.within(rows, rows, 1, device=plain_device)


@pytest.mark.parametrize(
    ("queries", "radius", "message"),
    [
        (normal(3, 4), -1, "radius is -1, but must not be negative"),
        (normal(3, 4), np.nan, "radius is nan"),
        (normal(3, 4), "far", "radius is 'far'"),
        (normal(3, 5), 1, "must be as wide as data"),
        (normal(3, 4) * np.inf, 1, "row 0 of queries"),
    ],
)
def test_bad_arguments(queries, radius, message):
    with pytest.raises(ValueError, match=message):
        nf.within(normal(9, 4), queries, radius)
