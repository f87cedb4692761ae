"""The search index against float64 brute force: its recall, its devices, and the paper's three parts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import nearfield as nf
from indexes import SHORTFALL, built, split
from nearfield._binding import internal
from nearfield._binding.internal import forced_beam_search
from reference import (
    METRICS,
    assert_distances_belong,
    assert_exact,
    assert_same_bits,
    blobs,
    normal,
    search_recall,
    sheet,
    unit,
)


def assert_meets(index, x, queries, k=10, recall=0.95, metric="euclidean"):
    for way in (nullcontext, forced_beam_search):
        with way():
            found = index.search(queries, k, recall=recall)
        assert_distances_belong(x, queries, *found, metric)
        assert search_recall(x, queries, found.indices, metric) >= recall - SHORTFALL, way.__name__


def beam_searched(index, queries, effort, k=10):
    """The ids found, and the distances computed for each query."""
    with forced_beam_search() as tally:
        found = index.search(queries, k, effort=effort)
    return found.indices, tally[0] / len(queries)


# ---- Recall ----


@pytest.mark.parametrize("metric", METRICS)
def test_the_recall_asked_is_reached(metric, device):
    x, queries = split(2500)
    index = nf.Index(x, metric=metric, device=device)
    assert (len(index), index.shape, index.metric, index.degree, index.shards) == (
        2500,
        x.shape,
        metric,
        32,
        1,
    )
    for recall in (0.9, 0.95, 0.99):
        assert_meets(index, x, queries, recall=recall, metric=metric)
    assert_exact(x, queries, *index.search(queries, 10, recall=1), metric)
    found = index.search(queries, 10, effort=48)  # a beam search, even where a scan would be cheaper
    assert_distances_belong(x, queries, *found, metric)
    assert search_recall(x, queries, found.indices, metric) > 0.97


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_each_size_of_code_reaches_the_recall(bits, device):
    x, queries = split(1500, 40, 200)
    metric = METRICS[bits % 3 if bits < 8 else 0]
    index = nf.Index(x, bits=bits, metric=metric, device=device)
    assert index.bits == bits
    for recall in (0.9, 0.99):
        assert_meets(index, x, queries, recall=recall, metric=metric)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_scan_of_cells_reaches_the_recall(shards, plain_device):
    (x, queries), index = split(), built(plain_device, shards)
    with internal.options(scan_cells=1):
        found = {recall: index.search(queries, 10, recall=recall) for recall in (0.8, 0.95, 0.99)}
    with internal.options(scan_cells=-1):
        assert (index.search(queries, 10, recall=0.8).indices != found[0.8].indices).any()
    for recall, each in found.items():
        assert_distances_belong(x, queries, *each)
        assert search_recall(x, queries, each.indices) >= recall - SHORTFALL


@pytest.mark.parametrize("how", [{}, {"effort": 24}, {"recall": 1}], ids=str)
def test_one_query_may_be_1_d(how, plain_device):
    query, index = split()[1][0], built(plain_device)
    found = index.search(query, 7, **how)
    assert found.indices.shape == found.distances.shape == (7,)
    assert_same_bits(found, [part[0] for part in index.search(query[None], 7, **how)])


def test_siftsmall(plain_device, shared_data):
    x, queries = (
        nf.read(shared_data(f"vectors/siftsmall_{part}.fvecs")).vectors for part in ("base", "query")
    )
    index = nf.Index(x, device=plain_device)
    for recall in (0.9, 0.95, 0.99):
        assert_meets(index, x, queries, recall=recall)


@pytest.mark.parametrize("k", [1, 33, 100, 1024])
def test_any_k(k, plain_device):
    (x, queries), index = split(), built(plain_device)
    assert_meets(index, x, queries[: max(40, 4000 // k)], k)
    found = index.search(queries[:40], k, effort=max(2 * k, 64))
    assert_distances_belong(x, queries[:40], *found)
    assert search_recall(x, queries[:40], found.indices) > 0.97


def test_effort_buys_recall_with_distances(plain_device):
    x, queries = split()
    ids, costs = zip(
        *(beam_searched(built(plain_device), queries, effort) for effort in (10, 40, 160)), strict=True
    )
    recalls = [search_recall(x, queries, found) for found in ids]
    assert 0 < costs[0] < costs[1] < costs[2] < len(x)
    assert recalls[0] < recalls[1] <= recalls[2] > 0.995


@pytest.mark.parametrize("batch", [1, 256, 1024])
def test_any_batch_meets_the_recall(batch, plain_device):
    x, queries = split(queries=1024)
    index = nf.Index(x, device=plain_device)
    with forced_beam_search():
        found = [index.search(part, 10).indices for part in np.split(queries, len(queries) // batch)]
    assert search_recall(x, queries, np.vstack(found)) >= 0.95 - SHORTFALL


@pytest.mark.parametrize(("k", "include_self"), [(15, False), (64, True)])
def test_a_graph_is_reused(k, include_self, plain_device):
    x, queries = split()
    graph = nf.knn_graph(x, k, include_self=include_self, device=plain_device)
    index = nf.Index(x, graph=graph, device=plain_device)
    assert_meets(index, x, queries)
    assert search_recall(x, queries, index.search(queries, 10, effort=48).indices) > 0.97


# ---- Hard data ----


@pytest.mark.parametrize("rows", [1, 2, 101])
@pytest.mark.parametrize("shards", [1, 3])
def test_few_rows_are_padded(rows, shards, device):
    x, queries = normal(rows, 5), normal(7, 5, seed=1)
    index = nf.Index(x, degree=64, shards=shards, device=device)
    for effort in (None, 128):
        distances, indices = index.search(queries, rows + 3, effort=effort)
        assert_exact(x, queries, distances[:, :rows], indices[:, :rows])
        assert (indices[:, rows:] == -1).all()
        assert (distances[:, rows:] == np.inf).all()


@pytest.mark.parametrize("width", [1, 3, 17, 33, 4097])
def test_any_width(width, device):
    x, queries = split(257, width, 33)
    index = nf.Index(x, device=device)
    assert_meets(index, x, queries)
    assert_distances_belong(x, queries, *index.search(queries, 10, effort=32))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int8])
def test_any_type(dtype, plain_device):
    x, queries = ((100 * rows + 128 * (dtype is np.uint8)).astype(dtype) for rows in split(1500))
    index = nf.Index(x, device=plain_device)
    for asked in (queries, queries.astype(np.float32)):
        assert_meets(index, x, asked)
        assert search_recall(x, asked, index.search(asked, 10, effort=48).indices) > 0.97


@pytest.mark.parametrize(
    "change",
    [lambda x: x + 1e4, lambda x: x.astype(np.float64) + 1e9, lambda x: x * 1e20, lambda x: x * 1e-25],
    ids=["plus 1e4", "plus 1e9", "times 1e20", "times 1e-25"],
)
def test_offsets_and_scales_do_no_harm(change, plain_device):
    x, queries = map(change, split(1500))
    index = nf.Index(x, device=plain_device)
    assert_meets(index, x, queries)
    assert search_recall(x, queries, index.search(queries, 10, effort=48).indices) > 0.97


def test_one_huge_entry_does_no_harm(plain_device):
    x, queries = split(1500)
    x = x.copy()
    x[700, 3] = 1e20
    try:
        found = nf.Index(x, device=plain_device).search(queries, 10)
    except ValueError as refusal:
        assert "row 700" in str(refusal)  # noqa: PT017
    else:
        assert search_recall(x, queries, found.indices) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("added", [False, True])
def test_a_few_rows_beyond_the_codes_are_told_apart(added, shards, plain_device):
    """They are too few to widen the codes, or to weigh in the tuner's measurements."""
    (near, usual), (far, beside) = split(10_000), np.split(sheet(110, 24, seed=3) + 100, [60])
    x = np.vstack([near, far])
    index = nf.Index(near if added else x, shards=shards, device=plain_device)
    if added:
        index.add(far)
    assert_meets(index, x, beside)
    assert_meets(index, x, np.vstack([usual[:50], beside]))


@pytest.mark.parametrize("reach", [1e2, 1e4, 1e5])
def test_a_query_however_far_beyond_the_codes_is_scanned_for(reach, plain_device):
    x, queries = split(10_000)
    queries = queries.copy()
    queries[:8] += reach * np.eye(8, x.shape[1], dtype=np.float32)
    with forced_beam_search():
        found = nf.Index(x, device=plain_device).search(queries, 5, effort=32)
    np.testing.assert_array_equal(found.indices[:8], nf.knn(x, queries[:8], 5, device=plain_device).indices)


@pytest.mark.parametrize("rows", [1100, 6000])
def test_blobs_far_apart(rows, plain_device):
    """Recall grows in proportion to the effort, until the beam holds a whole blob."""
    x, queries = np.split(blobs(rows + 400, 16, 8, apart=1e4)[0], [rows])
    assert_meets(nf.Index(x, device=plain_device), x, queries)


@pytest.mark.parametrize("seed", [0, 1])
def test_rows_of_tight_clusters_find_themselves(seed, plain_device):
    rows = 100_000 if plain_device == "cuda" or seed == 0 else 20_000
    x = unit(blobs(rows, 32, 50, apart=20, seed=seed)[0]).astype(np.float32)
    found = nf.Index(x, device=plain_device).search(x, 10)
    np.testing.assert_array_equal(found.indices[:, 0], np.arange(len(x)))


@pytest.mark.parametrize("effort", [None, 32])
def test_rows_beside_many_copies_come_first(effort, plain_device):
    x = split()[0].copy()
    x[1000:3000] = x[0]
    x[-3:] = x[0] + 0.01 * normal(3, 24)
    found = nf.Index(x, device=plain_device).search(x[-3:], 10, effort=effort)
    np.testing.assert_array_equal(found.indices[:, 0], [3997, 3998, 3999])
    assert_exact(x, x[-3:], *found)


def test_equal_rows(plain_device):
    x, queries = split()
    found = nf.Index(np.ones_like(x), device=plain_device).search(queries, 5)
    np.testing.assert_array_equal(found.indices, np.tile(np.arange(5), (len(queries), 1)))
    half = np.where(np.arange(len(x))[:, None] % 2, x, x[0])
    assert_meets(nf.Index(half, device=plain_device), half, queries)


@pytest.mark.parametrize("effort", [None, 600])
def test_zero_rows_under_cosine(effort, plain_device):
    x, queries = (rows.copy() for rows in split(300, queries=20))
    x[::50] = queries[0] = 0
    found = nf.Index(x, metric="cosine", device=plain_device).search(queries, 300, effort=effort)
    assert_distances_belong(x, queries, *found, "cosine")
    assert (found.distances[0] == 1).all()
    assert (found.distances[found.indices % 50 == 0] == 1).all()


def test_dot_with_log_normal_norms(plain_device):
    both = unit(normal(6400, 24)) * np.random.default_rng(1).lognormal(0, 1, (6400, 1))
    x, queries = np.split(both.astype(np.float32), [6000])
    assert_meets(nf.Index(x, metric="dot", device=plain_device), x, queries, metric="dot")


# ---- Ids ----


def test_own_ids_stand_for_the_rows(plain_device):
    x, queries = split()
    ids = np.random.default_rng(0).permutation(len(x)) * 2**50 + 1
    index, order = nf.Index(x, ids=ids, device=plain_device), np.argsort(ids)
    for how in ({"effort": 48}, {"recall": 1}, {"allow": ids[::3]}):
        distances, found = index.search(queries, 10, **how)
        assert np.isin(found, how.get("allow", ids)).all()
        assert_distances_belong(x, queries, distances, order[np.searchsorted(ids[order], found)])


def test_ties_go_to_the_lower_id(plain_device):
    """A beam search shortlists by codes, so it only orders the tied rows that it finds."""
    x = np.array([[1, 0], [0, 1], [1, 0], [-1, 0], [0, -1], [5, 5]], np.float32)
    index = nf.Index(x, ids=[50, 40, 10, 30, 20, 0], device=plain_device)
    assert index.search([[0, 0]], 3, recall=1).indices.tolist() == [[10, 20, 30]]
    assert index.search([[0, 0]], 5, effort=16).indices.tolist() == [[10, 20, 30, 40, 50]]


# ---- Shards, devices and threads ----


@pytest.mark.parametrize("shards", [1, 4])
def test_more_devices_change_no_bit(shards, plain_device):
    (x, queries), index = split(), built(plain_device, shards)
    assert_meets(index, x, queries)
    for how in ({}, {"effort": 16}, {"effort": 32, "allow": np.arange(0, len(x), 2)}):
        for asked in (queries, queries[:3]):
            expected = index.search(asked, 10, **how)
            for count in (2, 3, 4):
                assert_same_bits(index.search(asked, 10, **how, device=[plain_device] * count), expected)
    together = nf.Index(x, shards=shards, device=(plain_device, plain_device))
    assert_same_bits(together.search(queries, 10, effort=16), index.search(queries, 10, effort=16))


@pytest.mark.gpu
@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize(("builder", "searcher"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "all")])
def test_built_on_one_back_end_and_searched_on_another(builder, searcher, shards):
    x, queries = split()
    for how in ({}, {"effort": 32}):
        found = built(builder, shards).search(queries, 10, **how, device=searcher)
        assert_distances_belong(x, queries, *found)
        assert search_recall(x, queries, found.indices) >= 0.95 - SHORTFALL


def test_threads_search_at_once(plain_device):
    x, queries = split()
    index, parts = nf.Index(x, device=plain_device), [queries[i :: i + 1] for i in range(8)] * 3
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda part: index.search(part, 10, effort=24), parts))
    for part, found in zip(parts, together, strict=True):
        assert_same_bits(found, index.search(part, 10, effort=24))


@pytest.mark.parametrize("shards", [1, 3])
def test_rows_on_the_host_change_no_bit(shards, plain_device):
    (x, queries), index = split(), built(plain_device, shards)
    with internal.options(rows_on_host=1):
        gathering = nf.Index(x, shards=shards, device=plain_device)
    for how in ({}, {"effort": 24}, {"recall": 1}, {"effort": 24, "allow": np.arange(0, len(x), 2)}):
        for asked in (queries, queries[:3]):
            with internal.options(rows_on_host=1):
                found = gathering.search(asked, 10, **how)
            assert_same_bits(found, index.search(asked, 10, **how))


@pytest.mark.gpu
def test_the_memory_limit_covers_the_index_and_changes_no_bit():
    x, queries = np.split(sheet(101_000, 512), [100_000])
    limit, free = x.nbytes // 2, nf.Index(x, bits=2, device="cuda")
    with internal.peak_bytes() as peak:
        free.search(queries[0], 10)
        assert peak.value > x.nbytes
        limited = nf.Index(x, bits=2, device="cuda", memory_limit=limit)
        assert peak.value <= limit
    for how in ({}, {"effort": 32}, {"recall": 1}):
        for asked in (queries, queries[:2]):
            expected = free.search(asked, 10, **how)
            for index in (limited, free):  # the second gives up its rows, and later takes them back
                with internal.peak_bytes() as peak:
                    assert_same_bits(index.search(asked, 10, **how, memory_limit=limit), expected)
                assert peak.value <= limit
    np.testing.assert_array_equal(limited.get([0, 99_999]), x[[0, 99_999]])
    with pytest.raises(MemoryError, match="memory_limit"):
        limited.search(queries, 10, effort=32, memory_limit=len(x) * 512 * 2 // 8)
    assert search_recall(x, queries[:200], limited.search(queries[:200], 10).indices) >= 0.95 - SHORTFALL


# ---- The paper's parts ----


@pytest.mark.parametrize(
    "forced",
    [
        *({"ghosts": count} for count in (-1, 1, 40, 2000)),
        *({"guidance": keep} for keep in (-1, 8, 16)),
        {"guidance": 16, "random_guidance": 1},
        {"no_ring": 1},
    ],
    ids=str,
)
def test_each_forced_part_meets_the_recall(forced, plain_device):
    x, queries = split()
    with internal.options(**forced):
        index = nf.Index(x, shards=4 if "no_ring" in forced else 1, device=plain_device)
        assert_meets(index, x, queries)
        assert search_recall(x, queries, index.search(queries, 10, effort=96).indices) > 0.97


def test_ghosts_find_more_with_fewer_distances(plain_device):
    """Among many clusters, where a beam search that enters the wrong one seldom leaves it."""
    x, queries = np.split(blobs(8400, 16, 100)[0], [8000])
    with internal.options(ghosts=400, guidance=-1):
        staged, few = beam_searched(nf.Index(x, device=plain_device), queries, 16)
    with internal.options(ghosts=-1, guidance=-1):
        plain, many = beam_searched(nf.Index(x, device=plain_device), queries, 128)
    assert few < many
    assert search_recall(x, queries, staged) > search_recall(x, queries, plain)


def test_direction_saves_distances_and_beats_chance(device):
    x, queries = split()
    with internal.options(guidance=8):
        index = nf.Index(x, device=device)
        directed, few = beam_searched(index, queries, 16)
        with internal.options(random_guidance=1):
            by_chance = beam_searched(index, queries, 16)[0]
    with internal.options(guidance=-1):
        assert few < 0.8 * beam_searched(index, queries, 16)[1]
    assert search_recall(x, queries, directed) > search_recall(x, queries, by_chance)


def test_the_ring_saves_distances(plain_device):
    (x, queries), index = split(), built(plain_device, 4)
    found, passed_on = beam_searched(index, queries, 16)
    with internal.options(no_ring=1):
        found_afresh, afresh = beam_searched(index, queries, 16)
    assert passed_on < afresh
    assert search_recall(x, queries, found) > search_recall(x, queries, found_afresh) - SHORTFALL


# ---- Refusals ----


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"degree": 1}, "degree is 1"),
        ({"degree": 129}, "degree is 129"),
        ({"shards": 0}, "shards is 0"),
        ({"bits": 0}, "bits is 0"),
        ({"bits": "4"}, "bits is '4'"),
        ({"metric": "l1"}, "metric is 'l1'"),
        ({"ids": range(49)}, r"ids has shape \(49,\).*\(50, 4\)"),
        ({"ids": np.arange(50.0)}, "ids.*integers"),
        ({"ids": np.arange(50) - 3}, "ids.*-3"),
        ({"ids": [*range(49), 17]}, "17"),
        ({"tune_queries": normal(9, 5)}, r"tune_queries has shape \(9, 5\)"),
        ({"tune_queries": np.full((9, 4), np.nan)}, r"(?=.*tune_queries).*row 0"),
        ({"graph": np.zeros((50, 3), int)}, "graph from knn_graph"),
        ({"graph": nf.NeighborGraph(np.zeros((50, 3), int), None, "cosine", 1, 1, 1)}, "metric 'cosine'"),
        ({"graph": nf.NeighborGraph(np.zeros((40, 3), int), None, "euclidean", 1, 1, 1)}, r"\(40, 3\)"),
        ({"graph": nf.NeighborGraph(np.full((50, 3), 50), None, "euclidean", 1, 1, 1)}, "graph.*50"),
        ({"device": []}, "device"),
    ],
)
def test_bad_builds_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nf.Index(normal(50, 4), **{"device": "cpu"} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, r"k is 0.*\(4000, 24\)"),
        ({"k": 1025}, "k is 1025"),
        ({"queries": normal(3, 23)}, r"queries has shape \(3, 23\).*\(4000, 24\)"),
        ({"queries": np.zeros(23)}, r"queries has shape \(23,\)"),
        ({"queries": np.zeros((1, 1, 24))}, "1-D or 2-D"),
        ({"recall": 0}, "recall is 0"),
        ({"recall": 1.5}, "recall is 1.5"),
        ({"recall": np.nan}, "recall is"),
        ({"effort": 0}, "effort is 0"),
        ({"effort": 4097}, "effort is 4097"),
        ({"allow": np.ones(4000, bool)}, "allow.*integers"),
        ({"allow": ["a"]}, "allow holds strings, but the ids of the index are integers"),
        ({"allow": [None] * 2}, "allow has 2 filters, but there are 3 queries"),
        ({"allow": [None, [1], None]}, r"allow\[1\] is a list"),
    ],
)
def test_bad_searches_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        built("cpu").search(**{"queries": normal(3, 24), "k": 5} | arguments)


@pytest.mark.parametrize("how", [{"effort": 16}, {"recall": 1}], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_query_that_is_not_finite_is_refused_by_row(bad, how, plain_device):
    queries = split()[1].copy()
    queries[41, 5] = bad
    with pytest.raises(ValueError, match=r"(?=.*queries).*row 41\b"):
        built(plain_device).search(queries, 10, **how)
    assert_meets(built(plain_device), *split())
