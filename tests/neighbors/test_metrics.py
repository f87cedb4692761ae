"""Every metric, on dense and sparse rows, against SciPy's float64 distances."""

import numpy as np
import pytest
from scipy.sparse import coo_matrix, csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import kneighbors_graph

import nearfield as nf
from instruments import instrumented
from nearfield._binding import abi, internal
from nearfield._binding.call import Call
from nearfield._neighbors.exact import all_distances
from reference import (
    METRICS,
    OTHER_METRICS,
    assert_exact,
    assert_same_bits,
    distances,
    graph_recall,
    normal,
    parts,
    sheet,
    word_counts,
)

SPACES = [
    *(pytest.param(np.asarray, metric, id=f"dense-{metric}") for metric in OTHER_METRICS),
    *(pytest.param(csr_matrix, metric, id=f"sparse-{metric}") for metric in METRICS + OTHER_METRICS),
]


def awkward(rows, width, metric, seed=0):
    """Mostly zeros and small numbers, with zero rows, constant rows, a full one, copies and multiples."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 4, (rows, width)) * (rng.random((rows, width)) < rng.random((rows, 1)) / 2)
    x = x * np.where(np.arange(rows)[:, None] % 2, 1, rng.random((rows, width)))
    x[[3, 11]], x[5], x[12], x[6] = 0, 0.1, 7, 1e4 + rng.random(width)
    x[[8, 15]], x[9] = x[1], 2 * x[1]
    return (np.abs(x) if metric == "hellinger" else x).astype(np.float32)


def assert_ties_go_to_lower_ids(every, found):
    np.testing.assert_array_equal(
        found, np.argsort(every.astype(np.float32), kind="stable")[:, : found.shape[1]]
    )


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_knn_is_exact(form, metric, device):
    for rows, width, k in [(900, 70, 9), (40, 1, 40), (300, 5, 33)]:
        x, queries = awkward(rows, width, metric), awkward(21, width, metric, seed=1)
        assert_exact(
            form(x), queries, *nf.knn(form(x), form(queries), k, metric=metric, device=device), metric
        )


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_a_graph_of_recall_one_is_exact(form, metric, plain_device):
    x = awkward(400, 37, metric)
    graph = nf.knn_graph(form(x), 7, metric=metric, recall=1, device=plain_device)
    assert_exact(form(x), x, graph.distances, graph.indices, metric, skip_self=True)
    whole = nf.knn_graph(form(x), 8, metric=metric, include_self=True, device=plain_device)
    assert_same_bits((whole.indices[:, 1:], whole.distances[:, 1:]), (graph.indices, graph.distances))
    assert (whole.indices[:, 0] == np.arange(400)).all()
    np.testing.assert_allclose(whole.distances[:, 0], distances(x, x, metric).diagonal(), 1e-6, 1e-14)


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_within_and_all_distances(form, metric, plain_device):
    x, queries = awkward(400, 19, metric), awkward(20, 19, metric, seed=1)
    call = Call(plain_device, None, None, False)
    every = all_distances(call, form(x), call.view_rows("queries", form(queries)), metric)
    np.testing.assert_allclose(every, distances(x, queries, metric), 2e-7, 1e-14)
    for radius in np.quantile(every, [0.02, 0.7], method="lower"):
        near = nf.within(form(x), form(queries), radius, metric=metric, device=plain_device)
        for row, start, end in zip(every, near.indptr, near.indptr[1:], strict=False):
            ids = np.argsort(row, kind="stable")[: (row <= radius).sum()]
            assert_same_bits(
                (near.indices[start:end], near.data[start:end]), (ids.astype(np.int32), row[ids])
            )


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
@pytest.mark.parametrize(
    ("metric", "values"),
    [
        ("hamming", (0, 1)),
        ("hamming", (-1, 1)),
        ("hamming", (0, 1, 2)),
        ("jaccard", (0, 3)),
        ("manhattan", (0, 1)),
    ],
)
def test_ties_go_to_lower_ids(form, metric, values, plain_device):
    rng = np.random.default_rng(0)
    shape = (9000, 24)
    x = np.where(rng.random(shape) < rng.random((9000, 1)) ** 2, rng.choice(values[1:], shape), values[0])
    x = x.astype(np.int8)
    found = nf.knn(form(x), form(x[:60]), 12, metric=metric, device=plain_device)
    assert_ties_go_to_lower_ids(distances(x, x[:60], metric), found.indices)


def test_jaccard_finds_neighbours_that_cosine_ranks_late(plain_device):
    """Small subsets of the query are nearer by cosine than sets of its own size, and farther by Jaccard."""
    rng = np.random.default_rng(0)
    x = np.zeros((12000, 200), bool)
    x[:, 100:] = rng.random((12000, 100)) < 0.2
    for row in x[:400]:
        row[:], row[rng.permutation(100)[:30]] = False, True
    x[-20:, :50], x[-20:, 100:150], x[-20:, 150:] = True, True, False
    for subsets in (50, 400):
        rows, query = x[400 - subsets :], (np.arange(200) < 100)[None]
        found = nf.knn(rows, query, 3, metric="jaccard", device=plain_device)
        assert_ties_go_to_lower_ids(distances(rows, query, "jaccard"), found.indices)
        assert found.indices.min() >= len(rows) - 20


def test_binary_rows_take_other_queries_under_hamming(plain_device):
    x, queries = (normal(300, 20) > 0).astype(np.float32), np.round(normal(9, 20, seed=1))
    assert_exact(x, queries, *nf.knn(x, queries, 5, metric="hamming", device=plain_device), "hamming")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "jaccard"])
def test_either_side_may_be_sparse(metric, plain_device):
    x, queries = awkward(200, 30, metric), awkward(20, 30, metric, seed=1)
    for form, other in [(np.asarray, csr_matrix), (csr_matrix, np.asarray)]:
        mixed = nf.knn(form(x), other(queries), 6, metric=metric, device=plain_device)
        assert_same_bits(mixed, nf.knn(form(x), form(queries), 6, metric=metric, device=plain_device))


def test_sparse_rows_may_be_untidy_wide_or_empty(plain_device):
    x = coo_matrix(awkward(100, 30, "cosine"))
    rows, ids = np.r_[x.row, x.row, 4], np.r_[x.col, x.col, 0] ** 6
    order = np.argsort(rows, kind="stable")
    offsets = np.searchsorted(rows[order], np.arange(101))
    untidy = csr_matrix((np.r_[x.data / 2, x.data / 2, 0][order], ids[order], offsets), (100, 2**31 - 1))
    for metric in ("euclidean", "jaccard"):
        with internal.peak_bytes() as peak:
            wide = nf.knn_graph(untidy, 5, metric=metric, device=plain_device)
        assert peak.value < 1e7
        assert_same_bits(parts(wide), parts(nf.knn_graph(x, 5, metric=metric, device=plain_device)))
    found = nf.knn(csr_matrix((5, 9)), csr_matrix((2, 9)), 3, metric="cosine", device=plain_device)
    assert (found.indices == [0, 1, 2]).all()
    assert (found.distances == 1).all()


def test_sparse_rows_far_from_the_origin_are_told_apart(plain_device):
    x = 1e8 + normal(500, 4).astype(np.float64)
    for metric in ("euclidean", "correlation"):
        found = nf.knn(csr_matrix(x), csr_matrix(x[:20]), 5, metric=metric, device=plain_device)
        assert_exact(csr_matrix(x - 1e8), x[:20] - 1e8, *found, metric)


def rows_for_a_graph(form, metric):
    if form is csr_matrix:
        return word_counts(1200, 300, topics=5)[0]
    x = sheet(1200, 48, dimensions=16)
    return {"hamming": np.round(2 * x), "jaccard": x > 0.2, "hellinger": x + 2}.get(metric, x)


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_a_graph_reaches_its_recall_under_the_true_metric(form, metric, plain_device):
    x, sample = rows_for_a_graph(form, metric), np.arange(0, 1200, 3)
    with internal.options(graph_rounds=1):
        graph = nf.knn_graph(x, 10, metric=metric, recall=0.9, device=plain_device)
    recall = graph_recall(x, graph.indices, metric, sample)
    assert recall >= 0.88
    assert abs(graph.recall - recall) < 0.04
    true = np.take_along_axis(distances(x, x[sample], metric), graph.indices[sample], 1)
    np.testing.assert_allclose(graph.distances[sample], true, 2e-7, 1e-14)


@pytest.mark.parametrize("recall", [0.8, 0.95])
def test_the_postings_visited_follow_the_recall(recall, plain_device):
    x = TfidfTransformer().fit_transform(word_counts(9000, 2000)[0])
    graph = nf.knn_graph(x, 10, metric="cosine", recall=recall, device=plain_device)
    every = 1 - (x[:300] @ x.T).toarray() + 9 * np.eye(300, 9000)
    found = np.take_along_axis(every, graph.indices[:300], 1) <= np.sort(every)[:, [9]] + 1e-6
    assert recall - 0.01 <= found.mean() < 1
    assert abs(graph.recall - found.mean()) < 0.03


@pytest.mark.parametrize(
    ("form", "metric"), [(np.asarray, "manhattan"), (np.asarray, "jaccard"), (csr_matrix, "cosine")]
)
def test_threads_memory_and_devices_change_no_bit(form, metric, plain_device):
    x = rows_for_a_graph(form, metric)

    def results(**where):
        with internal.options(graph_rounds=1):
            graph = nf.knn_graph(x, 6, metric=metric, recall=0.9, **where)
        return *parts(graph), *nf.knn(x, x[:70], 5, metric=metric, **where)

    expected = results(device=plain_device, n_jobs=1)
    with internal.peak_bytes() as peak:
        assert_same_bits(results(device=plain_device, memory_limit="1.4MB"), expected)
    assert peak.value <= 1.4e6
    with instrumented(no_peer_access=1, force_uploads=True):
        assert_same_bits(results(device=[plain_device] * 3), expected)


@pytest.mark.parametrize("metric", METRICS + OTHER_METRICS)
def test_rounds_without_room_to_spread_a_row_find_the_same(metric, plain_device):
    x = csr_matrix(awkward(500, 40, metric))
    x.resize(500, 2**20)
    with internal.options(graph_rounds=2):
        graphs = [
            nf.knn_graph(x, 8, metric=metric, recall=0.5, device=plain_device, memory_limit=limit)
            for limit in (None, "20MB")
        ]
    assert_same_bits(*map(parts, graphs))


# ---- Precomputed distances ----


def test_precomputed_distances_give_the_neighbours_of_their_rows(plain_device):
    x, queries = np.round(2 * normal(300, 4)), np.round(2 * normal(20, 4, seed=1))
    square, wide = distances(x, x), distances(x, queries)
    where = {"metric": "precomputed", "device": plain_device}
    assert_same_bits(nf.knn(square, wide, 7, **where), nf.knn(x, queries, 7, device=plain_device))
    expected = nf.knn_graph(x, 7, recall=1, device=plain_device)
    assert_same_bits(parts(nf.knn_graph(square, 7, **where)), parts(expected))
    assert_same_bits(parts(nf.knn_graph(expected.to_scipy(), 7, **where)), parts(expected))
    assert (expected.distances == 0).any(), "a stored zero is a neighbour"
    near, direct = nf.within(square, wide, 4, **where), nf.within(x, queries, 4, device=plain_device)
    assert_same_bits((near.indptr, near.indices, near.data), (direct.indptr, direct.indices, direct.data))


def test_an_absent_distance_is_no_neighbour(plain_device):
    stored = kneighbors_graph(normal(50, 3), 4, mode="distance")
    dense = np.where(stored.toarray() > 0, stored.toarray(), np.inf)
    for given in (stored, dense):
        graph = nf.knn_graph(given, 6, metric="precomputed", device=plain_device)
        np.testing.assert_array_equal(graph.indices[:, :4], np.argsort(dense)[:, :4])
        assert (graph.indices[:, 4:] == -1).all()
        assert np.isinf(graph.distances[:, 4:]).all()


# ---- Names and refusals ----


@pytest.mark.parametrize(
    ("alias", "metric"),
    [("l1", "manhattan"), ("cityblock", "manhattan"), ("taxicab", "manhattan"), ("l2", "euclidean")],
)
def test_an_alias_is_its_metric(alias, metric):
    graph = nf.knn_graph(normal(50, 3), 4, metric=alias)
    assert graph.metric == metric
    assert_same_bits(parts(graph), parts(nf.knn_graph(normal(50, 3), 4, metric=metric)))


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [
        *((metric, np.nan, "row 7 of {} holds NaN") for metric in [*OTHER_METRICS, "precomputed"]),
        *((metric, np.inf, "row 7 of {} holds NaN or infinity") for metric in OTHER_METRICS),
        ("hellinger", -1e-9, 'row 7 of {} holds a negative value, which metric "hellinger"'),
        ("precomputed", -1, "row 7 of {} holds a negative value"),
        ("precomputed", 1e39, "row 7 of {} holds NaN or a distance too great"),
        ("manhattan", 1e39, "rescale them"),
    ],
)
def test_bad_values_are_refused(form, metric, value, message, plain_device):
    good = np.abs(normal(20, 20)).astype(np.float64)
    bad = good.copy()
    bad[7, 3] = value
    with pytest.raises(ValueError, match=message.format("data")):
        nf.knn_graph(form(bad), 3, metric=metric, device=plain_device)
    with pytest.raises(ValueError, match=message.format("queries")):
        nf.knn(form(good), form(bad), 3, metric=metric, device=plain_device)


def test_what_does_not_apply_is_refused_by_name(tmp_path):
    x = np.abs(normal(30, 4))
    with pytest.raises(ValueError, match=r"shape \(30, 4\), but precomputed distances must be square"):
        nf.knn_graph(x, 3, metric="precomputed")
    for name, value in {"n_cells": 2, "overlap": 1, "local": "exact", "checkpoint": tmp_path / "c"}.items():
        with pytest.raises(ValueError, match=f"{name} is given, but"):
            nf.knn_graph(csr_matrix(x), 3, **{name: value})


@pytest.mark.parametrize("metric", [*OTHER_METRICS, "precomputed"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, metric: nf.KMeans(2, metric=metric).fit(x),
        lambda x, metric: nf.KMeans(2, metric=metric).fit(csr_matrix(x)),
        lambda x, metric: nf.HDBSCAN(metric=metric).fit(x),
        lambda x, metric: nf.Index(x, metric=metric),
        lambda x, metric: nf.duplicates(x, 0.1, metric=metric),
    ],
)
def test_other_algorithms_refuse_the_metric_in_python_and_in_c(call, metric, monkeypatch):
    x = np.abs(normal(30, 30))
    with pytest.raises(ValueError, match=f"metric is '{metric}'"):
        call(x, metric)
    for allowed in (abi.DISTANCES, abi.METRICS):
        monkeypatch.setitem(allowed, metric, abi.NEIGHBOR_METRICS[metric])
    with pytest.raises(ValueError, match=f'metric is "{metric}", which is for neighbours'):
        call(x, metric)
