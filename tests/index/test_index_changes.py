"""Adding to an index, removing from it and saving it, against a brute-force model."""

import copy
import itertools
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nearfield as nf
from indexes import SHORTFALL
from instruments import instrumented
from nearfield._binding import internal
from nearfield._binding.abi import TYPES, NamedMatrix
from nearfield._binding.arrays import STORED
from nearfield._binding.call import Call
from nearfield._io import container
from reference import (
    METRICS,
    assert_distances_belong,
    assert_exact,
    assert_same_bits,
    blobs,
    normal,
    search_recall,
    sheet,
)


def test_a_new_cluster_is_found_as_in_a_rebuild(plain_device):
    old, (new, queries) = sheet(10_000, 24), np.split(sheet(1300, 24, seed=1) + 2, [1000])
    x, index = np.vstack([old, new]), nf.Index(old, device=plain_device)
    index.add(new)
    rebuilt = nf.Index(x, device=plain_device)
    assert len(index) == len(x)
    for how in ({}, {"effort": 32}):
        added, fresh = (
            search_recall(x, queries, i.search(queries, 10, **how).indices) for i in (index, rebuilt)
        )
        assert added >= fresh - 0.02


def test_rows_added_topic_by_topic_and_one_at_a_time_meet_the_recall(plain_device):
    rows, topic = blobs(8000, 48, 20, apart=3)
    x, queries = rows[:6000][np.argsort(topic[:6000], kind="stable")], rows[6000:][topic[6000:] > 12]
    index = nf.Index(x[:3600], device=plain_device)
    for row in x[3600:]:
        index.add(row)
    with internal.forced_beam_search():
        assert search_recall(x, queries, index.search(queries, 10).indices) >= 0.95 - SHORTFALL


def test_an_index_grown_from_one_row_meets_the_recall(plain_device):
    x, queries = np.split(sheet(4400, 24, dimensions=10), [4000])
    index = nf.Index(x[:1], device=plain_device)
    for part in np.split(x[1:], [1, 10, 100, 1000, 2000, 3000]):
        index.add(part)
    with internal.forced_beam_search():
        assert search_recall(x, queries, index.search(queries, 10).indices) >= 0.94
    assert search_recall(x, queries, index.search(queries, 10, effort=64).indices) >= 0.97


def test_an_empty_index_grows_a_row_at_a_time_beside_searches(plain_device):
    x, queries = np.split(sheet(1700, 16), [1500])
    index, done = nf.Index(x[:0], device=plain_device), threading.Event()
    assert (index.shape, len(index.ids), len(index.add(x[:0]))) == ((0, 16), 0, 0)

    def search_until_done():
        searches = 0
        while not done.wait(0.005):
            least = min(len(index), 3)
            distances, found = index.search(queries[:8], 3, effort=16)
            assert (found[:, :least] >= 0).all()
            if least == 3:
                assert_distances_belong(x, queries[:8], distances, found)
                searches += 1
        return searches

    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search_until_done)
        try:
            for count, row in enumerate(x, 1):
                assert index.add(row).tolist() == [count - 1]
                if count in (10, 33) or count % 150 == 0:
                    with internal.forced_beam_search():
                        found = index.search(queries, 10).indices
                    assert search_recall(x[:count], queries, found) >= 0.94, count
        finally:
            done.set()
    assert searching.result()


@pytest.mark.gpu
@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-".join)
def test_changes_on_one_device_are_seen_on_another(devices, shards):
    x = sheet(4000, 24)
    index, live = nf.Index(x[:3000], shards=shards, device=devices[0]), np.arange(3000)
    even = index.filter(np.arange(0, 4000, 2))
    for changer, (start, end) in zip(
        itertools.cycle(devices), itertools.pairwise([3000, 3001, 3002, 3100, 4000])
    ):
        gone, live = live[: end - start], np.append(live[end - start :], np.arange(start, end))
        index.add(x[start:end], device=changer)
        index.remove(gone, device=changer)
        for index.device in (*devices, ["cuda", "cuda"]):
            np.testing.assert_array_equal(index.get(live), x[live])
            for how in ({"recall": 1}, {"effort": 64}):
                assert (index.search(x[start:end], 1, **how).indices[:, 0] == np.arange(start, end)).all()
                assert np.isin(index.search(x[gone], 5, **how).indices, live).all()
                assert np.isin(index.search(x[gone], 5, **how, allow=even).indices, live[live % 2 == 0]).all()


@pytest.mark.parametrize("effort", [None, 16])
def test_all_but_five_are_removed_and_then_those(effort, plain_device):
    x, queries, kept = normal(2000, 8), normal(9, 8, seed=1), np.array([3, 500, 501, 1200, 1999])
    index = nf.Index(x, device=plain_device)
    index.remove(np.setdiff1d(np.arange(2000), kept))
    distances, indices = index.search(queries, 10, effort=effort)
    assert len(index) == 5
    np.testing.assert_array_equal(np.sort(indices), [[-1] * 5 + kept.tolist()] * 9)
    assert_distances_belong(x, queries, distances[:, :5], indices[:, :5])
    assert (distances[:, 5:] == np.inf).all()

    index.remove(kept)
    index = copy.copy(index)
    assert (index.search(queries, 2, effort=effort).indices == -1).all()
    index.add(x[:2].tolist())
    assert index.search(x[:2], 1, effort=effort).indices.tolist() == [[2000], [2001]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.add(normal(2, 7)), r"data has shape \(2, 7\).*\(300, 8\)"),
        (lambda index: index.add(np.zeros(7)), r"data has shape \(7,\)"),
        (lambda index: index.add(np.zeros((0, 0))), "must not be empty"),
        (lambda index: index.add(normal(2, 8), ["a", "b"]), "ids holds strings"),
        (lambda index: index.add([[0] * 8, [np.nan] * 8], [4, 5], replace=True), r"row 1\b"),
        (lambda index: index.add(normal(2, 8), [300]), r"ids has shape \(1,\)"),
        (lambda index: index.add(normal(2, 8), [300, 299]), "299"),
        (lambda index: index.add(normal(2, 8), [301, 301]), "301"),
        (lambda index: index.add(normal(2, 8), [300, -4]), "-4"),
        (lambda index: index.add([[0] * 8, [np.nan] * 8]), r"row 1\b"),
        (lambda index: index.remove([5, 300]), "300"),
        (lambda index: index.remove([0.5]), "integers"),
    ],
)
def test_a_refused_change_changes_nothing(change, message, plain_device):
    x = normal(300, 8)
    index = nf.Index(x, device=plain_device)
    before = index.search(x, 5, effort=16)
    with pytest.raises(ValueError, match=message):
        change(index)
    index.remove([])
    assert len(index) == 300
    assert_same_bits(index.search(x, 5, effort=16), before)


@pytest.mark.parametrize(
    "change", [lambda i: i.add(normal(50, 8, 1)), lambda i: i.remove(range(99))], ids=["add", "remove"]
)
def test_a_change_that_runs_out_of_memory_changes_nothing(change, plain_device):
    x = normal(200, 8)
    index = nf.Index(x, shards=2, device=plain_device)
    before = index.search(x, 5, effort=16)
    for number in itertools.count(1):
        try:
            with instrumented(fail_allocation=number + number**3 // 500):
                change(index)
            break
        except MemoryError:
            assert len(index) == 200
            assert_same_bits(index.search(x, 5, effort=16), before)
    assert number > 1
    assert len(index) != 200


def test_searches_go_on_during_changes(plain_device):
    x = normal(1200, 8)
    index = nf.Index(x[:1000], device=plain_device)

    def change():
        for start in range(1000, 1200, 50):
            index.add(x[start : start + 50])
            index.remove(range(start - 1000, start - 950))

    with ThreadPoolExecutor(4) as pool:
        changing = pool.submit(change)
        for found in pool.map(lambda _: index.search(x[:50], 5, effort=16), range(200)):
            assert_distances_belong(x, x[:50], *found)
        changing.result()
    assert len(index) == 1000


def test_the_index_keeps_its_own_rows(plain_device):
    x = normal(300, 8)
    index, queries = nf.Index(x, device=plain_device), x.copy()
    x[:] = np.nan
    assert_exact(queries, queries, *index.search(queries, 5, recall=1))


@pytest.mark.parametrize("shards", [1, 3])
def test_saved_and_pickled_indexes_give_the_same_bits(shards, plain_device, tmp_path):
    x, path = sheet(1500, 20), tmp_path / "index.nf"
    index = nf.Index(
        x, metric="cosine", degree=20, ids=np.arange(1500) * 3, shards=shards, device=plain_device
    )
    index.remove(range(0, 900, 3))  # so many that it keeps no tombstones, which a file would lack
    index.save(path)
    loaded = nf.load(path, mmap=True)
    loaded.save(path)  # over the file that it maps
    for twin in (loaded, nf.load(path), pickle.loads(pickle.dumps(index))):
        assert repr(twin) == repr(index)
        for how in ({}, {"effort": 12}):
            assert_same_bits(twin.search(x, 10, **how, device=plain_device), index.search(x, 10, **how))
    assert (loaded.device, twin.device) == ("auto", plain_device)

    saved = path.read_bytes()
    loaded.remove([900])
    loaded.add(x[:3])
    assert path.read_bytes() == saved


def test_inserted_rows_of_high_dimension_are_found_and_meet_the_recall_between_tunings(plain_device):
    rows = np.random.default_rng(0).standard_normal((22_500, 24), np.float32)
    x, queries, built = rows[:20_500], rows[20_500:], 18_000
    index = nf.Index(x[:built], degree=16, device=plain_device)
    for batch in np.split(x[built:], 250):
        index.add(batch)
    with internal.forced_beam_search():
        for recall in (0.9, 0.95, 0.99):
            found = index.search(queries, 10, recall=recall).indices
            assert search_recall(x, queries, found) >= recall - SHORTFALL


def own_memory():
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_adding_to_a_mapped_index_leaves_its_rows_in_the_file(tmp_path):
    x, path = sheet(2600, 2000).astype(np.float64), tmp_path / "index.nf"
    nf.Index(x[:2000], bits=1, device="cpu").save(path)
    index = nf.load(path, mmap=True)
    index.search(x[:1], 1, device="cpu")
    before = own_memory()
    index.add(x[2000], device="cpu")
    assert own_memory() - before < x.nbytes / 8
    index.add(x[2001:], device="cpu")  # more than the room that the first made
    index.save(path)
    for twin in (index, nf.load(path)):
        np.testing.assert_array_equal(twin.get(np.arange(len(x))), x)


def test_damaged_files_are_refused(tmp_path):
    index, path = nf.Index(normal(500, 8), device="cpu"), tmp_path / "index.nf"
    with pytest.raises(OSError, match="absent"):
        index.save(tmp_path / "absent" / "index.nf")
    index.save(path)
    saved = path.read_bytes()
    for damaged, message in (
        (saved[:-100], "truncated"),
        (saved[:9000] + b"x" * 4096 + saved[13096:], "damaged"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(OSError, match=message):
            nf.load(path)


def test_arrays_that_disagree_are_refused(tmp_path):
    """Their checksums are right, as in a file that another program wrote."""
    nf.Index(normal(500, 8), shards=2, device="cpu").save(tmp_path / "whole.nf")
    whole, call = container.open_file(tmp_path / "whole.nf"), Call("cpu", None, None, False)

    def load_with(**changed):
        items = [NamedMatrix(name.encode(), changed.get(name, kept)) for name, kept in whole.matrices.items()]
        path, listed = tmp_path / "changed.nf", (NamedMatrix * len(items))(*items)
        call.run("nf_file_save", bytes(path), b"index", listed, len(items))
        return nf.load(path)

    assert len(load_with()) == 500
    of_nodes = {name: m for name, m in whole.matrices.items() if m.type == TYPES["int32"] and m.rows > 1}
    assert of_nodes
    for name, matrix in of_nodes.items():
        for wrong in (whole.file.view(matrix) + 10**6, whole.file.view(matrix)[:-1]):
            with pytest.raises(OSError, match="damaged"):
                load_with(**{name: call.view(name, wrong, STORED).matrix})


@pytest.mark.parametrize(("metric", "shards"), list(zip(METRICS * 2, [1, 2, 1, 3, 1, 2], strict=True)))
def test_a_random_run_agrees_with_brute_force(metric, shards, plain_device, tmp_path):
    rng = np.random.default_rng(shards)
    pool, queries = np.split(sheet(2600, 16, seed=shards), [2500])  # drawn with replacement, so rows repeat
    model = dict(enumerate(pool[rng.integers(2500, size=800)]))
    index = nf.Index(list(model.values()), metric=metric, degree=16, shards=shards, device=plain_device)
    greatest = len(model) - 1

    for action in rng.choice(["add", "add with ids", "remove", "remove", "save"], 16):
        count = int(rng.choice([1, 20, 250]))
        if action == "save":
            index.save(tmp_path / "index.nf")
            index = nf.load(tmp_path / "index.nf")
            index.device = plain_device
        elif action == "remove":
            gone = rng.choice(list(model), min(count, len(model) // 2), replace=False)
            index.remove(gone)
            model = {number: model[number] for number in sorted(model.keys() - set(gone))}
        else:
            rows, ids = pool[rng.integers(2500, size=count)], greatest + 1 + np.arange(count)
            if action == "add":
                index.add(rows)
            else:  # some of them were removed earlier
                ids = rng.choice(
                    np.setdiff1d(np.arange(greatest + 2 * count), list(model)), count, replace=False
                )
                index.add(rows, ids)
            model |= dict(zip(ids.tolist(), rows, strict=True))
            greatest = max(greatest, ids.max())

        assert len(index) == len(model)
        held = np.array(sorted(model))
        for how, least in (
            ({"recall": 1}, 1),
            ({}, 0.93),
            ({"effort": 64}, 0.95),
            ({"allow": held[::3]}, 0.93),
        ):
            ids = how.get("allow", held)
            x = np.array([model[number] for number in ids])
            with internal.forced_beam_search():
                distances, found = index.search(queries, 10, **how)
            assert np.isin(found, ids).all(), (action, how)
            assert_distances_belong(x, queries, distances, np.searchsorted(ids, found), metric)
            assert search_recall(x, queries, np.searchsorted(ids, found), metric) >= least, (action, how)
