"""An index's ids, whole numbers or strings, against a dictionary of rows."""

import gc
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nearfield as nf
from instruments import instrumented
from nearfield._index import texts
from nearfield._io.container import save_with
from reference import assert_exact, assert_same_bits, normal

X = normal(60, 8)
NAMES = [f"doc-{row}" for row in range(60)]


def named(device="cpu"):
    return nf.Index(X, ids=NAMES, device=device)


def kept_strings(index):
    assert sorted(index._ids._numbers) == sorted(index._ids.generation.strings.values())
    return sorted(index._ids._numbers)


@pytest.mark.parametrize("spell", [lambda n: 2**40 - 7 * n, lambda n: f"é\0\ud800 {n}"], ids=["int", "str"])
def test_a_random_run_agrees_with_a_dictionary(spell, plain_device):
    rng, pool, queries = np.random.default_rng(0), [spell(n) for n in range(90)], normal(5, 8, seed=1)
    index, model, passed = nf.Index(X[:0], shards=2, device=plain_device), {}, set(pool[:60]) - set(pool[::3])
    prepared = index.filter(pool[:60], pool[::3])
    for step in range(40):
        chosen = [pool[n] for n in rng.choice(90, rng.choice([1, 25]), replace=False)]
        if step % 3 < 2:
            rows = X[rng.integers(60, size=len(chosen))]  # so that rows repeat
            assert index.add(rows, chosen, replace=True).tolist() == chosen
            model |= dict(zip(chosen, rows, strict=True))
        else:
            index.remove([each for each in chosen if model.pop(each, None) is not None])
        if step % 13 == 12:
            index = pickle.loads(pickle.dumps(index))
            prepared = index.filter(pool[:60], pool[::3])

        assert index.ids.tolist() == sorted(model)
        assert [each in index for each in pool] == [each in model for each in pool]
        np.testing.assert_array_equal(index.get(list(model)), list(model.values()))
        for allow in (None, prepared, passed):
            ids = [each for each in model if allow is None or each in passed]
            distances, found = index.search(queries, 4, recall=1, allow=allow)
            k = min(len(ids), 4)
            assert set(found[:, k:].flat) <= {None if isinstance(pool[0], str) else -1}
            if k:
                places = np.array([[ids.index(each) for each in row] for row in found[:, :k].tolist()])
                assert_exact(np.array([model[each] for each in ids]), queries, distances[:, :k], places)


@pytest.mark.parametrize(
    "kind",
    [tuple, np.array, pd.Series, pd.Index, pd.Categorical, pa.array, lambda ids: list(np.array(ids))],
)
def test_strings_come_in_any_container_and_go_back_in_an_object_array(kind):
    index = nf.Index(X, ids=kind(NAMES), device="cpu")
    found = index.search(X[:2], 3, allow=kind(["doc-1", "absent"])).indices
    assert (found.dtype, type(found[0, 0]), index.ids.dtype) == (object, str, object)
    assert found.tolist() == [["doc-1", None, None]] * 2


def test_one_row_and_one_id_need_no_list(plain_device):
    index = named(plain_device)
    assert index.add(X[0] + 9, "far").tolist() == ["far"]
    assert index.search(X[0] + 9, 1).indices.tolist() == ["far"]
    np.testing.assert_array_equal(index.get("far"), X[0] + 9)
    np.testing.assert_array_equal(index.get(index.search(X, 2).indices)[:, 0], X)
    index.remove("far")
    assert not any(each in index for each in ("far", "f", 0, None))
    numbered = nf.Index(X, device=plain_device)
    assert (numbered.add(X[0], 99).tolist(), numbered.add(X[:2]).tolist()) == ([99], [100, 101])
    assert [each in numbered for each in (np.int8(5), 60, -1, 2**70, "5", 5.5)] == [True] + [False] * 5


def test_a_row_of_a_data_frame_is_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    index, row = nf.Index(frame, device="cpu"), frame.iloc[7, ::-1]
    assert index.search(row, 1).indices.tolist() == [7]
    np.testing.assert_array_equal(index.get(index.add(row)), X[7:8])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_rows_come_back_in_their_own_type(dtype, plain_device):
    x = (10 * X + 100).astype(dtype)
    index = nf.Index(x[:0], metric="cosine", device=plain_device)
    index.add(x)
    assert_same_bits([index.get([5, 0, 5]), index.get([])], [x[[5, 0, 5]], x[:0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.add(X[:2]), "new rows need ids"),
        (
            lambda index: index.add(X[:2], [70, 71]),
            "ids holds integers, but the ids of the index are strings",
        ),
        (lambda index: index.add(X[:2], ["new", "doc-3"]), "'doc-3' in row 1, which is already"),
        (lambda index: index.add(X[:2], ["new", "new"], replace=True), "'new' in row 1, but.*distinct"),
        (lambda index: index.add(X[:2], ["new", None]), "None in row 1"),
        (lambda index: index.add(X[:2], np.ma.array(["new", "gap"], mask=[0, 1])), "None in row 1"),
        (lambda index: index.add(X[:2], ["new", ""]), "'' in row 1"),
        (
            lambda index: index.add(X[0], UUID(int=7)),
            r"UUID\(.* in row 0, but must hold strings, or integers",
        ),
        (lambda index: index.add(X[:2], ["new"]), r"ids has shape \(1,\)"),
        (lambda index: index.add(X[:2] * np.nan, ["new", "doc-3"], replace=True), "row 0"),
        (lambda index: index.remove(["doc-3", "new"]), "'new' in row 1, which is not in the index"),
        (lambda index: index.remove([3]), "holds integers"),
        (lambda index: index.get(["doc-3", "new"]), "'new' in row 1, which is not in the index"),
        (lambda index: index.filter([1]), "allow holds integers"),
        (lambda index: index.filter(["a"], [1]), "both"),
    ],
)
def test_a_refusal_names_the_string_and_changes_nothing(change, message):
    index = named()
    with pytest.raises(ValueError, match=message):
        change(index)
    assert index.ids.tolist() == kept_strings(index) == sorted(NAMES)
    np.testing.assert_array_equal(index.get(NAMES), X)


@pytest.mark.parametrize(
    "ids", [[5, 2**63], [5, 2**70], np.array([5, 2**64 - 1], np.uint64), np.array([5, 2**63], object)]
)
def test_an_id_that_is_too_large_is_named_as_it_was_given(ids):
    index = nf.Index(X[:0], device="cpu")
    with pytest.raises(ValueError, match=rf"ids has {ids[1]} in row 1, but.*below 2\^63"):
        index.add(X[:2], ids)


def test_integers_may_come_as_objects():
    ids = np.array([2**63 - 1, np.int32(7)], object)
    index = nf.Index(X[:2], ids=ids, device="cpu")
    assert index.ids.tolist() == [7, 2**63 - 1]
    np.testing.assert_array_equal(index.get(ids), X[:2])


def test_padded_results_serve_as_a_filter_in_a_list_too():
    index = named()
    found = index.search(X[3], 3, allow=["doc-3"]).indices.tolist()
    assert index.search(X[0], 3, allow=found).indices.tolist() == found == ["doc-3", None, None]


def test_a_save_that_fails_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"cannot write .*absent/it\.nf: No such"):
        named().save(tmp_path / "absent/it.nf")


def test_the_first_rows_that_are_taken_decide_the_kind_of_id():
    index = nf.Index(X[:0], device="cpu")
    prepared = index.filter(["a"])
    with pytest.raises(ValueError, match="NaN"):
        index.add(X[0] * np.nan, "a")
    assert index.add(X[0]).tolist() == [0]
    with pytest.raises(ValueError, match="the filter holds strings"):
        index.search(X[0], 1, allow=prepared)

    index = named()
    index.remove(index.ids)
    assert pickle.loads(pickle.dumps(index)).search(X[0], 1).indices.tolist() == [None]


def test_an_emptied_index_is_saved_with_its_kind_of_id():
    index = nf.Index(X[:0], device="cpu")
    with pytest.raises(ValueError, match="NaN"):
        index.add(X[0] * np.nan, 5)
    assert pickle.loads(pickle.dumps(index)).add(X[0], "a").tolist() == ["a"]
    index.remove(index.add(X[0]))
    with pytest.raises(ValueError, match="the ids of the index are integers"):
        pickle.loads(pickle.dumps(index)).add(X[0], "a")


def test_a_replacement_that_runs_out_of_memory_changes_nothing(plain_device):
    index = named(plain_device)
    for number in itertools.count(1):
        try:
            with instrumented(fail_allocation=number + number**3 // 100):
                index.add(X[:2] + 1, ["new", "doc-3"], replace=True)
            break
        except MemoryError:
            assert index.ids.tolist() == sorted(NAMES)
            np.testing.assert_array_equal(index.get("doc-3"), X[3])
    assert number > 1
    np.testing.assert_array_equal(index.get(["new", "doc-3"]), X[:2] + 1)
    assert kept_strings(index) == sorted([*NAMES, "new"])


def test_strings_are_forgotten_once_nothing_needs_them(tmp_path):
    index = named()
    prepared = index.filter(deny=["doc-0", "later"])
    index.remove(NAMES[:50])
    assert kept_strings(index) == ["doc-0", *NAMES[50:], "later"]
    index.save(tmp_path / "index.nf")
    assert not any(word in (tmp_path / "index.nf").read_bytes() for word in (b"doc-0", b"doc-49", b"later"))
    del prepared
    gc.collect()
    index.remove("doc-50")
    assert kept_strings(index) == NAMES[51:]


def test_searches_and_saves_beside_changes_see_the_right_strings(plain_device):
    index, done = named(plain_device), threading.Event()

    def read(seen):
        for turn in itertools.count():
            source = pickle.loads(pickle.dumps(index)) if seen == "saved" else index
            distances, found = source.search(X[0], 60, recall=1)
            rows = [int(name.rpartition("-")[2]) for name in found[np.isfinite(distances)]]
            np.testing.assert_allclose(distances[: len(rows)], np.linalg.norm(X[rows] - X[0], axis=1), 1e-5)
            if done.is_set():
                return turn
        return 0

    with ThreadPoolExecutor(2) as pool:
        readers, names = [pool.submit(read, seen) for seen in ("live", "saved")], list(NAMES)
        try:
            for step in range(240):
                index.remove(names[row := step % 60])
                (names[row],) = index.add(X[row], f"step {step}-{row}")
        finally:
            done.set()
    assert all(reader.result() for reader in readers)
    gc.collect()
    assert kept_strings(index) == sorted(names)


@pytest.mark.parametrize(
    "wrong",
    [
        texts.pack("id_text", [b"a"] * 60),
        texts.pack("id_text", [b"\xff%d" % row for row in range(60)]),
        texts.pack("id_text", [b"%d" % row for row in range(59)]),
        texts.pack("text", [b"ab"] * 60) | {"text": np.zeros((119, 1), np.uint8)},
        texts.pack("text", [b"ab"] * 60) | {"text_starts": np.r_[0, 500, 4:121:2][:, None]},
        {"text": np.zeros((1, 1), np.uint8)},
    ],
)
def test_text_that_disagrees_with_the_ids_is_refused(wrong, tmp_path):
    save_with(tmp_path / "index.nf", nf.Index(X, device="cpu").save, wrong)
    with pytest.raises(OSError, match="damaged"):
        nf.load(tmp_path / "index.nf")


@pytest.mark.parametrize("ids", [[9, 2, 5], ["c", "a", "b"]], ids=["int", "str"])
def test_new_rows_take_ids_only_in_an_order(ids):
    index = nf.Index(X[:0], device="cpu")
    for take in (nf.Index, index.add):
        with pytest.raises(ValueError, match="ids is a set"):
            take(X[:3], ids=set(ids))
    assert index.add(X[:3], dict.fromkeys(ids).keys()).tolist() == ids
    np.testing.assert_array_equal(index.get(ids), X[:3])


@pytest.mark.parametrize("ids", [[9, 2, 5], ["c", "a", "b"]], ids=["int", "str"])
def test_padded_results_serve_as_a_filter(ids):
    index = nf.Index(X[:3], ids=ids, device="cpu")
    padded = index.search(X[0], 3, allow=ids[:1]).indices
    assert index.search(X[1], 1, allow=padded).indices[0] == ids[0]
    assert set(index.search(X[0], 2, allow=index.filter(deny=padded)).indices) == set(ids[1:])
    assert np.isinf(index.search(X[0], 1, allow=padded[1:]).distances).all()
