"""Filtered searches against float64 brute force on the rows that pass."""

import functools

import numpy as np
import pytest

import nearfield as nf
from indexes import SHORTFALL, built, either_way, split
from reference import (
    assert_distances_belong,
    assert_same_bits,
    normal,
    search_recall,
)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("one_in", [2, 10, 100])
@either_way
def test_a_filter_meets_the_recall(way, one_in, shards, plain_device):
    x, queries = split()
    allow = np.random.default_rng(0).permutation(len(x))[::one_in]
    with way():
        found = built(plain_device, shards).search(queries, 10, allow=allow)
    assert_distances_belong(x, queries, *found)
    assert np.isin(found.indices, allow).all()
    allow = np.sort(allow)
    assert search_recall(x[allow], queries, np.searchsorted(allow, found.indices)) >= 0.95 - SHORTFALL


@either_way
def test_a_filter_far_from_the_queries(way, plain_device):
    x, queries = split()
    allow, queries = np.flatnonzero(x[:, 0] > 0), queries[queries[:, 0] < -0.5]
    with way():
        found = built(plain_device).search(queries, 10, allow=allow)
    assert np.isin(found.indices, allow).all()
    assert search_recall(x[allow], queries, np.searchsorted(allow, found.indices)) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("effort", [None, 16])
def test_a_filter_of_everything_changes_nothing(effort, plain_device):
    search = functools.partial(built(plain_device).search, split()[1], 10, effort=effort)
    assert_same_bits(search(allow=range(4000)), search())


@pytest.mark.parametrize("allow", [[], set(), np.empty(0), 7, {7, 9}, [9, 7, 9, 10**12]], ids=repr)
def test_a_filter_of_few_is_padded(allow, plain_device):
    expected = sorted({7, 9} & set(allow if isinstance(allow, set) else np.ravel(allow)))
    found = built(plain_device).search(split()[1][:5], 3, allow=allow)
    np.testing.assert_array_equal(np.sort(found.indices), [[-1] * (3 - len(expected)) + expected] * 5)
    np.testing.assert_array_equal(np.isinf(found.distances), found.indices < 0)


@pytest.mark.parametrize("passing", [1, 12, 40, 400, 2000, 3990])
@pytest.mark.parametrize("denies", [False, True])
@either_way
def test_a_prepared_filter_meets_the_recall(way, denies, passing, plain_device):
    x, queries, index = split()[0], split()[1][:200], built(plain_device)
    allow, deny = np.split(np.random.default_rng(passing).permutation(len(x)), [passing])
    prepared, k = index.filter(deny=deny) if denies else index.filter(allow), min(passing, 10)
    with way():
        distances, found = index.search(queries, 10, allow=prepared)
    assert (found[:, k:] == -1).all()
    assert np.isin(found[:, :k], allow).all()
    assert_distances_belong(x, queries, distances[:, :k], found[:, :k])
    allow = np.sort(allow)
    assert search_recall(x[allow], queries, np.searchsorted(allow, found[:, :k])) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("shards", [1, 3])
@either_way
def test_each_query_has_its_own_filter(way, shards, plain_device):
    (x, queries), index, ids = split(), built(plain_device, shards), np.arange(4000)
    passed = [ids, ids[1::2], ids[::100], np.setdiff1d(ids[:900], ids[::3])]
    filters = [
        None,
        index.filter(deny=ids[::2]),
        index.filter(set(passed[2])),
        index.filter(ids[:900], ids[::3]),
    ]
    with way():
        found = index.search(queries, 10, allow=filters * 100)
    assert_distances_belong(x, queries, *found)
    for first, allow in enumerate(passed):
        own = found.indices[first::4]
        assert np.isin(own, allow).all()
        assert search_recall(x[allow], queries[first::4], np.searchsorted(allow, own)) >= 0.95 - 2 * SHORTFALL


def test_a_filter_serves_only_its_own_index():
    prepared = nf.Index(normal(5, 24), device="cpu").filter([1])
    with pytest.raises(ValueError, match="another index"):
        built("cpu").search(normal(1, 24), 1, allow=prepared)
