"""The recall asked holds for queries unlike the rows, alone or together."""

import functools
import pickle
import re
from contextlib import nullcontext

import numpy as np
import pytest

import nearfield as nf
from nearfield._binding.internal import forced_beam_search, options
from reference import (
    METRICS,
    assert_distances_belong,
    assert_same_bits,
    blobs,
    graph_recall,
    normal,
    search_recall,
    sheet,
    unit,
)

SHORTFALL = 0.01
QUERIES = 300


def forced_code_scan():
    return options(scan_codes=1)


def assert_holds(index, x, queries, k=10, recall=0.95, metric="euclidean", alone=True):
    """Left to itself, a batch would scan most sets as small as these."""
    for way in (nullcontext, forced_beam_search, forced_code_scan):
        with way():
            found = index.search(queries, k, recall=recall)
        assert_distances_belong(x, queries, *found, metric)
        assert search_recall(x, queries, found.indices, metric) >= recall - SHORTFALL, way.__name__
    if alone:
        ids = np.vstack([index.search(query[None], k, recall=recall).indices for query in queries])
        assert search_recall(x, queries, ids, metric) >= recall - SHORTFALL, "alone"


@functools.cache
def topics():
    """Rows of 24 overlapping topics, unseen rows of those, and rows of 24 more."""
    rows, topic = blobs(28_000, 32, 48, apart=1.5)
    present = rows[topic < 24]
    return present[:12_000], present[12_000:], rows[topic >= 24]


@functools.cache
def built(device, metric="euclidean", shards=1):
    return nf.Index(topics()[0], metric=metric, shards=shards, degree=16, device=device)


def drawn(rows, terms):
    return rows[np.random.default_rng(terms).integers(len(rows), size=(terms, QUERIES))]


KINDS = {
    "mean of 2": lambda x, unseen, absent: drawn(unseen, 2).mean(0),
    "mean of 10": lambda x, unseen, absent: drawn(unseen, 10).mean(0),
    "mean of 4 rows": lambda x, unseen, absent: drawn(x, 4).mean(0),
    "weighted mean": lambda x, unseen, absent: np.average(drawn(unseen, 2), 0, [0.6, 0.4]),
    "a - b + c": lambda x, unseen, absent: np.tensordot([1, -1, 1], drawn(unseen, 3), 1),
    "absent": lambda x, unseen, absent: absent[:QUERIES],
    "small": lambda x, unseen, absent: unseen[:QUERIES] / 5,
    "large": lambda x, unseen, absent: unseen[:QUERIES] * 5,
    "random": lambda x, unseen, absent: normal(QUERIES, 32, seed=1) * x.std(),
}


def queries_of(kind):
    return KINDS[kind](*topics()).astype(np.float32)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_query(kind, metric, plain_device):
    assert_holds(built(plain_device, metric), topics()[0], queries_of(kind), metric=metric)


@pytest.mark.parametrize(("k", "recall"), [(1, 0.95), (10, 0.8), (10, 0.99), (40, 0.95), (300, 0.9)])
def test_any_k_and_recall(k, recall, plain_device):
    assert_holds(built(plain_device), topics()[0], queries_of("mean of 2"), k, recall)


@pytest.mark.parametrize("way", [forced_beam_search, forced_code_scan])
def test_shards_and_devices(way, plain_device):
    index, queries = built(plain_device, shards=3), queries_of("mean of 2")
    assert_holds(index, topics()[0], queries)
    with way():
        found = index.search(queries, 10)
        assert_same_bits(found, index.search(queries, 10, device=[plain_device] * 3))
        assert_same_bits(found, index.search(queries, 10, memory_limit="6MB"))


@pytest.mark.parametrize("way", [forced_beam_search, forced_code_scan])
def test_a_filter(way, plain_device):
    x, queries = topics()[0], queries_of("absent")
    with way():
        found = built(plain_device).search(queries, 10, allow=np.arange(0, len(x), 2))
    assert search_recall(x[::2], queries, found.indices // 2) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("clump", [300, 2_000, 2_300, 5_000])
def test_a_code_scan_of_rows_that_the_codes_cannot_rank(clump, plain_device):
    """Their scores are all noise. The shortlist has room for 2,048."""
    x = topics()[0]
    near = x[0] + normal(clump + QUERIES, 32, seed=2) / 30
    x, queries = np.vstack([x, near[:clump]]), near[clump:]
    with forced_code_scan():
        found = nf.Index(x, bits=1, degree=16, device=plain_device).search(queries, 10)
    assert search_recall(x, queries, found.indices) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("bits", [1, 2])
def test_rows_that_vary_in_a_few_adjacent_columns(bits, plain_device):
    x, queries = np.split(np.pad(normal(3_100, 64), [(0, 0), (0, 960)]), [3_000])
    assert_holds(nf.Index(x, bits=bits, degree=16, device=plain_device), x, queries, alone=False)


def test_rows_too_long_for_the_codes(plain_device):
    x, queries = np.split(normal(4_100, 48), [4_000])
    x[:150] *= np.geomspace(1e10, 1e13, 150, dtype=np.float32)[:, None]
    assert_holds(nf.Index(x, metric="dot", bits=8, degree=16, device=plain_device), x, queries, metric="dot")


def test_a_shortlist_whose_rows_exceed_the_memory_limit(plain_device):
    x, query = normal(2_500, 256), normal(1, 256, seed=1) / 100
    x[:1_900] = x[0] + x[:1_900] / 100
    index = nf.Index(x, bits=1, degree=8, device=plain_device)
    with options(scan_codes=1, rows_on_host=1):
        found = index.search(x[0] + query, 10)
        assert_same_bits(found, index.search(x[0] + query, 10, memory_limit="1.5MB"))
    assert search_recall(x, x[0] + query, found.indices) == 1


@pytest.mark.parametrize("hard", [30, 100, 300])
def test_hard_queries_among_easy_ones(hard, plain_device):
    x, unseen, _ = topics()
    queries = np.vstack([unseen[: 1000 - hard], queries_of("mean of 10")[:hard]])
    assert_holds(built(plain_device), x, queries, alone=False)


def test_queries_like_the_rows_cost_about_the_least_effort_that_serves(plain_device):
    index, (x, queries, _) = built(plain_device), topics()
    with forced_beam_search() as chosen:
        index.search(queries, 10)
    for effort in range(20, 100, 5):
        with forced_beam_search() as least:
            found = index.search(queries, 10, effort=effort)
        if search_recall(x, queries, found.indices) >= 0.95:
            break
    assert chosen[0] < 1.3 * least[0]


@pytest.mark.parametrize("removed", [2, 12])
def test_queries_from_removed_topics(removed, plain_device):
    """The rows of two topics stay as tombstones."""
    rows, topic = blobs(12_000, 32, 24, apart=3)
    index, gone = nf.Index(rows, device=plain_device), topic < removed
    index.remove(np.flatnonzero(gone))
    queries, place = rows[gone][:QUERIES], np.cumsum(~gone) - 1
    with forced_beam_search():
        together = index.search(queries, 10).indices
    for ids in (together, np.vstack([index.search(query[None], 10).indices for query in queries])):
        assert not gone[ids].any()
        assert search_recall(rows[~gone], queries, place[ids]) >= 0.95 - SHORTFALL


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bits", [2, 4])
def test_a_topic_that_was_added_since_the_codes_were_fitted(bits, metric, plain_device):
    """Its rows have no centre, and so have coarser codes than any that were measured."""
    rows, topic = blobs(8000, 48, 16, apart=3)
    old, (new, queries) = rows[topic > 0], np.split(rows[topic == 0], [180])
    index = nf.Index(old, metric=metric, bits=bits, device=plain_device)
    index.add(new)
    assert_holds(index, np.vstack([old, new]), queries, metric=metric)


@pytest.mark.parametrize("added", [False, True])
def test_a_topic_that_spreads_in_more_dimensions(added, plain_device):
    usual, centre = normal(15_000, 6) @ normal(6, 48, seed=1) / 6**0.5, 2 * normal(1, 48, seed=2)
    topic, queries = np.split(centre + 0.5 * normal(2000 + QUERIES, 48, seed=3), [2000])
    x = np.vstack([usual, topic])
    index = nf.Index(usual if added else x, device=plain_device)
    if added:
        index.add(topic)
    assert_holds(index, x, queries)


def unit_rows(count):
    """Of many dimensions, so that a row's nearest are almost as far as the origin."""
    return unit(blobs(count, 96, 200, apart=0.8)[0]).astype(np.float32)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    ("metric", "count", "factor"),
    [("euclidean", 1, 0), ("euclidean", 60, 0.5), ("dot", 1, 10), ("dot", 150, 2), ("cosine", 3, 0.01)],
)
def test_added_rows_that_are_near_to_most_queries(metric, count, factor, shards, plain_device):
    old, new, queries = np.split(unit_rows(10_000 + count + QUERIES), [10_000, 10_000 + count])
    shift = 0.5 if metric == "cosine" else 0  # the new rows are then in the middle of a narrow cone
    old, new, queries = old + shift, new * factor + shift, queries + shift
    index = nf.Index(old, metric=metric, shards=shards, device=plain_device)
    for row in new:
        index.add(row)
    for k in (1, 10):
        assert_holds(index, np.vstack([old, new]), queries, k, metric=metric, alone=False)


def test_such_rows_are_counted_across_saves(plain_device):
    """Each takes too few places to be noticed alone."""
    old, new, queries = np.split(unit_rows(8_040 + QUERIES), [8_000, 8_040])
    kept = saved = nf.Index(old, degree=16, device=plain_device)
    for rows in np.split(new * 0.6, 20):
        saved = pickle.loads(pickle.dumps(saved))
        for index in (kept, saved):
            index.add(rows)
    assert_same_bits(kept.search(queries, 10, effort=20), saved.search(queries, 10, effort=20))
    assert_holds(saved, np.vstack([old, new * 0.6]), queries, alone=False)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_like_the_old_are_only_inserted(metric, plain_device, capsys):
    old, new = np.split(unit_rows(10_190), [10_000])
    index = nf.Index(old, metric=metric, degree=16, device=plain_device)
    for rows in np.split(new, 19):
        index.add(rows, verbose=True)
    assert "linking" not in capsys.readouterr().err


def test_growth_alone_is_not_taken_for_hubs(plain_device, capsys):
    """The witnesses' reaches were measured among fewer nodes than a small index soon has."""
    for seed in range(10):
        old, new = np.split(normal(1_800, 8, seed=seed), [1_600])
        index = nf.Index(old, degree=16, device=plain_device)
        for rows in np.split(new, 20):
            index.add(rows, verbose=True)
        stages = capsys.readouterr().err
        assert "linking" in stages
        assert "tuning" not in stages


@pytest.mark.parametrize(("metric", "factor"), [("euclidean", 0.5), ("dot", 2)])
def test_hubs_are_linked_in_together(metric, factor, plain_device, capsys):
    old, new, queries = np.split(unit_rows(10_250 + QUERIES), [10_000, 10_250])
    index = nf.Index(old, metric=metric, degree=16, device=plain_device)
    rebuilds = 0
    for rows in np.split(new * factor, 50):
        index.add(rows, verbose=True)
        rebuilds += "tuning" in capsys.readouterr().err
    assert rebuilds == 1
    assert_holds(index, np.vstack([old, new * factor]), queries, metric=metric, alone=False)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_an_added_row_that_is_near_to_most_tune_queries(metric, plain_device):
    """Like texts and images, the two kinds share their topics and lie apart."""
    rows, shifts = unit_rows(21_008 + QUERIES), 0.8 * unit(normal(2, 96, seed=1))
    images = unit(rows[:20_007] + shifts[0]).astype(np.float32)
    text, tuning, queries = np.split(unit(rows[20_007:] + shifts[1]).astype(np.float32), [1, 1_001])
    x = np.insert(images, 20_004, text, axis=0)
    index = nf.Index(x[:20_000], metric=metric, degree=16, tune_queries=tuning, device=plain_device)
    index = pickle.loads(pickle.dumps(index))
    index.add(x[20_000:])
    for k in (1, 10):
        assert_holds(index, x, queries, k, metric=metric, alone=False)
    index.remove(np.arange(200))
    assert_holds(index, np.vstack([-x[:200], x[200:]]), queries, 1, metric=metric, alone=False)


def test_hubs_among_rows_that_all_have_a_copy(plain_device):
    x, queries = np.split(unit(blobs(21_720, 48, 100, apart=0.8)[0]).astype(np.float32), [20_220])
    x[20_005:20_008] *= 2.2
    index = nf.Index(np.vstack([x[:20_000]] * 2), metric="dot", device=plain_device)
    for new in np.split(x[20_000:], 11):
        index.add(new)
    assert_holds(index, np.vstack([x[:20_000], x]), queries, 1, metric="dot", alone=False)


def test_hubs_that_come_a_few_at_a_time(plain_device):
    rows = unit(blobs(32_700, 48, 100, apart=0.8)[0]).astype(np.float32)
    x, queries = np.split(rows, [31_200])
    x[30_000::50] *= 1.6
    index = nf.Index(x[:30_000], metric="dot", device=plain_device)
    for new in np.split(x[30_000:], 12):
        index.add(new)
    assert_holds(index, x, queries, 1, metric="dot", alone=False)


@pytest.mark.parametrize(("metric", "factor"), [("euclidean", 0.9), ("dot", 1.1)])
def test_weak_hubs_are_only_inserted(metric, factor, plain_device, capsys):
    """They take more than their share of places, but searches find them."""
    x, queries = np.split(unit_rows(10_420 + QUERIES), [10_420])
    x[10_000:] *= factor
    index = nf.Index(x[:10_000], metric=metric, device=plain_device)
    for new in np.split(x[10_000:], 21):
        index.add(new, verbose=True)
    assert "tuning" not in capsys.readouterr().err
    assert_holds(index, x, queries, metric=metric, alone=False)


def test_the_newest_rows_of_a_random_walk(plain_device):
    x = np.cumsum(normal(9_000, 64, seed=2), 0) / 20 + normal(9_000, 64) / 10
    x[-150:] += np.linspace(0, 1, 150, dtype=np.float32)[:, None] * (x[2_000] + 0.5 - x[-1])
    index = nf.Index(x[:-150], device=plain_device)
    for rows in np.split(x[-150:], 15):
        index.add(rows)
    assert_holds(index, x, x[-100:] + normal(100, 64, seed=1) / 10)


@pytest.mark.parametrize("spread", [0.004, 0.02, 0.05])
def test_a_clump_that_was_added(spread, plain_device):
    old = unit_rows(10_000)
    new, queries = np.split(old[0] + spread * normal(190 + QUERIES, 96, seed=1), [190])
    index = nf.Index(old, bits=2, device=plain_device)
    index.add(new)
    for recall in (0.95, 0.99):
        assert_holds(index, np.vstack([old, new]), queries, recall=recall, alone=False)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize(("size", "spread"), [(40, 0.02), (40, 0.03), (2_000, 0.01)])
def test_a_clump_of_few_or_many_of_the_rows(size, spread, metric, plain_device):
    x = unit_rows(10_000)
    x[:size], queries = np.split(x[-1] + spread * normal(size + QUERIES, 96, seed=1), [size])
    index = nf.Index(x, metric=metric, bits=2, device=plain_device)
    assert_holds(index, x, queries, metric=metric, alone=False)


@pytest.mark.parametrize("offset", [3, 30])
def test_dot_with_queries_that_point_away_from_the_rows(offset, plain_device):
    x = normal(12_000, 32) + offset
    index = nf.Index(x, metric="dot", device=plain_device)
    for queries in (-x[:100], x[:100] - x[100:200], normal(100, 32, seed=1)):
        for k in (1, 10):
            assert_holds(index, x, queries, k, metric="dot")


def with_clump(size, spread):
    """Rows that are easy to search, with a clump first, and queries in the clump."""
    x = sheet(12_000, 48)
    clump = x[0] + np.random.default_rng(1).uniform(-spread, spread, (size + QUERIES, 48)).astype(np.float32)
    x[:size] = clump[:size]
    return x, clump[size:]


@pytest.mark.parametrize(("size", "spread"), [(40, 1e-4), (500, 1e-4), (500, 0.003), (500, 0.03), (500, 0.1)])
def test_a_clump_of_near_duplicates(size, spread, plain_device):
    x, queries = with_clump(size, spread)
    index = nf.Index(x, device=plain_device)
    assert_holds(index, x, queries)
    if spread < 0.01:
        with forced_beam_search():
            np.testing.assert_array_equal(index.search(x, 1).indices[:size, 0], np.arange(size))


@pytest.mark.parametrize("seed", [5, 8])
def test_a_clump_that_the_codes_can_just_rank(seed, plain_device):
    x, _ = with_clump(500, 0.003)
    with forced_beam_search():
        found = nf.Index(x, random_state=seed, device=plain_device).search(x, 1)
    np.testing.assert_array_equal(found.indices[:500, 0], np.arange(500))


@pytest.mark.parametrize("k", [1, 10])
def test_an_index_from_a_precomputed_graph(k, plain_device):
    x, queries = np.split(normal(13_000, 48), [12_000])
    graph = nf.knn_graph(x, 15, metric="cosine", device=plain_device)
    index = nf.Index(x, metric="cosine", graph=graph, device=plain_device)
    assert_holds(index, x, queries, k, metric="cosine", alone=False)


def test_tune_queries_only_change_the_speed(plain_device):
    x, unseen, _ = topics()
    typical = unseen + 1.2 * normal(len(unseen), 32, seed=1)
    tuned = nf.Index(x, degree=16, tune_queries=typical[:1000], device=plain_device)
    for queries in (typical[1000:], unseen[:1000], queries_of("mean of 2"), queries_of("absent")):
        assert_holds(tuned, x, queries, alone=len(queries) == QUERIES)
    with forced_beam_search():  # so that only scans find every neighbour
        beam_searched, scanned = (
            index.search(typical[1000:], 10).indices for index in (tuned, built(plain_device))
        )
    assert search_recall(x, typical[1000:], beam_searched) < 0.98 < search_recall(x, typical[1000:], scanned)


@pytest.mark.parametrize("effort", [None, 10])
def test_verbose_reports_the_recall_and_changes_nothing(effort, plain_device, capsys):
    index, queries = built(plain_device), queries_of("mean of 2")
    found = index.search(queries, 10, effort=effort, verbose=True)
    told = float(re.search(r"recall (\S+) .* on 300 of the 300 queries", capsys.readouterr().err)[1])
    assert told == pytest.approx(search_recall(topics()[0], queries, found.indices), abs=0.002)
    assert_same_bits(found, index.search(queries, 10, effort=effort))


@pytest.mark.parametrize("kind", ["clump", "means", "normal"])
def test_the_graph_of_such_rows(kind, plain_device):
    x = topics()[0]
    rows = {
        "clump": lambda: with_clump(500, 1e-4)[0],
        "means": lambda: np.vstack([x, (x[:2000] + x[2000:4000]) / 2, 5 * x[:500]]),
        "normal": lambda: normal(12_000, 64),
    }[kind]()
    graph = nf.knn_graph(rows, 15, recall=0.95, device=plain_device)
    for sample in (np.arange(500), np.arange(0, len(rows), 12)):
        assert graph_recall(rows, graph.indices, rows=sample) >= 0.95 - SHORTFALL
