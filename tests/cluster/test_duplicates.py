"""Near-duplicates against SciPy's tree and connected components."""

import numpy as np
import pytest
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import nearfield as nf
from nearfield._binding import internal
from nearfield._binding.call import Call
from nearfield._cluster.duplicates import graph_duplicates
from reference import assert_same_bits, normal, sheet, unit


def as_euclidean(rows, distance, metric):
    return (unit(rows), np.sqrt(2 * distance)) if metric == "cosine" else (np.float64(rows), distance)


def true_first(rows, distance, metric="euclidean"):
    rows, length = as_euclidean(rows, distance, metric)
    pairs = cKDTree(rows).query_pairs(length, output_type="ndarray")
    _, group = connected_components(coo_matrix((np.ones(len(pairs)), pairs.T), (len(rows),) * 2), False)
    return np.unique(group, return_index=True)[1][group]


def has_duplicate(first):
    return np.bincount(first)[first] > 1


def with_copies(rows, count, length, seed=1):
    """Shuffles in copies of the first rows, each up to `length` from its original."""
    rng = np.random.default_rng(seed)
    shifts = unit(rng.standard_normal((count, rows.shape[1]))) * rng.uniform(0, length, (count, 1))
    return rng.permutation(np.concatenate([rows, rows[:count] + shifts.astype(rows.dtype)]))


@pytest.mark.parametrize(
    ("width", "metric", "distance"),
    [
        (1, "euclidean", 0.004),
        (2, "euclidean", 0.1),
        (2, "euclidean", 0.4),
        (3, "cosine", 0.003),
        (8, "cosine", 0.1),
    ],
)
def test_exact_groups_are_the_connected_components(width, metric, distance, device):
    """From scattered pairs, through long chains, to crowds that need leaders."""
    rows = normal(1500, width)
    found = nf.duplicates(rows, distance, metric=metric, recall=1, device=device)
    assert (found.first.dtype, found.recall) == (np.int64, 1)
    np.testing.assert_array_equal(found.first, true_first(rows, distance, metric))


@pytest.mark.parametrize("size", [30, 600])
@pytest.mark.parametrize(("distance", "groups"), [(1.0, 1), (0.9, 2)])
def test_one_pair_links_two_clumps(size, distance, groups, plain_device):
    rows = 0.001 * normal(2 * size, 4)
    rows[size:, 0] += 1.9
    rows[[size - 1, -1]] = [[0.47, 0, 0, 0], [1.43, 0, 0, 0]]
    assert len(set(nf.duplicates(rows, distance, device=plain_device).first)) == groups


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_distance_0_finds_identical_rows(metric, plain_device):
    which = np.random.default_rng(0).zipf(1.5, 900) % 200
    _, firsts, group = np.unique(which, return_index=True, return_inverse=True)
    found = nf.duplicates(normal(200, 33)[which], 0, metric=metric, device=plain_device)
    np.testing.assert_array_equal(found.first, firsts[group])


@pytest.mark.parametrize(("metric", "distance"), [("euclidean", 0.1), ("cosine", 0.002)])
def test_cells_reach_the_recall_and_link_nothing_else(metric, distance, plain_device, capsys):
    rows = with_copies(sheet(18_000, 10), 3000, 0.1)
    true = true_first(rows, distance, metric)
    found = nf.duplicates(rows, distance, metric=metric, device=plain_device, verbose=True)
    assert "cells" in capsys.readouterr().err
    assert (true[found.first] == true).all()
    reached = has_duplicate(found.first).sum() / has_duplicate(true).sum()
    assert min(reached, found.recall) >= 0.99
    assert found.recall == pytest.approx(reached, abs=0.008)


def test_cells_widen_where_the_duplicates_are_harder_than_the_other_rows(plain_device):
    """Most rows lie on a line, where one cell each would do."""
    line = np.zeros((40_000, 8), np.float32)
    line[:, 0] = 20 + 2 * np.arange(len(line))
    rows = np.concatenate([line, with_copies(normal(400, 8), 400, 0.9)])
    found = nf.duplicates(rows, 0.9, recall=0.97, device=plain_device)
    assert has_duplicate(found.first).sum() >= 0.97 * has_duplicate(true_first(rows, 0.9)).sum()


@pytest.mark.parametrize("count", [300, 16_000])
def test_against_gives_the_nearest_row(count, plain_device):
    known = sheet(count, 8)
    rows = np.float64(known[::-1] + 0.02 * normal(count, 8, seed=1))
    distance, nearest = cKDTree(known).query(rows, distance_upper_bound=0.05)
    true = np.where(distance <= 0.05, nearest, -1)
    assert 0.1 < (true >= 0).mean() < 0.9
    first, recall = nf.duplicates(rows, 0.05, against=known, device=plain_device)
    assert (first[true < 0] == -1).all()
    assert min(recall, (first == true)[true >= 0].mean()) >= (1 if count == 300 else 0.99)
    exact = nf.duplicates(rows[:300], 0.05, against=known, recall=1, device=plain_device)
    np.testing.assert_array_equal(exact.first, true[:300])


def clump_among_others(size):
    rows = normal(size + 1000, 8)
    rows[1000:] = rows[7] + 1e-4 * rows[1000:]
    return rows


def test_a_large_clump_is_one_group_in_linear_memory(plain_device):
    """Its pairs would take minutes to measure."""
    rows, peak = clump_among_others(100_000), np.zeros(1, np.int64)
    with internal.options(peak_bytes=peak.ctypes.data):
        first = nf.duplicates(rows, 0.01, device=plain_device).first
    np.testing.assert_array_equal(first, np.r_[np.arange(1000), np.full(100_000, 7)])
    assert peak < 1000 * len(rows)


def test_zero_rows_match_nothing_under_cosine_and_are_not_compared(plain_device):
    rows = np.concatenate([np.zeros((200_000, 8), np.float32), clump_among_others(300)])
    first = nf.duplicates(rows, 1e-4, metric="cosine", device=plain_device).first
    np.testing.assert_array_equal(first, np.r_[np.arange(201_000), np.full(300, 200_007)])
    zeros = {"data": rows[:99], "metric": "cosine", "device": plain_device}
    assert (nf.duplicates(**zeros, distance=0.9, against=rows[:99]).first == -1).all()
    assert not nf.duplicates(**zeros, distance=1).first.any()


def test_a_clump_in_both_sets_still_finds_each_copy(plain_device):
    known = clump_among_others(20_000)
    order = np.random.default_rng(0).permutation(len(known))
    np.testing.assert_array_equal(
        nf.duplicates(known[order], 0.01, against=known, device=plain_device)[0], order
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_clump_in_both_sets_gives_the_nearest_of_it(metric, plain_device):
    known = clump_among_others(3000)
    known[2500:] = known[1000:2500]
    rows = known[7] + 1e-4 * normal(1000, 8, seed=1)
    true = cKDTree(as_euclidean(known[:2500], 0, metric)[0]).query(as_euclidean(rows, 0, metric)[0])[1]
    for options in ({"device": plain_device, "memory_limit": "1MB"}, {"device": [plain_device] * 3}):
        np.testing.assert_array_equal(
            nf.duplicates(rows, 0.01, against=known, metric=metric, **options)[0], true
        )


@pytest.mark.parametrize("count", [200, 1500])
def test_the_lowest_of_equally_near_rows_is_taken(count, plain_device):
    rows, known = np.split(np.random.default_rng(0).integers(0, 2, (count + 3000, 16), np.int8), [count])
    true = cdist(rows, known).argmin(axis=1)
    for limit in (None, "400kB"):
        found = nf.duplicates(rows, 5, against=known, memory_limit=limit, device=plain_device)
        np.testing.assert_array_equal(found.first, true)


def test_a_clump_that_is_wider_than_the_distance_takes_linear_memory(plain_device):
    """It has scores of leaders, and every row is near them all. Those pairs would take 7,000 bytes a row."""
    rows, peak = normal(8000, 32), np.zeros(1, np.int64)
    with internal.options(peak_bytes=peak.ctypes.data):
        nf.duplicates(rows, 6, device="cpu")
    assert peak < 3000 * len(rows)
    true = connected_components(cdist(rows[:1500], rows[:1500]) <= 6)[1]
    found = nf.duplicates(rows[:1500], 6, device=[plain_device] * 3)
    np.testing.assert_array_equal(found.first, np.unique(true, return_index=True)[1][true])


@pytest.mark.parametrize("against", [False, True])
def test_memory_threads_and_devices_change_no_bit(against, plain_device):
    rows = np.concatenate([with_copies(sheet(14_000, 24), 2000, 0.3), 0.04 * normal(1500, 24)])
    asked = {"against": rows[::-1] + np.float32(0.05) if against else None, "recall": 0.95}
    whole = nf.duplicates(rows, 0.26, device=plain_device, **asked)
    limited = nf.duplicates(rows, 0.26, device=plain_device, memory_limit=1_500_000, n_jobs=1, **asked)
    assert_same_bits(limited, whole)
    assert_same_bits(nf.duplicates(rows, 0.26, device=[plain_device] * 3, **asked), whole)


def test_devices_pool_a_chain_that_each_sees_only_parts_of(plain_device):
    chain = np.random.default_rng(0).permutation(500).astype(np.float32)[:, None]
    assert not nf.duplicates(chain, 1, device=[plain_device] * 4).first.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"distance": -1}, "distance is -1, but must be at least 0"),
        ({"distance": np.nan}, "distance is nan"),
        ({"recall": 0}, "recall is 0"),
        ({"metric": "dot"}, "metric is 'dot'"),
        ({"against": normal(3, 5)}, r"against has shape \(3, 5\)"),
        ({"against": normal(3, 4) * np.nan}, "row 0 of against"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        nf.duplicates(normal(9, 4), **{"distance": 1, **arguments})


# ---- From a graph ----


def from_graph(rows, device, distance=None, **more):
    graph = nf.knn_graph(rows, 15, device=device, **more)
    return graph_duplicates(Call(device, None, None, False), graph, distance)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("include_self", [False, True])
def test_a_graph_marks_the_copies_and_says_at_what_distance(metric, include_self, plain_device):
    rows = with_copies(normal(1500, 24), 100, 0.2)
    first, distance = from_graph(rows, plain_device, metric=metric, include_self=include_self)
    assert has_duplicate(first).sum() == 200
    assert distance == float(f"{distance:.2g}")
    np.testing.assert_array_equal(first, true_first(rows, distance, metric))


@pytest.mark.parametrize("width", [1, 2, 3, 30])
def test_a_graph_of_distinct_rows_marks_next_to_none(width, plain_device):
    assert has_duplicate(from_graph(normal(3000, width), plain_device)[0]).sum() <= 4


def test_a_graph_sees_past_a_clump_of_most_rows(plain_device):
    first, _ = from_graph(clump_among_others(2000), plain_device)
    np.testing.assert_array_equal(first, np.r_[np.arange(1000), np.full(2000, 7)])
    first, distance = from_graph(np.ones((50, 3)), plain_device)
    assert (first.max(), distance) == (0, 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("others", "noise"), [(400, 0.05), (50, 1e-4)])
def test_a_graph_tells_a_clump_from_a_bulk_with_outliers(others, noise, metric, plain_device):
    rows = normal(1000, 40)
    rows[others:] = rows[0] + noise * rows[others:]
    first, _ = from_graph(rows, plain_device, metric=metric)
    np.testing.assert_array_equal(first, np.r_[np.arange(others), np.zeros(1000 - others)])
    rows = normal(1000, 40) * np.where(np.arange(1000) < 50, 30, 1)[:, None]
    assert not has_duplicate(from_graph(rows, plain_device, metric=metric)[0]).any()


def test_a_graph_takes_a_given_distance(plain_device):
    rows = normal(500, 2)
    first, distance = from_graph(rows, plain_device, 0.06)
    assert distance == 0.06
    np.testing.assert_array_equal(first, true_first(rows, 0.06))
