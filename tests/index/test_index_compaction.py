"""A saved index holds nothing of the rows that were removed, and answers as well without them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nearfield as nf
from containers import arrays_of
from nearfield._binding import internal
from reference import METRICS, assert_exact, assert_same_bits, blobs, normal, search_recall, sheet


@pytest.mark.parametrize("count", [1, 30, 400, 1000], ids=lambda count: f"{count} of 1000")
@pytest.mark.parametrize(("metric", "shards"), [("euclidean", 1), ("cosine", 3), ("dot", 2)])
def test_removed_rows_leave_no_trace(metric, shards, count, plain_device, tmp_path):
    x, path = normal(1000, 32), tmp_path / "index.nf"
    ids = np.sort(np.random.default_rng(0).integers(2**50, size=1000))
    x[0] = 5 * np.sign(x[0]) + x[0] / 9  # it holds an extreme of every column
    how = {"metric": metric, "shards": shards, "tune_queries": x[::10], "device": plain_device}
    index = nf.Index(x, ids=ids, **how)
    index.add(x[-1:], [2**51])  # ids go on from the greatest, so that one is always saved
    index.save(path)
    before, codes = arrays_of(path), {}
    for shard in range(shards):
        rows, own = before[f"shard{shard}.rows"], before[f"shard{shard}.records"]
        codes |= {row.tobytes(): code.tobytes() for row, code in zip(rows, own, strict=True)}

    index.remove([*ids[:count], 2**51])
    index.save(path)
    for saved in (path.read_bytes(), pickle.dumps(index)):
        assert not any(row.tobytes() in saved or codes[row.tobytes()] in saved for row in x[:count])
        assert not any(value.tobytes() in saved for value in (*ids[:count], *np.float64(x[0])))
    after = arrays_of(path)
    assert sum(len(after[f"shard{shard}.records"]) for shard in range(shards)) == 1000 - count
    assert not np.array_equal(after["centers"], before["centers"])
    assert metric == "dot" or not np.array_equal(after["origin"], before["origin"])
    if count < 1000:
        np.testing.assert_array_equal(after["tune_queries"], x[::10][np.arange(0, 1000, 10) >= count])
        distances, found = nf.load(path).search(x[:40], 5, recall=1)
        assert_exact(x[count:], x[:40], distances, np.searchsorted(ids[count:], found), metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("removed", ["scattered", "most of a topic"])
def test_the_saved_index_answers_as_well(removed, metric, plain_device):
    rows, topics = blobs(6300, 16, 12, apart=2)
    x, queries = np.split(rows, [6000])
    gone = np.arange(6000) % 11 == 0
    if removed == "most of a topic":
        gone, queries = (topics[:6000] == 0) & (np.arange(6000) % 25 > 0), rows[topics == 0][-300:] + 0.1
    index, kept = nf.Index(x, metric=metric, degree=16, device=plain_device), np.flatnonzero(~gone)
    index.remove(np.flatnonzero(gone))
    twin = pickle.loads(pickle.dumps(index))
    rebuilt = nf.Index(x[kept], ids=kept, metric=metric, degree=16, device=plain_device)

    def recall(of, **how):
        with internal.forced_beam_search():
            found = of.search(queries, 10, **how).indices
        return search_recall(x[kept], queries, np.searchsorted(kept, found), metric)

    assert recall(twin, recall=0.95) >= 0.94
    assert recall(twin, effort=24) >= min(recall(index, effort=24), recall(rebuilt, effort=24)) - 0.01


def test_saving_changes_nothing_for_searches(plain_device, tmp_path):
    x = sheet(2000, 16)
    index = nf.Index(x, shards=2, device=plain_device)
    index.remove(range(0, 2000, 20))
    before = index.search(x[:100], 5, effort=8)
    with ThreadPoolExecutor(3) as pool:
        saves = [pool.submit(index.save, tmp_path / f"{number}.nf") for number in range(2)]
        while not all(save.done() for save in saves):
            assert_same_bits(index.search(x[:100], 5, effort=8), before)
        assert [save.result() for save in saves] == [None, None]
    assert_same_bits(index.search(x[:100], 5, effort=8), before)
    assert (tmp_path / "0.nf").read_bytes() == (tmp_path / "1.nf").read_bytes()


def test_rows_too_small_for_an_index_of_their_own_are_saved(tmp_path):
    index = nf.Index(np.vstack([normal(1, 4), 1e-35 * normal(50, 4)]), device="cpu")
    index.remove([0])
    index.save(tmp_path / "index.nf")
    assert nf.load(tmp_path / "index.nf").search(normal(1, 4), 50).indices.min() == 1
